"""The wheel, installed elsewhere and used as the manual says."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from manual import read_code_blocks, run_shell
from outputs import read_error_rates
from recognition import copy_test_set
from workspace import ROOT, Workspace

IMPORTING_SNAKEFILE = """
from senone import SNAKEFILE

SPEECH = {"name": "small", "corpus": {"format": "manifest", "path": "corpus/all.tsv"}}

module speech:
    snakefile: SNAKEFILE
    config: SPEECH | {"systems": {"mono": {"kind": "mono", "passes": 8}}}

use rule * from speech as speech_*

onstart:
    print("mine starts")

rule mine:
    default_target: True
    input: rules.speech_scores.output.table
    output: "mine.txt"
    shell: "grep -c wer {input} >{output}"
"""


@pytest.fixture(scope="session")
def wheel_environment(tmp_path_factory):
    """Return the environment of a Python that has the wheel, and imports this one's libraries."""
    directory = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", directory, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory / "venv"], check=True)
    python = directory / "venv/bin/python"
    (wheel,) = directory.glob("*.whl")
    subprocess.run([*pip, "--python", python, "install", "--no-deps", wheel], check=True)
    (packages,) = directory.glob("venv/lib/*/site-packages")
    (packages / "host.pth").write_text("\n".join(site.getsitepackages()))
    launcher = directory / "venv/bin/snakemake"
    launcher.write_text(f'#!/bin/sh\n{python} -m snakemake "$@"\n')
    launcher.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{directory / 'venv/bin'}:{os.environ['PATH']}",
        "PYTHONPATH": "",
    }
    assert str(packages) in run_shell(
        "python -c 'import senone; print(senone.SHARE)'", directory, environment
    )
    return environment


@pytest.mark.long
def test_manual_commands_run_the_demo_and_use_its_models(wheel_environment, tmp_path):
    quick_start = next(
        block for block in read_code_blocks("README.md", "sh") if "senone init demo" in block
    )
    assert "test WER" in run_shell(
        quick_start[quick_start.index("senone init") :], tmp_path, wheel_environment
    )
    assert max(read_error_rates(tmp_path / "demo/results/demo").values()) < 6
    run_shell(
        "\n".join(read_code_blocks("docs/using.md", "sh")), tmp_path / "demo", wheel_environment
    )
    for index, block in enumerate(read_code_blocks("docs/using.md", "python")):
        (tmp_path / f"{index}.py").write_text(block)
        run_shell(f"python ../{index}.py", tmp_path / "demo", wheel_environment)
    assert "Nothing to be done" in run_shell(
        "snakemake --profile sge -n", tmp_path / "demo", wheel_environment
    )


@pytest.mark.long
def test_manual_takes_a_directory_of_recordings_to_a_report(
    wheel_environment, reference_workspace, tmp_path
):
    for speaker in Path(ROOT, "demo/corpus/train/man").iterdir():
        shutil.copytree(speaker, tmp_path / "speech" / speaker.name)
    digit_words = dict(
        zip(
            "123456789zo",
            ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "zero", "oh"],
            strict=True,
        )
    )
    for path in tmp_path.glob("speech/*/*.wav"):
        path.with_suffix(".txt").write_text(
            " ".join(digit_words[digit] for digit in path.stem[:-1])
        )
    copy_test_set(reference_workspace, tmp_path / "new")
    output = run_shell(
        "\n".join(read_code_blocks("docs/first-corpus.md", "sh")), tmp_path, wheel_environment
    )
    assert "cut from train by speaker" in output and "sat       done" in output
    assert (tmp_path / "mine/results/speech/report.html").exists()


@pytest.mark.long
def test_workflow_runs_as_a_snakemake_module(wheel_environment, tmp_path):
    with Workspace.create(tmp_path / "other") as workspace:
        shutil.rmtree(workspace.directory / "workflow")
        (workspace.directory / "Snakefile").write_text(IMPORTING_SNAKEFILE)
        assert "mine starts" in run_shell("snakemake", workspace.directory, wheel_environment)
        assert (workspace.directory / "mine.txt").read_text() == "6\n"
        assert "Nothing to be done" in run_shell(
            "snakemake", workspace.directory, wheel_environment
        )
