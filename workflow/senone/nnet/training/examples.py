"""The examples of an acoustic network: from its archives to loaders of minibatches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from senone.config.base import require_resolved
from senone.config.egs import ExampleConfig
from senone.egs import Merger, Splitter, Stream
from senone.egs.archive import Archives
from senone.egs.loader import Loader
from senone.egs.speed_perturbation import SpeedPerturbedSource, make_perturbed_ids
from senone.egs.splitter import TilingSplitter
from senone.formats import FrameSource, FrameStore, PathLike
from senone.nnet.devices import DistributedContext
from senone.utils.errors import InputError

# The lengths of labels, weights and vectors were validated when they were imported.
_UNLIMITED_TOLERANCE = 1 << 30
_DEV_CHUNK_FRAMES = 96
_DEV_BATCH_FRAMES = 4096
_UNSHUFFLED_WINDOW_BLOCKS = 12
# Whole utterances share a minibatch if their lengths differ by less than about this fraction.
_MAX_PADDING_FRACTION = 0.2
# Their count per minibatch follows the nearest of these lengths, which are half an octave apart.
_BUCKET_FRAME_COUNTS = tuple(round(2 ** (exponent / 2)) for exponent in range(8, 28))


@dataclass(frozen=True)
class ExampleDataset:
    """The stream `input`, and optionally `output`, `ivector` and `weight`."""

    streams: dict[str, Stream]
    utterance_ids: list[str]  # In the archives' shuffled order.

    @classmethod
    def open(
        cls,
        archives: Archives,
        config: ExampleConfig,
        vector_paths: Sequence[PathLike] = (),
        weight_paths: Sequence[PathLike] = (),
    ) -> Self:
        streams, utterance_ids = archives.open_streams(config.delta_order, config.delta_window)
        if vector_paths:
            vectors = FrameStore(*vector_paths)
            is_per_frame = vectors.metadata["by_frame"]
            streams["ivector"] = Stream(vectors, "input" if is_per_frame else "utterance")
        if weight_paths:
            streams["weight"] = Stream(FrameStore(*weight_paths), "output", step=1)
        return cls(streams, utterance_ids)

    @property
    def input_features(self) -> FrameSource:
        return self.streams["input"].frame_source

    def require_utterances(self) -> None:
        """Raise `InputError` if this training set is empty."""
        if not self.utterance_ids:
            raise InputError("No training utterance was aligned. See failed.tsv.")

    def select_utterances(self, utterance_ids: list[str]) -> Self:
        return replace(self, utterance_ids=utterance_ids)

    def perturb_speed(self, speeds: Sequence[float]) -> Self:
        """Return a dataset that has each utterance at each of `speeds`."""
        if list(speeds) == [1]:
            return self
        streams = {
            name: replace(stream, source=SpeedPerturbedSource(stream.frame_source, speeds))
            for name, stream in self.streams.items()
        }
        return type(self)(streams, make_perturbed_ids(self.utterance_ids, speeds))

    def create_loader(
        self,
        config: ExampleConfig,
        network_context: tuple[int, int],
        distributed_context: DistributedContext,
    ) -> Loader:
        """Return the training loader, whose minibatches have about `batch_size` output frames."""
        splitter = _create_splitter(config, network_context)
        drop_remainder = config.chunks is not None and config.chunks.drop_remainder
        merger = _create_merger(config, splitter, drop_remainder)
        shuffle = config.shuffle_blocks > 0
        return self._assemble_loader(config, splitter, merger, distributed_context, shuffle)

    def create_dev_loader(
        self,
        config: ExampleConfig,
        network_context: tuple[int, int],
        distributed_context: DistributedContext,
        subsampling: int,
    ) -> Loader:
        """Return a loader that covers each of a network's output frames once, in order."""
        splitter = _create_splitter(config, network_context)
        if splitter.keeps_whole_utterances:
            merger = _create_merger(config, splitter, drop_remainder=False)
        else:
            splitter = TilingSplitter([_DEV_CHUNK_FRAMES], 0, subsampling, *network_context)
            merger = Merger(_DEV_BATCH_FRAMES // _DEV_CHUNK_FRAMES)
        return self._assemble_loader(config, splitter, merger, distributed_context, shuffle=False)

    def _assemble_loader(
        self,
        config: ExampleConfig,
        splitter: Splitter,
        merger: Merger,
        distributed_context: DistributedContext,
        shuffle: bool,
    ) -> Loader:
        return Loader(
            self.streams,
            splitter,
            merger,
            utterances=self.utterance_ids,
            tolerance=_UNLIMITED_TOLERANCE,
            shuffle=shuffle,
            window=config.shuffle_blocks or _UNSHUFFLED_WINDOW_BLOCKS,
            seed=config.seed,
            precision="float64" if config.precision == "float64" else "float32",
            device=distributed_context.device,
            rank=distributed_context.rank,
            ranks=distributed_context.world_size,
        )


def _create_splitter(config: ExampleConfig, network_context: tuple[int, int]) -> Splitter:
    if config.chunks is None:
        return Splitter(left=network_context[0], right=network_context[1])
    return Splitter.from_config(config.chunks, network_context)


def _create_merger(config: ExampleConfig, splitter: Splitter, drop_remainder: bool) -> Merger:
    batch_size = require_resolved(config.batch_size)
    if config.chunks is None:
        return Merger(batch_size)

    def count_examples(chunk_size: int) -> int:
        return max(round(batch_size * splitter.subsampling / chunk_size), 1)

    if config.chunks.minibatch_rule is not None:
        rule = config.chunks.minibatch_rule
    elif splitter.keeps_whole_utterances:
        rule = "/".join(f"{size}={count_examples(size)}" for size in _BUCKET_FRAME_COUNTS)
    else:
        rule = str(count_examples(splitter.chunk_sizes[0]))
    padding = _MAX_PADDING_FRACTION if splitter.keeps_whole_utterances else 0
    return Merger(rule, drop_left_over=drop_remainder, padding=padding)
