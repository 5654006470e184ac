"""The paths of an experiment's results."""

import pickle
from pathlib import Path

from senone.experiment.result_paths import ResultPaths


def test_pickled_result_paths_do_not_refer_to_pathlib() -> None:
    """Python 3.13 pickles a path as `pathlib._local.PosixPath`, which a conda job's 3.12 lacks."""
    pickled_paths = pickle.dumps(ResultPaths.for_experiment("demo"))
    assert b"pathlib" not in pickled_paths
    assert pickle.loads(pickled_paths).plan == Path("results/demo/run/plan.json")
