"""The summary of scores that is printed at the end of a run."""

import math

from senone.experiment.result_paths import ResultPaths
from senone.formats.score_table import PRIMARY_METRIC_LABELS


def format_score_summary(results_directory: str) -> str:
    """Return one table of dev and test scores for each primary metric that a system has."""
    # Dry runs and cluster jobs import this module too, and should not pay for importing pandas.
    from senone.experiment.result_tables import pivot_metric, read_scores

    scores = read_scores(ResultPaths(results_directory).scores)
    name_width = max(len(name) for name in ["system", *scores["system"]])
    lines = [""]
    for metric, label in PRIMARY_METRIC_LABELS.items():
        table = pivot_metric(scores, metric)
        if table.empty:
            continue
        rows = [("system", f"dev {label}", f"test {label}")]
        rows += table.map(_format_percentage).itertuples()
        width = len(label) + 8
        lines += [f"{name:{name_width}}{dev:>{width}}{test:>{width}}" for name, dev, test in rows]
        lines.append("")
    return "\n".join([*lines, f"The results are in {results_directory}/", ""])


def _format_percentage(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.2f}%"
