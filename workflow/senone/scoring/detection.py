"""Speaker verification metrics: EER, minimum detection cost (minDCF) and the DET curve."""

import numpy as np

from senone.utils.types import Array, BoolArray

_TARGET_PRIORS = {"min_dcf": 0.01, "min_dcf_0.001": 0.001}
_MAX_CURVE_POINTS = 200


class DetectionScores:
    """The scores of target and nontarget trials. A NaN counts as an error at every threshold."""

    def __init__(self, scores: Array, is_target: BoolArray) -> None:
        self._scores = scores
        self._is_target = is_target
        self.target_scores = np.sort(np.nan_to_num(scores[is_target], nan=-np.inf))
        self.nontarget_scores = np.sort(np.nan_to_num(scores[~is_target], nan=np.inf))

    def compute_metrics(self) -> dict[str, float]:
        """Return the EER in percent, the normalized minDCFs and the trial counts."""
        metrics = {"eer": round(100 * self.compute_eer(), 3)}
        miss_rates, false_alarm_rates = self.compute_det_curve()
        for name, prior in _TARGET_PRIORS.items():
            costs = miss_rates + (1 - prior) / prior * false_alarm_rates
            metrics[name] = round(float(costs.min()), 4)
        metrics["targets"] = len(self.target_scores)
        metrics["nontargets"] = len(self.nontarget_scores)
        return metrics

    def compute_eer(self) -> float:
        """Return the EER as a fraction. Like Kaldi's `compute-eer`, it does not interpolate."""
        target_count = len(self.target_scores)
        nontarget_count = len(self.nontarget_scores)
        # For each miss count, the false alarm count of the same rate.
        false_alarm_counts = nontarget_count * np.arange(target_count) // target_count
        nontarget_thresholds = self.nontarget_scores[nontarget_count - 1 - false_alarm_counts]
        has_crossed = nontarget_thresholds < self.target_scores
        miss_count = has_crossed.argmax() if has_crossed.any() else target_count - 1
        return float(miss_count) / target_count

    def count_errors_by_group(self, group_ids: Array) -> Array:
        """Return each group's misses, targets, false alarms and nontargets at the EER threshold.

        `group_ids` gives each trial's row in the result, such as its enrolled speaker's.
        """
        threshold = self.target_scores[round(self.compute_eer() * len(self.target_scores))]
        # The negations make NaN an error in both classes.
        is_miss = self._is_target & ~(self._scores >= threshold)
        is_false_alarm = ~self._is_target & ~(self._scores < threshold)
        masks = (is_miss, self._is_target, is_false_alarm, ~self._is_target)
        group_count = group_ids.max() + 1
        return np.column_stack(
            [np.bincount(group_ids[mask], minlength=group_count) for mask in masks]
        )

    def compute_det_curve(self) -> tuple[Array, Array]:
        """Return the miss and false alarm rates at each target score, and above all scores."""
        thresholds = np.unique(self.target_scores[np.isfinite(self.target_scores)])
        miss_counts = np.searchsorted(self.target_scores, thresholds)
        rejection_counts = np.searchsorted(self.nontarget_scores, thresholds)
        miss_rates = miss_counts / len(self.target_scores)
        false_alarm_rates = 1 - rejection_counts / len(self.nontarget_scores)
        return np.append(miss_rates, 1), np.append(false_alarm_rates, 0)

    def sample_det_curve(self) -> list[tuple[float, float]]:
        """Return (miss rate, false alarm rate) points to plot, most of them near the two ends."""
        points = np.column_stack(self.compute_det_curve())
        distances = np.geomspace(1, len(points), _MAX_CURVE_POINTS // 2).astype(int)
        indices = np.union1d(distances - 1, len(points) - distances)
        return [(miss_rate, alarm_rate) for miss_rate, alarm_rate in points[indices].tolist()]
