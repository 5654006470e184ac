"""Measure the controller's CPU use and scheduler queries while 200 jobs wait in the queue.

Run it on a submit host. The jobs are submitted on hold, and cancelled at the end.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from senone.cli.init import initialize_experiment
from senone.cluster.records import JobStore

_JOB_COUNT = 200
_QUERY_COMMANDS = {"sge": "qstat", "slurm": "squeue"}
_HOLD_OPTIONS = {"sge": "-h", "slurm": "--hold"}


def install_query_counter(directory: Path, command: str) -> Path:
    """Put a wrapper of `command` in `directory`. Return the file to which each call adds a byte."""
    counter_path = directory / "queries"
    counter_path.touch()
    wrapper_path = directory / command
    wrapper_path.write_text(
        f'#!/bin/sh\necho >>{counter_path}\nexec {shutil.which(command)} "$@"\n'
    )
    wrapper_path.chmod(0o755)
    return counter_path


def count_submitted_jobs(directory: Path) -> int:
    """Count the job records of the experiment in `directory` that have a scheduler's id."""
    return sum(
        record.job_id is not None
        for run_directory in directory.glob("results/*/run")
        for record in JobStore(run_directory).load_records()
    )


def get_cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of `process` and of its finished children, the scheduler's commands."""
    times = process.cpu_times()
    return float(times.user + times.system + times.children_user + times.children_system)


def measure_polling(directory: Path, scheduler: str, seconds: float) -> str:
    initialize_experiment(directory, None)
    site_yaml = f"scheduler: {scheduler}\noptions: {_HOLD_OPTIONS[scheduler]}\n"
    (directory / scheduler / "site.yaml").write_text(site_yaml)
    counter_path = install_query_counter(directory, _QUERY_COMMANDS[scheduler])
    command = [sys.executable, "-m", "snakemake", "--profile", scheduler]
    command += ["--config", f"jobs={_JOB_COUNT}"]
    environment = os.environ | {"PATH": f"{directory}:{os.environ['PATH']}"}
    log_path = directory / "output.txt"
    with open(log_path, "w") as log_file:
        controller = psutil.Popen(
            command,
            cwd=directory,
            env=environment,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        while count_submitted_jobs(directory) < _JOB_COUNT:
            if controller.poll() is not None:
                sys.exit(log_path.read_text())
            time.sleep(0.2)
        start_cpu_seconds = get_cpu_seconds(controller)
        start_query_count = counter_path.stat().st_size
        time.sleep(seconds)
        cpu_fraction = (get_cpu_seconds(controller) - start_cpu_seconds) / seconds
        query_count = counter_path.stat().st_size - start_query_count
    finally:
        if controller.poll() is None:
            controller.send_signal(signal.SIGINT)
            controller.wait()
    return f"{scheduler}: {cpu_fraction:.1%} of a core, and {query_count} queries in {seconds:g} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", choices=_QUERY_COMMANDS)
    parser.add_argument("--seconds", type=float, default=20, help="after the last submission")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as directory_name:
        directory = Path(directory_name).absolute()
        print(measure_polling(directory, arguments.scheduler, arguments.seconds))


if __name__ == "__main__":
    main()
