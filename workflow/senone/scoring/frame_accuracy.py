"""The frame accuracy of a network's outputs against frame labels."""

from collections.abc import Iterable, Mapping

import numpy as np

from senone.formats.kaldi import SparseLabels
from senone.utils.types import Array


def count_correct_frames(labels: SparseLabels, outputs: Array) -> tuple[int, int]:
    """Return the number of labelled frames, and of those that are classified correctly.

    A frame is correct if its highest output is the class with the largest label weight.
    """
    classes, weights = (array[: len(outputs)] for array in labels)
    weights = weights * (classes < outputs.shape[1])  # Higher classes are in other output blocks.
    targets = np.take_along_axis(classes, weights.argmax(1)[:, None], 1)[:, 0]
    is_labelled = weights.any(1)
    is_correct = outputs[: len(targets)].argmax(1) == targets
    return int(is_labelled.sum()), int(is_correct[is_labelled].sum())


def compute_frame_metrics(count_rows: Iterable[Mapping[str, str]]) -> dict[str, float]:
    """Sum rows of the `classify` rule's table. Without frames, `frame_accuracy` is omitted."""
    frame_count = 0
    correct_count = 0
    for row in count_rows:
        frame_count += int(row["frames"])
        correct_count += int(row["right"])
    if not frame_count:
        return {"frames": 0}
    return {"frame_accuracy": round(100 * correct_count / frame_count, 2), "frames": frame_count}
