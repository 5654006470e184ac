"""Run Kaldi's or senone's processes, and sum their resource usage. Measuring needs GNU `time`."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from senone import SNAKEFILE
from senone.experiment.plan import Plan, read_plan
from senone.experiment.result_paths import ResultPaths

PROGRAM_DIRECTORY = Path(__file__).resolve().parent / "programs"
_EXPERIMENT_NAME = "bench"
# Some container images set these to make OpenBLAS use the kernels of an older processor.
_REMOVED_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_SINGLE_THREAD_VARIABLES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_MAX_REPEATED_CPU_SECONDS = 15
_TIME_FORMAT = "%U %S %e %M"  # User, system and wall seconds, and peak kilobytes.


class Usage(NamedTuple):
    cpu_seconds: float  # User and system.
    wall_seconds: float
    peak_memory_mb: float  # Of the largest process.
    disk_mb: float  # Of the files that were written and not removed.

    def combine_with(self, later: "Usage") -> "Usage":
        """Return the usage of this work followed by `later`."""
        return Usage(
            cpu_seconds=self.cpu_seconds + later.cpu_seconds,
            wall_seconds=self.wall_seconds + later.wall_seconds,
            peak_memory_mb=max(self.peak_memory_mb, later.peak_memory_mb),
            disk_mb=self.disk_mb + later.disk_mb,
        )


class Comparison(NamedTuple):
    """One row of a table in docs/performance.md."""

    stage: str
    goal: float  # The target speedup, or 0 if the stage has none.
    kaldi: Usage
    senone: Usage
    accuracy: str = ""

    @property
    def speedup(self) -> float:
        return self.kaldi.cpu_seconds / self.senone.cpu_seconds


class Shell:
    """Runs commands in `directory`, and appends their standard error to the file `log` there."""

    # The output of `time` during a measurement, which covers the commands of every instance.
    _usage_path: Path | None = None

    def __init__(self, directory: Path, binary_directory: Path | None = None) -> None:
        self.directory = directory
        self.binary_directory = binary_directory
        self.environment = dict(os.environ) | _SINGLE_THREAD_VARIABLES
        for name in _REMOVED_VARIABLES:
            self.environment.pop(name, None)
        if binary_directory:
            self.environment["PATH"] = f"{binary_directory}:{os.environ['PATH']}"
            self.environment["LC_ALL"] = "C"
        directory.mkdir(parents=True, exist_ok=True)

    def run(self, *commands: str) -> str:
        """Run `commands` in one bash process, and return their standard output."""
        arguments = ["bash", "-eo", "pipefail", "-c", "\n".join(commands)]
        if Shell._usage_path:
            arguments = ["time", "-a", "-f", _TIME_FORMAT, "-o", str(Shell._usage_path), *arguments]
        with open(self.directory / "log", "a") as log_file:
            return subprocess.check_output(
                arguments, cwd=self.directory, env=self.environment, stderr=log_file, text=True
            )

    def write_lines(self, filename: str, lines: Iterable[str]) -> None:
        (self.directory / filename).write_text("".join(f"{line}\n" for line in lines))

    def measure_once(self, function: Callable[..., object], *arguments: object) -> Usage:
        """Sum the usage of the commands that `function` runs. This process is not counted."""
        usage_path = self.directory / "usage"
        usage_path.write_text("")
        start_time_ns = usage_path.stat().st_mtime_ns
        time.sleep(0.01)  # Modification times have a coarse resolution.
        Shell._usage_path = usage_path
        try:
            function(*arguments)
        finally:
            Shell._usage_path = None
        records = (map(float, line.split()) for line in usage_path.read_text().splitlines())
        user_seconds, system_seconds, wall_seconds, peak_kilobytes = zip(*records, strict=True)
        return Usage(
            cpu_seconds=sum(user_seconds) + sum(system_seconds),
            wall_seconds=sum(wall_seconds),
            peak_memory_mb=max(peak_kilobytes) / 1e3,
            disk_mb=self._count_bytes_written_since(start_time_ns) / 1e6,
        )

    def measure_median(self, function: Callable[..., object], *arguments: object) -> Usage:
        """Return the median of three measurements by CPU time, or the first if that was long."""
        first_usage = self.measure_once(function, *arguments)
        if first_usage.cpu_seconds >= _MAX_REPEATED_CPU_SECONDS:
            return first_usage
        repeated_usages = [self.measure_once(function, *arguments) for _ in range(2)]
        return sorted([first_usage, *repeated_usages])[1]

    def measure_program(self, filename: str, *arguments: object) -> Usage:
        """Measure a Python file of programs/ in a new interpreter, including its imports."""
        command = [sys.executable, PROGRAM_DIRECTORY / filename, *arguments]
        return self.measure_median(self.run, shlex.join(map(str, command)))

    def _count_bytes_written_since(self, start_time_ns: int) -> int:
        byte_count = 0
        for path in self.directory.rglob("*"):
            if path.is_file() and path.name != "log":
                status = path.lstat()
                if status.st_mtime_ns > start_time_ns:
                    byte_count += status.st_size
        return byte_count


class Experiment(Shell):
    """A senone experiment in `directory`. Its `paths` are absolute, and targets are among them."""

    def __init__(self, directory: Path, settings: Mapping[str, Any]) -> None:
        super().__init__(directory.absolute())
        self.paths = ResultPaths(self.directory / "results" / _EXPERIMENT_NAME)
        self.write_config(settings)

    def write_config(self, settings: Mapping[str, Any]) -> None:
        self.settings = {"name": _EXPERIMENT_NAME, "jobs": 1, **settings}
        self.write_lines("config.yaml", [json.dumps(self.settings, default=str)])

    def read_plan(self) -> Plan:
        """Return the plan of the last run."""
        return read_plan(self.paths.plan)

    def build_targets(self, *targets: str, force: bool = False) -> None:
        """Run Snakemake on one core. Without `targets`, it builds the whole experiment."""
        command = [sys.executable, "-m", "snakemake", "-s", SNAKEFILE]
        command += ["--configfile", "config.yaml", "--cores", "1"]
        if force:
            command.append("--force")
        relative_targets = [os.path.relpath(target, self.directory) for target in targets]
        self.run(shlex.join([*command, "--", *relative_targets]))

    def measure_job(self, target: str) -> Usage:
        """Measure a run of Snakemake that rebuilds only `target`."""
        self.build_targets(target)
        return self.measure_median(lambda: self.build_targets(target, force=True))
