"""Copy another experiment's acoustic model, so that this experiment is self-contained."""

from pathlib import Path

from senone.config.stages import ImportStageConfig
from senone.execution.job_context import open_job
from senone.formats.files import copy_file
from senone.inference.model_directory import ACOUSTIC_MODEL_FILENAME

with open_job(snakemake):
    config: ImportStageConfig = snakemake.params.config
    copy_file(Path(config.model_directory, ACOUSTIC_MODEL_FILENAME), snakemake.output.model)
