"""Signals, and file systems that are full, read-only or without locks."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from workspace import ROOT, wait_until

# A call into C that holds the GIL, as OpenFst's do, so that no Python signal handler can run.
BLOCK_IN_C = """
import ctypes
from senone.execution.job_context import open_job

with open_job(snakemake):
    open("blocked", "w").close()
    libc = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)
"""


@contextmanager
def mount_tmpfs(directory, options):
    directory.mkdir(parents=True, exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", directory]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.killpg, signal.SIGINT)],
)
def test_signal_ends_a_job_that_is_inside_a_library(finished_workspace, send_signal, signal_number):
    (finished_workspace.directory / "workflow/scripts/graph.py").write_text(BLOCK_IN_C)
    run = finished_workspace.start_run("--forcerun", "graph")
    wait_until((finished_workspace.directory / "blocked").exists)
    send_signal(run.pid, signal_number)
    assert run.wait(20) != 0
    wait_until(lambda: not finished_workspace.list_processes(), 5)


def test_sigterm_ends_a_local_training_and_keeps_its_checkpoint(finished_workspace, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    finished_workspace.update_config(
        {"scratch": str(scratch), "systems": {"dnn": {"epochs": 9999}}}
    )
    run = finished_workspace.start_run()
    checkpoint = finished_workspace.results / "checkpoints/dnn"
    wait_until(checkpoint.exists)
    run.terminate()
    assert run.wait(20) != 0
    assert (
        not finished_workspace.list_processes()
        and checkpoint.exists()
        and not list(scratch.iterdir())
    )


@pytest.mark.long
@pytest.mark.parametrize("options", ["size=8k", "size=1m,nr_inodes=1"])
def test_full_cache_stops_neither_the_workflow_nor_a_kernel(finished_workspace, tmp_path, options):
    with mount_tmpfs(tmp_path / "cache", options) as cache:
        finished_workspace.environment["XDG_CACHE_HOME"] = str(cache)
        assert "Caching in .snakemake/cache" in finished_workspace.run(
            "audit", "--forcerun", "audit"
        )
        subprocess.run(f"head -c 9000 /dev/zero >{cache}/filler", shell=True, capture_output=True)
        code = "from senone.utils.jit import warm_up_compiler as f; f(); print(len(f.signatures))"
        output = subprocess.check_output(
            [sys.executable, "-c", code], env=finished_workspace.environment
        )
    assert output == b"1\n" and not list(ROOT.glob("workflow/senone/__pycache__/*.nbi"))


@pytest.mark.parametrize("directory", ["results", "."])
def test_read_only_directory_is_named(workspace, directory):
    path = workspace.directory / directory
    path.mkdir(exist_ok=True)
    if subprocess.run(["mount", "--bind", "-o", "ro", path, path], capture_output=True).returncode:
        pytest.skip("cannot mount a directory read-only")
    try:
        output = workspace.run(succeeds=False, output=workspace.directory.with_name("output.txt"))
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
    assert "Error: cannot write to" in output and "Read-only file system" in output
    assert "Traceback" not in output


def test_file_system_without_flock_is_named(workspace):
    (workspace.directory / "sitecustomize.py").write_text(
        "import errno, fcntl\n"
        "def flock(*_): raise OSError(errno.ENOSYS, 'Function not implemented')\n"
        "fcntl.flock = flock\n"
    )
    workspace.environment["PYTHONPATH"] = str(workspace.directory)
    output = workspace.run(succeeds=False)
    assert "does not support flock" in output and "Traceback" not in output
    assert not (workspace.results / "logs").exists()
