"""Import the user's frame and utterance weights, and record each utterance that has none."""

from senone.config.stages import WeightsStageConfig
from senone.corpus import read_utterances
from senone.egs.weights import import_weights
from senone.execution.job_context import open_job
from senone.features.corpus_features import read_stored_frame_shift
from senone.formats import write_rejection_reasons

with open_job(snakemake):
    config: WeightsStageConfig = snakemake.params.config
    reasons = import_weights(
        snakemake.output.store,
        config.frame_weights_path,
        config.utterance_weights_path,
        read_utterances(snakemake.input.table),
        read_stored_frame_shift(snakemake.input.summary),
        config.allow_commands,
    )
    write_rejection_reasons(snakemake.output.failed, reasons)
