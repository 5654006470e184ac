"""Sum the shards' frame counts into the frame accuracy of dev and test."""

from senone.execution.job_context import open_job
from senone.formats import open_tsv_writer, read_tsv
from senone.formats.score_table import SCORE_COLUMNS
from senone.scoring.frame_accuracy import compute_frame_metrics

with open_job(snakemake), open_tsv_writer(snakemake.output.scores, SCORE_COLUMNS) as write_score:
    for set_name in "dev", "test":
        count_rows = (row for row in read_tsv(*snakemake.input.counts) if row["set"] == set_name)
        for metric, value in compute_frame_metrics(count_rows).items():
            write_score(snakemake.wildcards.system, set_name, metric, value)
