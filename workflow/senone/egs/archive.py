"""An egs archive: a compressed frame store, and a store of labels or numerator graphs.

Each frame is stored once. The loader plans examples from the utterance lengths, so one archive
serves every chunk size and context.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from senone.egs.streams import Stream
from senone.formats import FrameStore, PathLike
from senone.formats.kaldi import SparseLabels
from senone.utils.seeding import shuffle_keys
from senone.utils.types import Array


class Archives(NamedTuple):
    """The paths of a set's archives, one pair per shard."""

    frames: Sequence[PathLike]
    labels: Sequence[PathLike]

    def open_streams(
        self, delta_order: int = 0, delta_window: int = 2
    ) -> tuple[dict[str, Stream], list[str]]:
        """Return the streams by name, and the utterance ids in their seeded order.

        The streams are `input`, and `output` unless the label stores hold graphs. All archives are
        written in that order, so a block of the loader is contiguous in each of them for any
        number of shards.
        """
        frame_store = FrameStore(*self.frames)
        label_store = FrameStore(*self.labels)
        transform = None
        if delta_order:
            from senone.features.deltas import add_deltas  # Only deltas need Numba.

            transform = partial(add_deltas, order=delta_order, window=delta_window)
        streams = {"input": Stream(frame_store, transform=transform)}
        if "graphs" not in label_store.metadata:
            streams["output"] = Stream(label_store, "output", step=1)
        return streams, shuffle_keys(frame_store, frame_store.metadata["seed"])


def get_label_dtype(metadata: Mapping[str, Any]) -> str:
    """Return the smallest dtype for the labels that a label store's `metadata` describes."""
    if metadata.get("soft"):
        return "float32"
    return "uint16" if metadata["pdfs"] <= 1 << 16 else "int32"


def decode_sparse_labels(labels: Array) -> SparseLabels:
    """Convert the rows of a label store to classes and weights.

    Integer rows have the class in their last column. Float rows are soft labels: the first half
    of the columns holds classes, and the second half their weights.
    """
    if labels.dtype.kind != "f":
        classes = labels[..., -1:]
        return SparseLabels(classes, np.ones_like(classes, np.float32))
    classes, weights = np.split(labels, 2, -1)
    return SparseLabels(classes.astype(np.int32), weights)
