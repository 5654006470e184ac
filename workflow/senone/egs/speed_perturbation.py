"""Speed perturbation of stored frames, applied as they are read."""

from collections.abc import Iterable, Sequence

import numpy as np

from senone.formats.frame_source import FrameSource, KeyedMatrices


def make_perturbed_ids(utterance_ids: Iterable[str], speeds: Sequence[float]) -> list[str]:
    """Return an id for each utterance at each speed: `<id> <speed>`, or `<id>` at speed 1.

    Utterance ids contain no spaces, so these ids cannot collide with them.
    """
    return [
        utterance_id if speed == 1 else f"{utterance_id} {speed}"
        for utterance_id in utterance_ids
        for speed in speeds
    ]


def parse_perturbed_id(perturbed_id: str) -> tuple[str, float]:
    """Return the utterance id and the speed of an id from `make_perturbed_ids`."""
    utterance_id, _, speed = perturbed_id.partition(" ")
    return utterance_id, float(speed or 1)


class SpeedPerturbedSource(FrameSource):
    """Has each utterance of `source` at each of `speeds`.

    Rows are dropped or repeated, not interpolated, so labels and weights stay aligned with the
    features. A matrix with a single row, such as an i-vector, is unchanged.
    """

    def __init__(self, source: FrameSource, speeds: Sequence[float]) -> None:
        super().__init__()
        self._source = source
        self.column_count = source.column_count
        self.metadata = source.metadata
        for perturbed_id in make_perturbed_ids(source, speeds):
            utterance_id, speed = parse_perturbed_id(perturbed_id)
            row_count = source.rows(utterance_id)
            if row_count > 1:
                row_count = max(round(row_count / speed), 1)
            self._add_index_entry(perturbed_id, row_count)

    def items(self, keys: Iterable[str] | None = None) -> KeyedMatrices:
        copies_by_utterance: dict[str, list[tuple[str, float]]] = {}
        for perturbed_id in self if keys is None else keys:
            utterance_id, speed = parse_perturbed_id(perturbed_id)
            copies_by_utterance.setdefault(utterance_id, []).append((perturbed_id, speed))
        for utterance_id, matrix in self._source.items(copies_by_utterance):
            for perturbed_id, speed in copies_by_utterance[utterance_id]:
                source_rows = (np.arange(self.rows(perturbed_id)) + 0.5) * speed
                yield perturbed_id, matrix.take(source_rows.astype(int), 0, mode="clip")
