"""Build a sequence system's decision tree, and for LF-MMI its denominator graph."""

from senone.config.egs import ContextConfig
from senone.corpus import read_transcripts
from senone.egs.supervision import TREE_FEATURE_TRANSFORM, ChainSupervision, PhoneGraphSource
from senone.execution.job_context import log, open_job
from senone.features import FeatureReader
from senone.hmm.alignment_store import AlignmentStore
from senone.hmm.model import Hmm
from senone.hmm.phones import Phones
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: ContextConfig = snakemake.params.config
    inputs = snakemake.input
    lexicon = Lexicon.load(inputs.lexicon)
    alignments = None
    pronunciation_probabilities = None
    if inputs.aligner:
        alignments = AlignmentStore(inputs.alignments, Phones(lexicon.phones))
        pronunciation_probabilities = Hmm.load(inputs.aligner).pronunciation_probabilities
    transcripts = read_transcripts(inputs.text)
    phone_graphs = PhoneGraphSource(lexicon, transcripts, alignments, config.silence)
    features = FeatureReader(inputs.features, inputs.speakers, TREE_FEATURE_TRANSFORM)
    supervision = ChainSupervision.from_training_set(
        phone_graphs, features, pronunciation_probabilities, config
    )
    supervision.save(snakemake.output.context)
    log.info("The tree has %d pdfs", supervision.hmm.pdf_count)
    if graph := supervision.graph:
        log.info("The denominator has %d states and %d arcs", len(graph.pdf), len(graph.target))
