"""Score each set's verification trials, and write the EER, the minDCF and the DET curve."""

from senone.execution.job_context import open_job
from senone.formats import FrameStore, open_tsv_writer
from senone.formats.score_table import SCORE_COLUMNS
from senone.scoring.trials import Trials
from senone.speaker.backend import ScoringBackend
from senone.speaker.verification import ERROR_COUNT_COLUMNS, evaluate_trials

SPEAKER_COLUMNS = ["set", "speaker", *ERROR_COUNT_COLUMNS]
CURVE_COLUMNS = ["set", "misses", "false_alarms"]

with (
    open_job(snakemake),
    open_tsv_writer(snakemake.output.scores, SCORE_COLUMNS) as write_score_row,
    open_tsv_writer(snakemake.output.speakers, SPEAKER_COLUMNS) as write_speaker_row,
    open_tsv_writer(snakemake.output.curve, CURVE_COLUMNS) as write_curve_row,
):
    backend = ScoringBackend.load(snakemake.input.backend)
    store = FrameStore(*snakemake.input.embeddings)
    for set_name in "dev", "test":
        trials = Trials.load(snakemake.input[set_name])
        scores = backend.score_trials(trials, store)
        trials.write_scores(snakemake.output[set_name], scores)
        if not trials.has_both_classes:  # A dev set may have too few speakers.
            continue
        result = evaluate_trials(trials, scores, backend, store)
        for metric, value in result.metrics.items():
            write_score_row(snakemake.wildcards.system, set_name, metric, value)
        for speaker, error_counts in result.error_counts_by_speaker.items():
            write_speaker_row(set_name, speaker, *error_counts)
        for miss_rate, false_alarm_rate in result.det_curve:
            write_curve_row(set_name, miss_rate, false_alarm_rate)
