"""Fixtures: external programs and data, and experiment directories."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from schedulers import start_cluster
from workspace import NO_SYSTEMS, SHARED, XVECTOR, Workspace, copy_workspace

os.environ["GOMP_SPINCOUNT"] = "1000"  # As in a run: tests that train share their cores.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"kaldi", "cluster", "an4", "speechocean"} & set(item.fixturenames):
            item.add_marker("long")


@pytest.fixture(scope="session")
def kaldi():
    """Run a shell command with Kaldi's binaries on the PATH."""
    binaries = os.environ.get("KALDI_BIN")
    if not binaries:
        pytest.skip("KALDI_BIN does not name a directory of Kaldi's binaries")
    environment = os.environ | {"PATH": f"{binaries}:{os.environ['PATH']}"}
    return lambda command, directory: subprocess.check_output(
        ["bash", "-eo", "pipefail", "-c", command], cwd=directory, env=environment, text=True
    )


def require_shared_directory(name) -> Path:
    if not (SHARED / name).is_dir():
        pytest.skip(f"../shared/{name} does not exist")
    return SHARED / name


@pytest.fixture(scope="session")
def an4():
    return require_shared_directory("corpora/an4")


@pytest.fixture(scope="session")
def speechocean():
    return require_shared_directory("corpora/speechocean762")


@pytest.fixture(scope="session")
def samples():
    return require_shared_directory("samples")


@pytest.fixture
def cluster(request):
    with start_cluster(request.param) as cluster:
        yield cluster


@pytest.fixture
def workspace(tmp_path):
    """A small experiment that has not run."""
    with Workspace.create(tmp_path / "an experiment") as workspace:
        yield workspace


@pytest.fixture(scope="session")
def share_workspace(tmp_path_factory):
    """Return a function that builds a named workspace once for all of pytest-xdist's workers.

    Several pytest runs of the same code can share them through SHARED_WORKSPACE_DIRECTORY.
    """
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent
    root = Path(os.environ.get("SHARED_WORKSPACE_DIRECTORY", root))

    def get_workspace(name, build_workspace):
        """`build_workspace` takes an empty directory, and returns a workspace inside it."""
        directory = root / f"shared-{name}"
        link = root / f"shared-{name}.built"
        with open(root / f"shared-{name}.lock", "w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not link.exists():
                shutil.rmtree(directory, ignore_errors=True)  # Another worker may have failed.
                directory.mkdir()
                link.symlink_to(build_workspace(directory).directory)
        return Workspace(link.readlink())

    return get_workspace


@pytest.fixture(scope="session")
def reference_workspace(share_workspace):
    """The small experiment after one uninterrupted local run. Do not change it."""

    def build_workspace(directory):
        workspace = Workspace.create(directory / "experiment")
        workspace.run()
        return workspace

    return share_workspace("reference", build_workspace)


@pytest.fixture
def finished_workspace(reference_workspace, tmp_path):
    with copy_workspace(reference_workspace, tmp_path) as workspace:
        yield workspace


@pytest.fixture(scope="session")
def sat_reference_workspace(reference_workspace, share_workspace):
    """That run, with `lda`, `sat` and word times. Do not change it."""

    def build_workspace(directory):
        workspace = copy_workspace(reference_workspace, directory)
        systems = {
            "lda": {"kind": "lda", "align_with": "tri", "gaussians": 300},
            "sat": {"kind": "sat", "align_with": "lda", "gaussians": 300},
        }
        workspace.update_config({"systems": systems})
        workspace.run("all", "alignments")
        return workspace

    return share_workspace("sat", build_workspace)


@pytest.fixture
def sat_workspace(sat_reference_workspace, tmp_path):
    with copy_workspace(sat_reference_workspace, tmp_path) as workspace:
        yield workspace


@pytest.fixture(scope="session")
def xvector_workspace(share_workspace):
    """A run on a corpus without text or lexicon, whose sets share a speaker. Do not change it."""

    def share_speaker_and_drop_text(rows):
        next(row for row in rows if row["set"] == "test")["set"] = "train"
        return [{key: row[key] for key in row if key != "text"} for row in rows]

    def build_workspace(directory):
        workspace = Workspace.create(directory / "experiment")
        workspace.rewrite_corpus(share_speaker_and_drop_text)
        system = XVECTOR | {"export": ["kaldi_embeddings", "numpy_embeddings", "kaldi_egs"]}
        workspace.update_config({"lexicon": None, "systems": NO_SYSTEMS | {"x": system}})
        assert "test EER" in workspace.run()
        return workspace

    return share_workspace("xvector", build_workspace)
