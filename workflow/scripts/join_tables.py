"""Concatenate TSV files that have the same columns."""

from senone.execution.job_context import open_job
from senone.formats.tsv import read_tsv_cells, write_tsv

with open_job(snakemake):
    rows = read_tsv_cells(*snakemake.input.tables)
    write_tsv(snakemake.output.table, snakemake.params.columns, rows)
