"""Read the workflow's stored features as a model's input."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

from senone.corpus.sharding import read_speaker_groups
from senone.corpus.utterance import SETS
from senone.features.cmvn import CmvnStats
from senone.features.transforms import transform_features
from senone.formats import FrameStore, PathLike
from senone.formats.feature_metadata import (
    IDENTITY_TRANSFORM,
    FeatureMetadata,
    FeatureTransform,
    PrecomputedFeatures,
)
from senone.utils.errors import InputError
from senone.utils.types import Float32Array


class FeatureReader:
    """Streams stored features with CMVN, deltas, and the appended vectors of `vector_paths`."""

    def __init__(
        self,
        feature_paths: Sequence[PathLike],
        cmvn_stats_path: PathLike,
        transform: FeatureTransform = IDENTITY_TRANSFORM,
        vector_paths: Sequence[PathLike] = (),
    ) -> None:
        self.store = FrameStore(*feature_paths)
        self._vector_store = FrameStore(*vector_paths)
        self._transform = transform
        self.cmvn_stats = CmvnStats.load(cmvn_stats_path, utterance_ids=self.store)
        # The statistics omit utterances that the audit rejected after their extraction.
        self.store.retain_keys(self.cmvn_stats.speaker_by_utterance)
        self.feature_dim: int = (
            self.store.column_count * (transform.delta_order + 1) + self._vector_store.column_count
        )

    @classmethod
    def for_model(
        cls,
        feature_paths: Sequence[PathLike],
        cmvn_stats_path: PathLike,
        model_features: FeatureMetadata,
        vector_paths: Sequence[PathLike] = (),
    ) -> Self:
        """Open a reader with a model's transform, and check that precomputed features match."""
        reader = cls(feature_paths, cmvn_stats_path, model_features.get_transform(), vector_paths)
        expected_source = model_features.source
        if isinstance(expected_source, PrecomputedFeatures):
            actual_source = reader.metadata.source
            if actual_source != expected_source:
                raise InputError(
                    f"The model takes features with {expected_source}, but the corpus has "
                    f"{actual_source}. Extract the corpus's features with the model's settings."
                )
        return reader

    @property
    def metadata(self) -> FeatureMetadata:
        """The description of these features that a model trained on them stores."""
        return replace(FeatureMetadata.from_header(self.store.metadata), transform=self._transform)

    def items(self, utterance_ids: Iterable[str]) -> Iterator[tuple[str, Float32Array]]:
        """Yield the features of `utterance_ids` in the store's order.

        An utterance without features, or without a vector to append, is skipped.
        """
        has_vectors = bool(self._vector_store.paths)
        available_ids = (
            utterance_id
            for utterance_id in utterance_ids
            if utterance_id in self.store
            and (not has_vectors or utterance_id in self._vector_store)
        )
        for utterance_id, frames in self.store.items(available_ids):
            vectors = self._vector_store[utterance_id] if has_vectors else None
            frames = transform_features(
                utterance_id, frames, self._transform, self.cmvn_stats, vectors
            )
            yield utterance_id, frames

    def iter_speaker_groups(
        self,
        utterance_table_path: PathLike,
        utterance_ids: Container[str] | None = None,
        sets: Container[str] = SETS,
    ) -> Iterator[dict[str, Float32Array]]:
        """Yield the features of each speaker group in `sets`, restricted to any `utterance_ids`."""
        for group_ids in read_speaker_groups(utterance_table_path, self.store, sets):
            if utterance_ids is not None:
                group_ids = [key for key in group_ids if key in utterance_ids]
            features_by_utterance = dict(self.items(group_ids))
            if features_by_utterance:
                yield features_by_utterance
