"""Write each set's Kaldi data directory or HTK script file for the exported matrices."""

from pathlib import Path

from senone.corpus.export import write_export_lists
from senone.corpus.utterance import read_transcripts, stream_utterances
from senone.execution.job_context import open_job

with open_job(snakemake):
    toolkit, _, _ = snakemake.wildcards.export.partition("_")
    write_export_lists(
        Path(snakemake.output.directory),
        toolkit,
        snakemake.input.shards,
        stream_utterances(snakemake.input.audio),
        read_transcripts(*snakemake.input.text),
    )
