"""Write the speech frames of one shard's training utterances and of their augmented copies."""

from senone.config.stages import SpeechStageConfig
from senone.corpus.parts import get_audio_directory
from senone.egs.speaker_archive import select_training_utterances, write_speaker_archive
from senone.execution.job_context import open_job
from senone.features import FeatureReader

with open_job(snakemake):
    config: SpeechStageConfig = snakemake.params.config
    inputs = snakemake.input
    outputs = snakemake.output
    store = FeatureReader(inputs.features, inputs.speakers).store
    utterances, _ = select_training_utterances(inputs.table, store)
    audio_directory = get_audio_directory(config.corpus)
    write_speaker_archive(
        outputs.frames, outputs.copies, utterances, store, audio_directory, config
    )
