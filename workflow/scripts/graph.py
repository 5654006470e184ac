"""Build the decoding graph (HCLG) for a model's HMM and tree."""

from senone.execution.job_context import open_job
from senone.inference.graph_builder import write_decoding_graph
from senone.lm.arpa import read_arpa
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    language_model = read_arpa(snakemake.input.arpa)
    lexicon = Lexicon.load(snakemake.input.lexicon).extend_graphemic(language_model.words)
    write_decoding_graph(snakemake.output.graph, snakemake.input.model, lexicon, language_model)
