"""Read an experiment's TSV files as DataFrames.

Importing pandas takes longer than a short job, so only the report and the summary import this.
"""

from collections.abc import Sequence

import pandas as pd

from senone.formats import PathLike


def read_data_frame(path: PathLike, numeric_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read a TSV file. Those `numeric_columns` that it has are floats, and all others strings.

    Types are never inferred, because `007`, `NA` and `NULL` are valid ids and words.
    """
    table = pd.read_csv(path, sep="\t", dtype=str, na_filter=False, encoding="utf-8")
    return table.astype({column: float for column in numeric_columns if column in table})


def read_scores(path: PathLike) -> pd.DataFrame:
    """Read `scores.tsv`, whose columns are `system`, `set`, `metric` and `value`."""
    return read_data_frame(path, numeric_columns=["value"])


def pivot_metric(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the values of `metric`, by system in their original order, for `dev` and `test`.

    Only systems with that metric have a row. A set without it is NaN.
    """
    rows = scores[scores["metric"] == metric]
    table = rows.pivot(index="system", columns="set", values="value")
    return table.reindex(index=rows["system"].unique(), columns=["dev", "test"])
