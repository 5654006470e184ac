"""A directory that looks like a clone, with half of the demo corpus, in which Snakemake runs."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from senone.config.base import merge_settings
from senone.config.corpus import CorpusConfig
from senone.corpus import read_corpus
from senone.formats import read_tsv, write_tsv

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
DEMO_CORPUS = CorpusConfig(format="tidigits", path=str(ROOT / "demo/corpus"))
CONFIG = {
    "name": "small",
    "corpus": {"format": "manifest", "path": "corpus/all.tsv"},
    "lexicon": "lexicon.txt",
    "jobs": 2,
    "device": "cpu",
    "systems": {
        "mono": {"kind": "mono", "gaussians": 200},
        "tri": {"kind": "tri", "align_with": "mono", "gaussians": 300},
        "dnn": {"kind": "frame", "align_with": "tri", "epochs": 3, "width": 64, "dropout": 0.1},
    },
}
NO_SYSTEMS = dict.fromkeys(CONFIG["systems"])
XVECTOR = {"kind": "xvector", "width": 24, "embedding": 16, "epochs": 2, "speeds": [1, 1.1]}
XVECTOR |= {"backend": {"cohort": 5}}


def wait_until(condition, timeout_seconds=180):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)
    return value


def _read_without_timings(path):
    """Return a file's bytes, with the throughput columns of a training.tsv set to zero."""
    if path.name != "training.tsv":
        return path.read_bytes()
    zero_timings = {"frames_per_second": 0, "percent_waiting": 0}
    return repr([row | zero_timings for row in read_tsv(path)]).encode()


def _restore_sigint():
    """Handle SIGINT as in a terminal. A background process inherits it as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Workspace:
    def __init__(self, directory):
        self.directory = directory
        self.results = directory / "results/small"
        self.environment = dict(os.environ)
        self.output = directory / "output.txt"

    @classmethod
    def create(cls, directory):
        (directory / "corpus").mkdir(parents=True)
        for name in "Snakefile", "sge", "slurm":
            shutil.copy(ROOT / name, directory, follow_symlinks=False)
        for name in "profiles", "envs", "config", "workflow":
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("senone"))
        (directory / "demo").symlink_to(ROOT / "demo")
        shutil.copy(ROOT / "demo/lexicon.txt", directory)
        manifest_rows = []
        for row in read_corpus(DEMO_CORPUS).utterances[::2]:
            shutil.copy(ROOT / "demo/corpus" / row.audio, directory / f"corpus/{row.id}.wav")
            manifest_rows.append([row.id, row.speaker, row.set, f"{row.id}.wav", row.text])
        columns = ["id", "speaker", "set", "audio", "text"]
        write_tsv(directory / "corpus/all.tsv", columns, manifest_rows)
        (directory / "config.yaml").write_text(yaml.safe_dump(CONFIG, sort_keys=False))
        return cls(directory)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.list_processes():
            with suppress(psutil.Error):
                process.kill()

    def list_processes(self, log_pattern=None):
        """Return the processes in this directory, or those with a matching log open."""
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() != str(self.directory):
                    continue
                if log_pattern is None or any(
                    re.search(rf"small/logs/{log_pattern}\.log$", file.path)
                    for file in process.open_files()
                ):
                    processes.append(process)
        return processes

    def update_config(self, changes, file="config.yaml"):
        """Merge `changes` into a YAML file. A system that is set to None is removed."""
        path = self.directory / file
        config = merge_settings(yaml.safe_load(path.read_text()), changes)
        if "systems" in config:
            config["systems"] = {
                name: system for name, system in config["systems"].items() if system
            }
        path.write_text(yaml.safe_dump(config, sort_keys=False))

    def rewrite_corpus(self, transform_rows):
        path = self.directory / "corpus/all.tsv"
        rows = transform_rows(list(read_tsv(path)))
        write_tsv(path, list(rows[0]), (row.values() for row in rows))

    def read_system_config(self, name):
        return yaml.safe_load((self.directory / "config.yaml").read_text())["systems"][name]

    def replace_text(self, file, old, new):
        text = (self.directory / file).read_text()
        assert old in text
        (self.directory / file).write_text(text.replace(old, new, 1))

    def insert_into_job(self, script_name, code):
        """Make a script run `code` at the start of its job, where errors are logged."""
        wrapper = (
            "import contextlib, senone.execution.job_context\n"
            "@contextlib.contextmanager\n"
            "def open_job(snakemake):\n"
            "    with senone.execution.job_context.open_job(snakemake):\n"
            f"{textwrap.indent(code, ' ' * 8)}\n"
            "        yield\n"
        )
        self.replace_text(f"workflow/scripts/{script_name}.py", "\nwith ", f"\n{wrapper}with ")

    def start_run(self, *arguments, config="config.yaml", output=None, prefix=()):
        command = [*prefix, sys.executable, "-m", "snakemake", *arguments]
        if config:
            command += ["--configfile", config]
        with open(output or self.output, "w") as file:
            return subprocess.Popen(
                command,
                cwd=self.directory,
                env=self.environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=_restore_sigint,
            )

    def run(self, *arguments, succeeds=True, **options):
        exit_status = self.start_run(*arguments, **options).wait(1200)
        output = options.get("output", self.output).read_text()
        assert (exit_status == 0) == succeeds, output[-6000:]
        return output

    def count_planned_jobs(self, *arguments, **options):
        """Count a dry run's jobs by rule, and by their system, set, features or archives."""
        output = self.run("-n", *arguments, **options)
        jobs = Counter()
        for rule, body in re.findall(r"^(?:local)?rule (\w+):\n((?:    .*\n)+)", output, re.M):
            owner = re.search(
                r"wildcards: (?:system=([^,\n]+)|(?:set|features|egs)=([a-z]+))", body
            )
            jobs[f"{rule}:{owner[1] or owner[2]}" if owner else rule] += 1
        return jobs

    def hash_results(self):
        """Return the SHA-256 of every result file that does not record times."""
        digests = {}
        for path in self.results.rglob("*"):
            relative_path = path.relative_to(self.results)
            if path.is_file() and relative_path.parts[0] not in ("logs", "run", "report.html"):
                digest = hashlib.sha256(_read_without_timings(path)).hexdigest()
                digests[str(relative_path)] = digest
        return digests

    def read_log(self, name):
        with suppress(FileNotFoundError):
            return (self.results / f"logs/{name}.log").read_text()
        return ""


def copy_workspace(workspace, directory):
    """Copy a workspace with its timestamps, to a path that has a space."""
    subprocess.run(["cp", "-a", workspace.directory, directory / "a copy"], check=True)
    return Workspace(directory / "a copy")
