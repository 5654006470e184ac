"""Export one shard of a speaker system's chunk archives for Kaldi's nnet3."""

from pathlib import Path

from senone.config.export import ExportConfig
from senone.egs.chunk_export import write_nnet3_chunk_archives
from senone.egs.ranges import Ranges
from senone.execution.job_context import open_job
from senone.formats import FrameStore

with open_job(snakemake):
    config: ExportConfig = snakemake.params.config
    write_nnet3_chunk_archives(
        Path(snakemake.output.directory),
        FrameStore(*snakemake.input.frames),
        Ranges.load(snakemake.input.ranges),
        compression="auto" if config.compress else None,
        shard_index=int(snakemake.wildcards.shard) - 1,
        shard_count=snakemake.params.jobs,
    )
