"""Export each set's embeddings for Kaldi or NumPy."""

from pathlib import Path

from senone.corpus import read_utterances
from senone.execution.job_context import open_job
from senone.formats import FrameStore
from senone.speaker.export import export_embeddings

with open_job(snakemake):
    export_embeddings(
        Path(snakemake.output.directory),
        FrameStore(*snakemake.input.embeddings),
        read_utterances(snakemake.input.table),
        snakemake.wildcards.export,
    )
