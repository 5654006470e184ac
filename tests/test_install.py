"""The dependency ranges, the lock file, and installation into new environments."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from lockfile import read_lock, read_locked_versions
from manual import read_code_blocks, run_shell
from outputs import read_error_rates
from senone.nnet import processor
from workspace import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = [Requirement(line) for line in PROJECT["dependencies"]]
PYTHON_VERSIONS = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["classifiers"]))
PINNED_PACKAGES = {"numba", "snakemake", "snakemake-interface-executor-plugins"}
CUDA_PREFIXES = ("cuda-", "nvidia-")
GIT_URL = f"git+{ROOT.as_uri()}"  # This installs HEAD, without uncommitted changes.
# The test modules that exercise the libraries with a version range.
LIBRARY_TESTS = [
    ROOT / f"tests/test_{name}.py"
    for name in (
        "audio",
        "config",
        "embeddings",
        "features",
        "formats",
        "graphs",
        "loader",
        "networks",
        "nnet_workflow",
        "readers",
        "forward_backward",
        "recognizer",
        "report",
        "alignment",
        "training",
    )
]


def get_lower_bound(requirement):
    (version,) = (item.version for item in requirement.specifier if item.operator in (">=", "=="))
    return Version(version)


def test_dependencies_are_ranges_unless_senone_uses_their_internals():
    for requirement in DEPENDENCIES:
        expected = {"=="} if requirement.name in PINNED_PACKAGES else {">=", "<"}
        assert {item.operator for item in requirement.specifier} == expected, requirement


@pytest.mark.parametrize("python_version", PYTHON_VERSIONS)
def test_lock_satisfies_pyproject(python_version):
    locked_versions = read_locked_versions(python_version)
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    for requirement in DEPENDENCIES + [Requirement(line) for line in extras]:
        version = locked_versions.get(requirement.name)
        assert version and version in requirement.specifier, f"{requirement}: run `make lock`"


def test_lock_has_exact_versions_and_no_url_or_torch_build():
    for requirement in read_lock():
        assert re.fullmatch(r"==[^+,*]+", str(requirement.specifier)), requirement
        assert not requirement.name.startswith(CUDA_PREFIXES)
    assert "://" not in (ROOT / "requirements.lock").read_text()


def test_manual_states_the_supported_versions():
    assert PROJECT["requires-python"] == f">={PYTHON_VERSIONS[0]}"
    (torch,) = (requirement for requirement in DEPENDENCIES if requirement.name == "torch")
    for page in "README.md", "docs/install.md":
        text = " ".join((ROOT / page).read_text().split())
        assert f"Python {PYTHON_VERSIONS[0]} to {PYTHON_VERSIONS[-1]}" in text
        assert f"PyTorch 2 from {get_lower_bound(torch)} on" in text


def test_cpu_capabilities_come_from_cpuinfo_with_an_old_torch(monkeypatch, tmp_path):
    monkeypatch.delattr("torch.cpu.get_capabilities", raising=False)
    monkeypatch.setattr(processor, "_CPUINFO_PATH", tmp_path / "cpuinfo")
    assert processor.get_cpu_capabilities() == {}
    (tmp_path / "cpuinfo").write_text(
        "processor\t: 0\nmodel name\t: AMD EPYC 9654\nflags\t\t: avx2 avx512f avx512_bf16\n"
        "vmx flags\t: ept\n"
    )
    assert processor.get_cpu_capabilities() == {
        "cpu_name": "AMD EPYC 9654",
        "avx512_f": True,
        "avx512_bf16": True,
        "amx_bf16": False,
    }


class VirtualEnvironment:
    """A new virtual environment in `directory`, with only pip installed."""

    def __init__(self, base_python, directory):
        self.directory = directory
        self.python = directory / "venv/bin/python"
        subprocess.run([base_python, "-m", "venv", directory / "venv"], check=True)
        self.variables = os.environ | {
            "PATH": f"{self.python.parent}:{os.environ['PATH']}",
            "PYTHONPATH": "",
        }

    def run_command(self, *arguments):
        return run_shell(shlex.join(map(str, arguments)), self.directory, self.variables)

    def install_with_uv(self, *arguments):
        uv = [sys.executable, "-m", "uv"]
        self.run_command(*uv, "pip", "install", "--python", self.python, *arguments)

    def get_installed_versions(self):
        command = [self.python, "-m", "pip", "list", "--format=json"]
        packages = json.loads(subprocess.check_output(command, env=self.variables))
        return {canonicalize_name(item["name"]): Version(item["version"]) for item in packages}

    def check_demo(self):
        """Run the README's demo with an empty Numba cache, and a dry run with each profile."""
        self.run_command("pip", "check")
        variables = self.variables | {"XDG_CACHE_HOME": str(self.directory / "cache")}
        commands = next(
            block for block in read_code_blocks("README.md", "sh") if "senone init demo" in block
        )
        output = run_shell(commands[commands.index("senone init") :], self.directory, variables)
        assert "test WER" in output
        assert max(read_error_rates(self.directory / "demo/results/demo").values()) < 6
        for profile in "sge", "slurm":  # An executor plugin that lacks an option fails here.
            output = run_shell(
                f"snakemake --profile {profile} -n", self.directory / "demo", variables
            )
            assert "Nothing to be done" in output


@pytest.fixture
def environment(request, tmp_path):
    """An empty environment of the "oldest" or "newest" Python, or else of the running one."""
    selector = getattr(request, "param", None)
    base_python = sys.executable
    if selector:
        variable = f"{selector.upper()}_PYTHON"
        if variable not in os.environ:
            pytest.skip(f"{variable} is not set: run `make test-install`")
        base_python = os.environ[variable]
        expected = PYTHON_VERSIONS[0 if selector == "oldest" else -1]
        actual = subprocess.check_output([base_python, "--version"], text=True)
        assert actual.startswith(f"Python {expected}.")
    yield VirtualEnvironment(base_python, tmp_path)
    shutil.rmtree(tmp_path / "venv")  # pytest would keep it, and it takes up to 6 GB.


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT]
    subprocess.run(command, cwd=directory, check=True)
    (path,) = directory.glob("*.whl")
    return path


@pytest.mark.install
def test_cpu_torch_is_kept_and_no_cuda_library_is_installed(environment, wheel):
    locked_versions = read_locked_versions("{}.{}".format(*sys.version_info))
    torch_version = f"{locked_versions['torch']}+cpu"
    (index_option,) = re.findall(r"torch (--index-url \S+)", (ROOT / "README.md").read_text())
    # As in the Makefile, pip's configured indexes come before the README's.
    command = f"pip install torch=={torch_version}"
    run_shell(
        f"{command} || {command} {index_option}", environment.directory, environment.variables
    )
    environment.run_command("pip", "install", wheel)
    versions = environment.get_installed_versions()
    assert versions["torch"] == Version(torch_version)
    assert not [name for name in versions if name.startswith((*CUDA_PREFIXES, "triton"))]
    environment.check_demo()


@pytest.mark.install
@pytest.mark.parametrize("environment", ["oldest", "newest"], indirect=True)
def test_git_url_installs_and_runs_the_demo(environment):
    environment.run_command("pip", "install", GIT_URL)
    environment.check_demo()


@pytest.mark.install
@pytest.mark.parametrize(
    ("environment", "resolution"),
    [("oldest", "lowest-direct"), ("newest", "highest")],
    indirect=["environment"],
)
def test_wheel_works_at_each_end_of_the_ranges(environment, resolution, wheel):
    # Naming the dependencies makes them direct, so that "lowest-direct" applies to them.
    environment.install_with_uv("--resolution", resolution, wheel, *DEPENDENCIES)
    versions = environment.get_installed_versions()
    if resolution == "lowest-direct":
        for requirement in DEPENDENCIES:
            assert versions[requirement.name] == get_lower_bound(requirement)
        environment.run_command("pip", "uninstall", "--yes", "senone")
        environment.run_command("pip", "install", wheel)
        assert environment.get_installed_versions() == versions  # pip keeps the oldest torch.
    environment.check_demo()
    environment.install_with_uv("pytest")
    options = ["--quiet", "--tb=short", "-m", "not long"]
    if "triton" in versions and versions["triton"] < Version("3.2"):
        # That Triton's interpreter gives wrong values with NumPy 2, and right ones with NumPy 1.
        options += ["-k", "not test_tritons_kernel_agrees_with_the_cpus"]
    environment.run_command("pytest", *options, *LIBRARY_TESTS)


def test_library_test_modules_exist():
    assert [path.name for path in LIBRARY_TESTS if not path.exists()] == []
