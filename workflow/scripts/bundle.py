"""Copy files that several systems share into one system's model directory."""

from senone.execution.job_context import open_job
from senone.formats.files import copy_file

with open_job(snakemake):
    for name, source_path in snakemake.input.items():
        copy_file(source_path, snakemake.output[name])
