"""Import the user's frame labels, and record each utterance that has none."""

from senone.config.stages import LabelsStageConfig
from senone.corpus import read_utterances
from senone.egs.labels import import_labels
from senone.execution.job_context import open_job
from senone.features.corpus_features import read_stored_frame_shift
from senone.formats import write_rejection_reasons

with open_job(snakemake):
    config: LabelsStageConfig = snakemake.params.config
    utterances = read_utterances(snakemake.input.table)
    stored_frame_shift = read_stored_frame_shift(snakemake.input.summary)
    reasons = import_labels(snakemake.output.store, config, utterances, stored_frame_shift)
    write_rejection_reasons(snakemake.output.failed, reasons)
