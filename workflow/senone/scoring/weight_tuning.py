"""Tune the language model weight and the word insertion penalty by a grid search."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from senone.formats import PathLike, open_tsv_writer, read_tsv
from senone.scoring.edit_distance import count_errors
from senone.utils.types import Float64Array, WordsByUtterance


def make_weight_grid(lm_weights: Sequence[float], word_penalties: Sequence[float]) -> Float64Array:
    """Return a [weight_count, penalty_count, 2] array of pairs. Grid indices are row-major."""
    pairs = list(product(sorted(lm_weights), sorted(word_penalties)))
    return np.array(pairs, np.float64).reshape(len(lm_weights), -1, 2)


class GridHypotheses:
    """Each utterance's distinct hypotheses, with the grid indices at which each is the best."""

    def __init__(self, *paths: PathLike) -> None:
        """Merge the tables that `save` wrote to `paths`."""
        self.texts: dict[str, dict[str, list[int]]] = defaultdict(dict)
        for row in read_tsv(*paths):
            self.texts[row["id"]][row["text"]] = [int(index) for index in row["points"].split()]

    def add_utterance(self, utterance_id: str, texts: Iterable[str]) -> None:
        """Record the best text at each grid index."""
        for grid_index, text in enumerate(texts):
            self.texts[utterance_id].setdefault(text, []).append(grid_index)

    def get_words(self, utterance_id: str, grid_index: int) -> list[str]:
        """Return the hypothesis at `grid_index`, which is empty for an undecoded utterance."""
        for text, grid_indices in self.texts[utterance_id].items():
            if grid_index in grid_indices:
                return text.split()
        return []

    def save(self, path: PathLike) -> None:
        with open_tsv_writer(path, ["id", "points", "text"]) as write_row:
            for utterance_id, texts in self.texts.items():
                for text, grid_indices in texts.items():
                    write_row(utterance_id, " ".join(map(str, grid_indices)), text)


def choose_weights(
    hypotheses: GridHypotheses, references: WordsByUtterance, grid: Float64Array
) -> int:
    """Return the grid index with the lowest smoothed and regularized error count.

    On a small dev set, the raw minimum is mostly noise. The counts are therefore smoothed over
    neighboring points, and a quadratic penalty reaches their standard deviation at each edge.
    """
    error_counts = np.zeros(grid.shape[:2])
    for utterance_id, reference in references.items():
        for text, grid_indices in hypotheses.texts[utterance_id].items():
            error_counts.flat[grid_indices] += sum(count_errors(reference, text.split()))
    smoothed_counts = _smooth_rows(_smooth_rows(error_counts).T).T
    weight_offsets = np.linspace(-1, 1, grid.shape[0])
    penalty_offsets = np.linspace(-1, 1, grid.shape[1])
    squared_distances = weight_offsets[:, None] ** 2 + penalty_offsets**2
    standard_deviation = np.sqrt(smoothed_counts.min() + 1e-3)
    return int((smoothed_counts + standard_deviation * squared_distances).argmin())


def _smooth_rows(values: Float64Array) -> Float64Array:
    """Convolve the first axis with [1, 2, 1] / 4, repeating the first and last rows."""
    padded = np.pad(values, [(1, 1), (0, 0)], mode="edge")
    return np.asarray((padded[:-2] + 2 * padded[1:-1] + padded[2:]) / 4)
