"""The examples of docs/architecture.md, applied to a copy of the code, and that page's layers."""

import re
import shutil

import numpy as np
import pytest
import yaml

from manual import read_code_blocks
from outputs import read_error_rates
from senone.formats import load_arrays
from senone.gmm import Gmm
from workspace import ROOT, copy_workspace

PAGE = "docs/architecture.md"
LIBRARY = ROOT / "workflow/senone"
EXTENDED_PACKAGES = ("config", "experiment", "nnet")


def copy_library(workspace):
    """Make the workspace's runs import a copy of `EXTENDED_PACKAGES`.

    The other packages stay where they are, because Numba would recompile their kernels elsewhere.
    """
    library_copy = workspace.directory / "workflow/senone"
    for package in EXTENDED_PACKAGES:
        shutil.copytree(LIBRARY / package, library_copy / package)
    source = (LIBRARY / "__init__.py").read_text()
    (library_copy / "__init__.py").write_text(f"__path__.append({str(LIBRARY)!r})\n{source}")
    workspace.environment["PYTHONPATH"] = str(library_copy.parent)


def apply_examples(workspace):
    """Add the page's code to a copy of the library, and the page's systems to the config."""
    copy_library(workspace)
    for block in read_code_blocks(PAGE, "python"):
        instruction, code = block.split("\n", 1)
        action, path = re.fullmatch(r"# (Create|Append to) (\S+)", instruction).groups()
        assert (workspace.directory / path).exists() == (action == "Append to"), path
        with open(workspace.directory / path, "a") as file:
            file.write(code)
    for block in read_code_blocks(PAGE, "yaml"):
        workspace.update_config({"systems": yaml.safe_load(block)})
    workspace.update_config({"systems": {"gated": {"epochs": 6}}})


@pytest.fixture(scope="module")
def extended_reference_workspace(reference_workspace, share_workspace):
    """The small experiment after a run with both examples. Do not change it."""

    def build_workspace(directory):
        workspace = copy_workspace(reference_workspace, directory)
        apply_examples(workspace)
        workspace.run()
        return workspace

    return share_workspace("extended", build_workspace)


def test_examples_are_planned_and_validated_without_torch(workspace):
    apply_examples(workspace)
    workspace.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    jobs = workspace.count_planned_jobs()
    assert {"train_network:gated", "score:gated", "scale_gmm:scaled", "score:scaled"} <= set(jobs)
    assert not re.search(r"\| +torch$", workspace.output.read_text(), re.MULTILINE)

    workspace.update_config({"systems": {"gated": {"network_options": {"radius": 0}}}})
    output = workspace.run("-n", succeeds=False)
    assert "systems.gated.network_options.radius: expected at least 1, got 0" in output


@pytest.mark.long
def test_network_example_trains_and_decodes(extended_reference_workspace):
    results = extended_reference_workspace.results
    _, arrays = load_arrays(results / "gated/model/acoustic.safetensors")
    assert arrays["network.hidden.1.convolution.weight"].shape == (128, 64, 5)
    assert read_error_rates(results)["gated"] < 20


@pytest.mark.long
def test_kind_example_makes_a_model_and_decodes(extended_reference_workspace):
    results = extended_reference_workspace.results
    source_model = Gmm.load(results / "tri/model/acoustic.safetensors")
    scaled_model = Gmm.load(results / "scaled/model/acoustic.safetensors")
    expected_variance = 1.5 * source_model.gaussians.variance
    np.testing.assert_array_equal(scaled_model.gaussians.variance, expected_variance)
    assert read_error_rates(results)["scaled"] < 20


@pytest.mark.long
def test_example_settings_rerun_no_other_system(extended_reference_workspace, tmp_path):
    with copy_workspace(extended_reference_workspace, tmp_path) as workspace:
        workspace.environment["PYTHONPATH"] = str(workspace.directory / "workflow")
        assert not workspace.count_planned_jobs()
        changes = {"scaled": {"factor": 2}, "gated": {"network_options": {"radius": 3}}}
        workspace.update_config({"systems": changes})
        jobs = workspace.count_planned_jobs()
    assert {"scale_gmm:scaled", "train_network:gated"} <= set(jobs)
    assert {job.partition(":")[2] for job in jobs} == {"", "scaled", "gated"}


def test_page_names_every_package_and_only_existing_modules():
    text = (ROOT / PAGE).read_text()
    layer_section = text.partition("## Layers")[2].partition("\n## ")[0]
    documented_packages = re.findall(r"^\| `(\w+)` \|", layer_section, re.MULTILINE)
    packages = [path.parent.name for path in LIBRARY.glob("*/__init__.py")]
    assert sorted(documented_packages) == sorted(packages)

    module_paths = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    assert module_paths
    for path in module_paths:
        assert (LIBRARY / path).is_file() or (ROOT / path).is_file(), path
