"""Group examples of equal shape into minibatches, as Kaldi's `ExampleMerger` does."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from senone.utils.errors import InputError
from senone.utils.types import Int64Array

# The grammar of Kaldi's `--minibatch-size`.
_RANGE_PATTERN = r"\d+(:\d+)?"
_RANGE_LIST_PATTERN = rf"{_RANGE_PATTERN}(,{_RANGE_PATTERN})*"
_RULE_PATTERN = rf"\d+={_RANGE_LIST_PATTERN}"
_MINIBATCH_REGEX = re.compile(rf"{_RANGE_LIST_PATTERN}|{_RULE_PATTERN}(/{_RULE_PATTERN})*")

_SizeRanges = list[tuple[int, int]]  # Inclusive ranges of allowed minibatch sizes.


class Merger:
    """Groups examples into minibatches.

    `minibatch` gives the allowed minibatch sizes, optionally per example size:
    `128=64:128,256/256=32:64` allows 64 to 128, or 256, examples whose size is closer to 128 than
    to 256, and 32 to 64 of the others. `drop_left_over` discards the examples that fill no allowed
    size. With `padding`, examples whose sizes differ by less than about that fraction have the
    same shape, and are padded to the longest in their minibatch.
    """

    def __init__(
        self, minibatch: int | str = 256, *, drop_left_over: bool = False, padding: float = 0
    ) -> None:
        self.drop_left_over = drop_left_over
        self.padding = padding
        self._ranges_by_example_size = _parse_minibatch_rules(minibatch)

    def get_minibatch_sizes(self, example_size: int, example_count: int) -> list[int]:
        """Return the allowed minibatch sizes that `example_count` examples fill, largest first."""
        size_ranges = self._get_size_ranges(example_size)
        minibatch_sizes: list[int] = []
        remaining_count = example_count
        while True:
            feasible_sizes = [
                min(high, remaining_count) for low, high in size_ranges if low <= remaining_count
            ]
            if not feasible_sizes:
                return minibatch_sizes
            minibatch_size = max(feasible_sizes)
            minibatch_count, remaining_count = divmod(remaining_count, minibatch_size)
            minibatch_sizes += [minibatch_size] * minibatch_count

    def merge_examples(self, shapes: Int64Array, sizes: Int64Array) -> list[Int64Array]:
        """Return each minibatch as an array of indices into `shapes` and `sizes`.

        Examples with equal `shapes` share a queue. A queue is emitted whenever it reaches the
        largest allowed size. At the end, the queues are flushed in the order of their first
        examples.
        """
        if len(shapes) == 0:
            return []
        order = np.argsort(shapes, kind="stable")
        queues = np.split(order, np.flatnonzero(np.diff(shapes[order])) + 1)
        full_minibatches = []
        flushed_minibatches = []
        for queue in sorted(queues, key=lambda queue: queue[0]):
            example_size = int(sizes[queue[0]])
            max_size = max(high for _, high in self._get_size_ranges(example_size))
            end_indices = np.cumsum(self.get_minibatch_sizes(example_size, len(queue)), dtype=int)
            *minibatches, remainder = np.split(queue, end_indices)
            for minibatch in minibatches:
                if len(minibatch) == max_size:
                    full_minibatches.append(minibatch)
                else:
                    flushed_minibatches.append(minibatch)
            if len(remainder) and not self.drop_left_over:
                flushed_minibatches.append(remainder)
        full_minibatches.sort(key=lambda minibatch: minibatch[-1])
        return full_minibatches + flushed_minibatches

    def _get_size_ranges(self, example_size: int) -> _SizeRanges:
        """Return the rule whose example size is closest. The first one wins a tie."""
        closest_size = min(self._ranges_by_example_size, key=lambda size: abs(size - example_size))
        return self._ranges_by_example_size[closest_size]


def _parse_minibatch_rules(minibatch: int | str) -> dict[int, _SizeRanges]:
    """Return the allowed minibatch sizes by example size. A single rule gets the size 1."""
    error = InputError(
        f"minibatch: cannot read {minibatch!r}. Expected sizes of at least 1 and ascending ranges, "
        "as in '32:64,128', optionally once per example size, as in '128=64:128/256=32:64'."
    )
    text = re.sub(r"\s*([=:,/])\s*", r"\1", str(minibatch).strip())
    if not _MINIBATCH_REGEX.fullmatch(text):
        raise error
    ranges_by_example_size: dict[int, _SizeRanges] = {}
    for rule in text.split("/"):
        size_text, _, ranges_text = rule.rpartition("=")
        example_size = int(size_text or 1)
        if example_size == 0 or example_size in ranges_by_example_size:
            raise error
        bounds = (item.split(":") for item in ranges_text.split(","))
        size_ranges = [(int(bound[0]), int(bound[-1])) for bound in bounds]
        if not all(1 <= low <= high for low, high in size_ranges):
            raise error
        ranges_by_example_size[example_size] = size_ranges
    return ranges_by_example_size


class MergeStatistics:
    """Accumulates the minibatch sizes that `merger` produces over several calls."""

    def __init__(self, merger: Merger) -> None:
        self._merger = merger
        self._size_counts_by_shape: dict[str, Counter[int]] = defaultdict(Counter)
        self._remainder_counts_by_shape: Counter[str] = Counter()
        self._example_count = 0
        self._row_count = 0

    def add(self, shapes: Mapping[str, tuple[int, int]]) -> None:
        """Count one call. `shapes` maps each shape's name to its example size and count."""
        for shape_name, (example_size, example_count) in shapes.items():
            minibatch_sizes = self._merger.get_minibatch_sizes(example_size, example_count)
            remainder_count = example_count - sum(minibatch_sizes)
            if remainder_count and not self._merger.drop_left_over:
                minibatch_sizes.append(remainder_count)
            self._size_counts_by_shape[shape_name].update(minibatch_sizes)
            self._remainder_counts_by_shape[shape_name] += remainder_count
            self._example_count += example_count
            self._row_count += example_size * example_count

    def get_summary(self) -> dict[str, Any]:
        """Return the `minibatches` section of `examples.json`."""
        size_counts = self._size_counts_by_shape
        minibatch_count = sum(counts.total() for counts in size_counts.values())
        discarded_count = 0
        if self._merger.drop_left_over:
            discarded_count = self._remainder_counts_by_shape.total()
        return {
            "examples": self._example_count,
            "mean_example_size": self._row_count / self._example_count,
            "minibatches": minibatch_count,
            "mean_minibatch": (self._example_count - discarded_count) / max(minibatch_count, 1),
            "percent_discarded": 100 * discarded_count / self._example_count,
            "distinct_shapes": len(size_counts),
            "distinct_shapes_and_counts": sum(map(len, size_counts.values())),
            "shapes": {
                shape_name: {
                    "minibatches": dict(counts),
                    "left_over": self._remainder_counts_by_shape[shape_name],
                }
                for shape_name, counts in size_counts.items()
            },
        }
