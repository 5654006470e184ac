"""The in-memory frames that a GMM is trained on, with their LDA+MLLT and fMLLR transforms."""

from collections.abc import Sequence

import numpy as np

from senone.config.gmm import GmmConfig
from senone.corpus.sharding import read_speaker_groups
from senone.features import FeatureReader
from senone.formats import FrameSource, PathLike
from senone.formats.arrays import ArrayDict
from senone.formats.frame_source import FRAMES_PER_HOUR
from senone.gmm.model import apply_affine_transform, splice_and_project
from senone.gmm.transforms import FmllrEstimator
from senone.graphs.phone_graph import PhoneGraph, PhoneGraphCompiler
from senone.hmm.phones import Phones
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError
from senone.utils.jit import map_in_threads
from senone.utils.seeding import shuffle_keys
from senone.utils.types import Float32Array, Float64Array, Int32Array, WordsByUtterance

# The columns of an alignment.
STATE_COLUMN = 0
PDF_COLUMN = 1

_LOAD_BATCH_SIZE = 100  # In utterances.
_MAX_FLAT_START_FRAMES = 6000
_MIN_FLAT_START_UTTERANCES = 20


class TrainingSet:
    """A seeded random subset of at most `max_hours` of the transcribed utterances.

    `input_frames` holds their concatenated features, and `frames` the same after the projection
    and the fMLLR transforms. `frame_slices` locates each utterance in both.
    """

    def __init__(
        self,
        features: FeatureReader,
        transcripts: WordsByUtterance,
        lexicon: Lexicon,
        max_hours: float,
        seed: int,
        speaker_groups: Sequence[list[str]] | None = None,
        thread_count: int = 1,
    ) -> None:
        """Each of `speaker_groups` stays contiguous, and shares an fMLLR transform."""
        if not speaker_groups:
            speaker_groups = [[key] for key in transcripts if key in features.store]
        groups_by_first_id = {group[0]: group for group in speaker_groups}
        groups = [groups_by_first_id[key] for key in shuffle_keys(groups_by_first_id, seed)]
        utterance_ids = [key for group in groups for key in group]
        if not utterance_ids:
            raise InputError("No training utterance has both audio and text. See rejected.tsv.")

        self.frame_slices: dict[str, slice] = {}
        frame_count = 0
        for key in utterance_ids:
            end = frame_count + features.store.rows(key)
            if self.frame_slices and end > max_hours * FRAMES_PER_HOUR:
                break
            self.frame_slices[key] = slice(frame_count, end)
            frame_count = end
        self._group_slices: list[list[slice]] = []
        for group in groups:
            if slices := [self.frame_slices[key] for key in group if key in self.frame_slices]:
                self._group_slices.append(slices)

        self.input_frames = np.empty((frame_count, features.feature_dim), np.float32)
        self.frames = self.input_frames
        self.feature_metadata = features.metadata
        self.projection: Float64Array | None = None
        self._fmllr_transforms: dict[int, Float64Array] = {}  # By group index.
        self.transcripts = transcripts
        self.phones = Phones(lexicon.phones)
        self.graph_compiler = PhoneGraphCompiler(lexicon, self.phones)
        self.phone_graphs: dict[str, PhoneGraph] = {}
        self._thread_count = thread_count
        self._load_utterances(features)

    def _load_utterances(self, features: FeatureReader) -> None:
        def load_batch(batch_ids: list[str]) -> None:
            for key, frames in features.items(batch_ids):
                self.input_frames[self.frame_slices[key]] = frames
                self.phone_graphs[key] = self.graph_compiler(self.transcripts[key])

        ids_in_store_order = [key for key in features.store if key in self.frame_slices]
        batches = [
            ids_in_store_order[start : start + _LOAD_BATCH_SIZE]
            for start in range(0, len(ids_in_store_order), _LOAD_BATCH_SIZE)
        ]
        map_in_threads(load_batch, batches, self._thread_count)

    @property
    def hours(self) -> float:
        return len(self.frames) / FRAMES_PER_HOUR

    def make_empty_alignment(self) -> Int32Array:
        """Return a [frame_count, 2] array of HMM states and pdfs. -1 means not aligned."""
        return np.full((len(self.frames), 2), -1, np.int32)

    def read_alignment(self, alignments: FrameSource) -> Int32Array:
        """Return each frame's HMM state and pdf, or -1 if `alignments` lacks its utterance."""
        alignment = self.make_empty_alignment()
        aligned_ids = (key for key in self.frame_slices if key in alignments)
        for key, utterance_alignment in alignments.items(aligned_ids):
            alignment[self.frame_slices[key]] = utterance_alignment
        return alignment

    def set_projection(self, projection: Float64Array | None) -> None:
        """Set the projection, discard the fMLLR transforms, and recompute `frames`."""
        self.projection = projection
        self._fmllr_transforms = {}
        self._recompute_frames()

    def update_fmllr_transforms(self, estimator: FmllrEstimator, pdfs: Int32Array) -> None:
        """Re-estimate and apply the transform of each group that has enough speech."""

        def update_group(group_index: int) -> None:
            group_slice, projected_frames = self._project_group(group_index)
            previous_transform = self._fmllr_transforms.get(group_index)
            transform = estimator.estimate_transform(
                projected_frames, pdfs[group_slice], previous_transform
            )
            if transform is not None:
                self._fmllr_transforms[group_index] = transform
                self.frames[group_slice] = apply_affine_transform(projected_frames, transform)

        map_in_threads(update_group, range(len(self._group_slices)), self._thread_count)

    def serialize_transforms(self) -> ArrayDict:
        """Return the projection and the fMLLR transforms, for a checkpoint."""
        arrays = {f"transform.{index}": matrix for index, matrix in self._fmllr_transforms.items()}
        if self.projection is not None:
            arrays["projection"] = self.projection
        return arrays

    def restore_transforms(self, arrays: ArrayDict) -> None:
        """Invert `serialize_transforms`, and recompute `frames`."""
        self.projection = arrays.get("projection")
        self._fmllr_transforms = {
            index: arrays[f"transform.{index}"]
            for index in range(len(self._group_slices))
            if f"transform.{index}" in arrays
        }
        self._recompute_frames()

    def _recompute_frames(self) -> None:
        def recompute_group(group_index: int) -> None:
            group_slice, projected_frames = self._project_group(group_index)
            transform = self._fmllr_transforms.get(group_index)
            self.frames[group_slice] = apply_affine_transform(projected_frames, transform)

        if self.projection is None:
            return
        if self.frames is self.input_frames:
            self.frames = np.empty((len(self.input_frames), len(self.projection)), np.float32)
        map_in_threads(recompute_group, range(len(self._group_slices)), self._thread_count)

    def _project_group(self, group_index: int) -> tuple[slice, Float32Array]:
        """Return a group's slice of `frames`, and its frames before fMLLR."""
        slices = self._group_slices[group_index]
        utterances = [self.input_frames[frame_slice] for frame_slice in slices]
        projected = [splice_and_project(frames, self.projection) for frames in utterances]
        return slice(slices[0].start, slices[-1].stop), np.vstack(projected)


def load_training_set(
    features: FeatureReader,
    transcripts: WordsByUtterance,
    lexicon: Lexicon,
    utterance_table_path: PathLike,
    config: GmmConfig,
    thread_count: int = 1,
) -> TrainingSet:
    """Select and load the utterances that a GMM of `config.kind` is trained on."""
    if config.kind == "mono":
        transcripts = _select_flat_start_utterances(transcripts, features.store)
    speaker_groups = None
    if config.kind in ("sat", "adapted"):
        speaker_groups = read_speaker_groups(utterance_table_path, transcripts)
    return TrainingSet(
        features, transcripts, lexicon, config.max_hours, config.seed, speaker_groups, thread_count
    )


def _select_flat_start_utterances(
    transcripts: WordsByUtterance, store: FrameSource
) -> WordsByUtterance:
    """Drop long utterances, which a flat-start model misaligns, unless too few would remain."""
    short_transcripts = {
        key: words
        for key, words in transcripts.items()
        if key in store and store.rows(key) <= _MAX_FLAT_START_FRAMES
    }
    if len(short_transcripts) < _MIN_FLAT_START_UTTERANCES:
        return transcripts
    return short_transcripts
