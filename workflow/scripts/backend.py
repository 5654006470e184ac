"""Estimate the scoring back end from the training speakers' embeddings."""

from senone.config.speaker import BackendConfig
from senone.execution.job_context import open_job
from senone.formats import FrameStore
from senone.speaker.backend_training import train_backend

with open_job(snakemake):
    config: BackendConfig = snakemake.params.config
    inputs = snakemake.input
    backend = train_backend(FrameStore(*inputs.embeddings), inputs.table, inputs.copies, config)
    backend.save(snakemake.output.backend)
