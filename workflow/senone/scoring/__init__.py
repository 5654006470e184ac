"""Recognition error rates, tuning of decoding weights, and speaker verification metrics."""

from senone.scoring.edit_distance import ErrorCounts, count_errors
from senone.scoring.weight_tuning import GridHypotheses, choose_weights, make_weight_grid

__all__ = ["ErrorCounts", "GridHypotheses", "choose_weights", "count_errors", "make_weight_grid"]
