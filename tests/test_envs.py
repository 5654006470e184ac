"""The conda environments, and the library's imports."""

import ast
import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

from lockfile import read_locked_versions
from outputs import read_error_rates
from workspace import ROOT

LIBRARY = ROOT / "workflow/senone"
PYPI_NAMES = {
    "matplotlib-base": "matplotlib",
    "pysoundfile": "soundfile",
    "pytorch": "torch",
    "soxr-python": "soxr",
}
LAYERS = [
    "utils",
    "config",
    "formats",
    "audio",
    "text",
    "lm",
    "corpus",
    "features",
    "hmm",
    "graphs",
    "decoding",
    "scoring",
    "gmm",
    "egs",
    "nnet",
    "speaker",
    "alignment",
    "inference",
    "cluster",
    "experiment",
    "report",
    "execution",
    "cli",
]
# Each job lists the modules that it imported from the Python that runs Snakemake.
IMPORT_PROBE = """
import json, os, sys
exempt = ("senone", "snakemake", "__m", "torch.ops", "torch.classes")
leaks = {n for n, m in sys.modules.items() if not n.startswith(exempt) and n not in preamble_modules
         and not (getattr(m, "__file__", None) or sys.prefix).startswith(sys.prefix)}
with open("jobs.jsonl", "a") as file:
    print(json.dumps([sys.prefix, sorted(sys.modules), sorted(leaks)]), file=file)
"""


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", sorted(ROOT.glob("envs/*.yaml")), ids=lambda path: path.stem)
def test_environment_versions_equal_the_lock(path):
    environment = yaml.safe_load(path.read_text())
    assert environment["channels"] == ["conda-forge"]
    requirements = []
    for dependency in environment["dependencies"]:
        if isinstance(dependency, dict):
            requirements += dependency["pip"]
        elif dependency != "pip":
            requirements.append(dependency)
    versions = dict(re.split("=+", requirement) for requirement in requirements)
    locked_versions = read_locked_versions(versions.pop("python"))
    for name, version in versions.items():
        assert locked_versions[PYPI_NAMES.get(name, name)] == version


def test_library_has_only_the_listed_layers():
    names = {path.relative_to(LIBRARY).parts[0] for path in LIBRARY.rglob("*.py")}
    assert names == {"__init__.py", *LAYERS}


def test_imports_follow_the_layers():
    violations = []
    for path in LIBRARY.glob("*/**/*.py"):
        layer = path.relative_to(LIBRARY).parts[0]
        for name in list_imports(path):
            package, _, submodule = name.partition(".")
            imported_layer = submodule.partition(".")[0]
            is_allowed = True
            if package.startswith("snakemake"):
                is_allowed = layer == "execution"
            elif package == "torch":
                is_allowed = layer in ("nnet", "speaker") or path == LIBRARY / "egs/loader.py"
            elif package == "senone" and imported_layer in LAYERS:
                is_allowed = LAYERS.index(imported_layer) <= LAYERS.index(layer)
            if not is_allowed:
                violations.append(f"{path.relative_to(LIBRARY)} imports {name}")
    assert violations == []


def test_test_modules_do_not_import_each_other():
    for path in ROOT.glob("tests/*.py"):
        assert not [name for name in list_imports(path) if name.startswith(("test_", "conftest"))]


def test_dry_run_imports_no_heavy_library(workspace):
    workspace.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    modules = set(re.findall(r"^import time:.*\| +(\S+)$", workspace.run("-n"), re.M))
    assert "senone.experiment.plan" in modules
    assert not modules & {"torch", "numba", "matplotlib"}


@pytest.mark.long
def test_conda_jobs_import_only_from_their_environments(reference_workspace, workspace):
    if not shutil.which("conda"):
        pytest.skip("conda is not on the PATH")
    for script in workspace.directory.glob("workflow/scripts/*.py"):
        first_line = "preamble_modules = set(__import__('sys').modules)\n"
        script.write_text(first_line + script.read_text() + IMPORT_PROBE)
    prefix = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "senone-ci/envs").expanduser()
    workspace.run("--sdm", "conda", "--conda-prefix", prefix)
    lines = (workspace.directory / "jobs.jsonl").read_text().splitlines()
    environments, module_lists, leak_lists = zip(*map(json.loads, lines), strict=True)
    assert {Path(environment).parent for environment in environments} == {prefix}
    assert len(set(environments)) == len(list(ROOT.glob("envs/*.yaml")))
    assert not any(leak_lists)
    import_counts = Counter(name for modules in module_lists for name in modules)
    assert import_counts["torch"] == 3  # One training, and its two decoding jobs.
    assert import_counts["pandas"] == import_counts["matplotlib"] == 1  # The report.
    assert import_counts["pydantic"] == 0
    expected_rates = read_error_rates(reference_workspace.results)
    assert read_error_rates(workspace.results) == pytest.approx(expected_rates, abs=3)
    assert not workspace.count_planned_jobs()
