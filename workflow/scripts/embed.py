"""Embed each utterance of one shard, and the speed-perturbed copies that train the back end."""

from senone.egs.speaker_archive import get_speed_perturbed_speakers
from senone.execution.job_context import open_job
from senone.features import FeatureReader
from senone.formats import FrameStore, open_frame_writer
from senone.speaker.model import SpeakerModel

with open_job(snakemake):
    inputs = snakemake.input
    model = SpeakerModel.load(inputs.model)
    feature_store = FeatureReader(inputs.features, inputs.speakers).store
    perturbed_ids = get_speed_perturbed_speakers(inputs.table, [inputs.copies])
    with open_frame_writer(
        snakemake.output.store, model.output_dim, embedding=model.embedding_dim
    ) as write_matrix:
        for utterance_id, frames in feature_store.items():
            write_matrix(utterance_id, model.embed(frames)[None])
        for copy_id, speech_frames in FrameStore(inputs.speech).items(perturbed_ids):
            write_matrix(copy_id, model.embed_speech_frames(speech_frames)[None])
