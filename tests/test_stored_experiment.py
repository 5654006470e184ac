"""An experiment directory of release 0.4.0, with its own Snakefile and profiles."""

import subprocess

import numpy as np
import pytest

from senone.formats import FrameStore, load_arrays, read_tsv
from senone.formats.arrays import read_header
from stored_experiment import SYSTEMS, UNFINISHED_SYSTEMS, compute_outputs, get_model_path
from workspace import ROOT, Workspace


@pytest.fixture
def stored_workspace(tmp_path):
    archive = ROOT / "tests/stored/4/experiment.tar.xz"
    subprocess.run(["tar", "--no-same-owner", "-xf", archive, "-C", tmp_path], check=True)
    with Workspace(tmp_path) as workspace:
        workspace.results = tmp_path / "results/stored"
        yield workspace


def read_error_rates(results):
    rows = read_tsv(results / "scores.tsv")
    return {
        (row["system"], row["set"]): float(row["value"])
        for row in rows
        if row["metric"] in ("wer", "eer")
    }


def test_every_stored_file_opens(stored_workspace):
    results = stored_workspace.results
    formats = set()
    for pattern in "**/*.safetensors", "**/*.speakers", "checkpoints/*":
        for path in results.glob(pattern):
            formats.add(format_name := read_header(path)["format"])
            assert load_arrays(path, format_name)[1], path
    assert formats == {
        *("gmm", "network", "embedder", "backend", "graph"),
        *("context", "ranges", "trials", "speakers", "checkpoint"),
    }
    for suffix in "frames", "labels", "speech", "times":
        stores = [FrameStore(path) for path in results.rglob(f"*.{suffix}")]
        matrices = [matrix for store in stores for _, matrix in store.items()]
        assert matrices and not any(np.isnan(matrix).any() for matrix in matrices), suffix


def test_networks_give_the_stored_outputs(stored_workspace):
    expected = np.load(stored_workspace.directory / "outputs.npz")
    actual = compute_outputs(stored_workspace.directory)
    assert actual.keys() == set(expected)
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-3, atol=1e-3, err_msg=name)


def test_upgrade_plans_no_job(stored_workspace):
    assert "Nothing to be done" in stored_workspace.run("-n", config=None)


@pytest.mark.long
def test_stored_models_and_features_give_the_stored_scores(stored_workspace):
    expected = read_error_rates(stored_workspace.results)
    assert {system for system, _ in expected} == SYSTEMS.keys()
    rules = "decode", "decode_network", "verify"
    output = stored_workspace.run("--forcerun", *rules, config=None)
    assert "rule train_" not in output
    # One word is 3.6%, and another processor's rounding can change one.
    assert read_error_rates(stored_workspace.results) == pytest.approx(expected, abs=4)


@pytest.mark.long
def test_stored_checkpoints_are_continued(stored_workspace):
    stored_workspace.run(*map(get_model_path, UNFINISHED_SYSTEMS), config="unfinished.yaml")
    for name in UNFINISHED_SYSTEMS:
        assert "Continuing from" in stored_workspace.read_log(f"train/{name}"), name
