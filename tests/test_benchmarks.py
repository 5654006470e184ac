"""Quick checks that the benchmarks still match the library. Nothing here measures speed."""

import ast
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from senone.config.training import FrameTrainingConfig
from senone.experiment.config_loader import resolve_config
from senone.formats import write_json

REPOSITORY_ROOT = Path(__file__).parents[1]
BENCHMARK_DIRECTORY = REPOSITORY_ROOT / "benchmarks"
SOURCE_PATHS = sorted(BENCHMARK_DIRECTORY.rglob("*.py"))
MODULE_NAMES = [
    ".".join(path.relative_to(BENCHMARK_DIRECTORY).with_suffix("").parts) for path in SOURCE_PATHS
]


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK_DIRECTORY)
    return importlib.import_module


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_benchmark_module_imports(import_benchmark, module_name):
    assert import_benchmark(module_name).__doc__


@pytest.mark.long
def test_benchmarks_pass_mypy(monkeypatch):
    """Imports find a renamed module or function, but only mypy finds a changed signature."""
    monkeypatch.setenv("MYPYPATH", str(BENCHMARK_DIRECTORY))
    command = [sys.executable, "-m", "mypy", "benchmarks"]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_measured_programs_match_the_program_directory():
    measured_filenames = set()
    for path in SOURCE_PATHS:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.Call(func=ast.Attribute(attr="measure_program"), args=[filename, *_]):
                    measured_filenames.add(ast.literal_eval(filename))
    assert measured_filenames == {path.name for path in BENCHMARK_DIRECTORY.glob("programs/*.py")}


def test_benchmark_systems_are_valid_configs(import_benchmark):
    for systems in (
        import_benchmark("task").STAGE_SYSTEMS,
        import_benchmark("recipe").create_recipe_systems(copy_count=1),
        import_benchmark("scale").SYSTEMS,
        import_benchmark("large_vocabulary").SYSTEMS,
        import_benchmark("boundaries").SYSTEMS,
    ):
        settings = {"name": "x", "corpus": {"format": "sphinx", "path": "."}, "systems": systems}
        assert list(resolve_config(settings).systems) == list(systems)


def test_nnet1_config_survives_serialization_for_its_program(import_benchmark):
    config = import_benchmark("nnet1").create_recipe_config(layers=3, width=512, epochs=1)
    assert (config.schedule, config.layer_count, config.epoch_count) == ("halving", 3, 1)
    assert FrameTrainingConfig.from_dict(config.to_dict()) == config


def test_update_documentation_replaces_only_the_tables(import_benchmark, monkeypatch, tmp_path):
    bench = import_benchmark("bench")
    monkeypatch.setattr(bench, "REPOSITORY_ROOT", tmp_path)
    page_path = tmp_path / "docs/performance.md"
    page_path.parent.mkdir()
    shutil.copy(REPOSITORY_ROOT / "docs/performance.md", page_path)
    original_lines = page_path.read_text("utf-8").splitlines()
    kaldi_usage = bench.Usage(1320, 99.4, 99.5, 0)
    senone_usage = bench.Usage(110, 1, 2, 3)
    for stage in bench.STAGES:
        for copy_count in bench.COPY_COUNTS:
            comparison = bench.Comparison(stage, 5, kaldi_usage, senone_usage, "equal")
            write_json(bench.get_result_path(stage, copy_count), [comparison])

    bench.update_documentation()

    lines = page_path.read_text("utf-8").splitlines()
    row = "| recipe | 5 | **12.0** | 1,320 / 110 | 99.4 / 1.0 | 100 / 2.0 | 0.0 / 3.0 | equal |"
    assert lines.count(row) == len(bench.COPY_COUNTS)
    expected_prose = [line for line in original_lines if not line.startswith("|")]
    assert [line for line in lines if not line.startswith("|")] == expected_prose
    assert (tmp_path / "docs/speed.svg").read_text().count(">12.0<") == len(bench.STAGES)


def test_boundary_errors_are_signed_and_nan_for_missed_words(import_benchmark):
    boundaries = import_benchmark("boundaries")
    interval = boundaries.Interval
    reference = {"a": [interval("one", 0.1, 0.5), interval("two", 0.5, 0.9)]}
    hypothesis = {"a": [interval("TWO", 0.52, 0.89)]}
    errors_ms = boundaries.compute_errors_ms(reference, hypothesis)
    np.testing.assert_array_equal(errors_ms, [[np.nan, np.nan], [20, -10]])
