"""Compute a model's input from audio, in memory, exactly as the workflow does through its stores.

CMVN needs all of a speaker's features before any can be transformed. They are cached up to a size
limit, and the remainder is extracted again when its group is loaded, so memory is bounded however
much speech a speaker has.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Protocol, TypeVar

from senone.audio.reader import Waveform
from senone.corpus import Utterance
from senone.features.cmvn import CmvnStats
from senone.features.corpus_features import extract_utterance_features
from senone.features.extractors import create_extractor
from senone.features.transforms import transform_features
from senone.formats.feature_metadata import FeatureMetadata
from senone.utils.errors import InputError
from senone.utils.types import Float32Array

MAX_CACHED_BYTES_PER_SPEAKER = 128 << 20  # Seven hours of MFCCs, or two of 40 mel bins.

WaveformReader = Callable[[Utterance], Waveform]
# Returns the [1, vector_dim] matrix that is appended to each frame of an utterance.
VectorExtractor = Callable[[Utterance, Waveform], Float32Array]
# Returns the model's input for each utterance of one speaker group. Any thread may call it.
GroupLoader = Callable[[], dict[str, Float32Array]]

_Input = TypeVar("_Input")
_Output = TypeVar("_Output")


class OrderedMap(Protocol):
    """A lazy `map` that preserves the order, and may run in parallel."""

    def __call__(
        self, function: Callable[[_Input], _Output], items: Iterable[_Input], /
    ) -> Iterator[_Output]: ...


@dataclass
class _ExtractedUtterance:
    utterance: Utterance
    frames: Float32Array | None = None  # None after an error, or if it is not cached.
    vector: Float32Array | None = None
    error: str = ""


class FeaturePipeline:
    """Feature extraction, per-speaker CMVN, deltas and any appended vector."""

    def __init__(
        self, metadata: FeatureMetadata, extract_vector: VectorExtractor | None = None
    ) -> None:
        self._extractor = create_extractor(metadata)
        self._transform = metadata.get_transform()
        self._extract_vector = extract_vector

    def extract_features(self, utterance: Utterance, waveform: Waveform) -> Float32Array:
        """Return an utterance's features before CMVN, deltas and any appended vector."""
        return extract_utterance_features(utterance, waveform, self._extractor)

    def iter_group_loaders(
        self,
        utterances: Sequence[Utterance],
        read_waveform: WaveformReader,
        errors: dict[str, str],
        map_function: OrderedMap = map,
    ) -> Iterator[GroupLoader]:
        """Yield a loader for each `Utterance.group`, one speaker after another.

        An utterance that is unusable is omitted, and its reason is added to `errors`.
        """
        ordered = sorted(utterances, key=lambda utterance: (utterance.speaker, utterance.id))
        all_extracted = map_function(partial(self._extract_utterance, read_waveform), ordered)
        for speaker, speaker_items in groupby(all_extracted, lambda item: item.utterance.speaker):
            cmvn_stats = CmvnStats()
            items_by_group = defaultdict(list)
            extracted_bytes = 0
            for item in speaker_items:
                if item.frames is None:
                    errors[item.utterance.id] = item.error
                    continue
                cmvn_stats.add_utterance(item.utterance.id, speaker, item.frames)
                is_cache_full = extracted_bytes >= MAX_CACHED_BYTES_PER_SPEAKER
                extracted_bytes += item.frames.nbytes
                if is_cache_full:
                    item.frames = None
                items_by_group[item.utterance.group].append(item)
            for group in sorted(items_by_group):
                group_items = items_by_group.pop(group)
                yield partial(self._load_group, group_items, cmvn_stats, read_waveform)

    def _extract_utterance(
        self, read_waveform: WaveformReader, utterance: Utterance
    ) -> _ExtractedUtterance:
        try:
            waveform = read_waveform(utterance)
            frames = self.extract_features(utterance, waveform)
            vector = self._extract_vector(utterance, waveform) if self._extract_vector else None
        except InputError as error:
            return _ExtractedUtterance(utterance, error=str(error))
        return _ExtractedUtterance(utterance, frames, vector)

    def _load_group(
        self,
        items: Sequence[_ExtractedUtterance],
        cmvn_stats: CmvnStats,
        read_waveform: WaveformReader,
    ) -> dict[str, Float32Array]:
        features = {}
        for item in items:
            frames = item.frames
            if frames is None:
                frames = self.extract_features(item.utterance, read_waveform(item.utterance))
            features[item.utterance.id] = transform_features(
                item.utterance.id, frames, self._transform, cmvn_stats, item.vector
            )
        return features
