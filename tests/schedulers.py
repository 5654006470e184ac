"""The real one-machine schedulers that ../shared/cluster starts."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from workspace import SHARED

DAEMONS = {"sge": "/usr/lib/gridengine/sge_qmaster", "slurm": "/usr/sbin/slurmctld"}
# Replacements in the script that starts Slurm, for what scontrol cannot change.
SLURM_VARIANTS = {
    "typed-gpus": {"Gres=gpu:2": "Gres=gpu:a100-80gb:2", "Name=gpu ": "Name=gpu Type=a100-80gb "},
}
on_both = pytest.mark.parametrize("cluster", DAEMONS, indirect=True)
on_sge = pytest.mark.parametrize("cluster", ["sge"], indirect=True)
on_slurm = pytest.mark.parametrize("cluster", ["slurm"], indirect=True)


class Cluster:
    def __init__(self, name, environment):
        self.name = name
        self.environment = environment

    def __call__(self, *command):
        return subprocess.check_output(command, env=self.environment, text=True)

    def attach_workspace(self, workspace, **site):
        """Write `site` to the workspace's site.yaml, and return Snakemake's arguments."""
        workspace.environment = dict(self.environment)
        if site:
            workspace.update_config(site, f"{self.name}/site.yaml")
        return "--profile", self.name, "--seconds-between-status-checks", "1"

    def list_job_ids(self):
        listing = self("qstat") if self.name == "sge" else self("squeue", "-h")
        return re.findall(r"^ *(\d+) ", listing, re.M)

    def edit_configuration(self, directory, sed_script, *qconf_arguments):
        """Apply `sed_script` to a Grid Engine object that qconf would open in an editor."""
        editor = directory / "editor"
        editor.write_text(f"#!/bin/sh\nsleep 1; sed -i -E '{sed_script}' \"$1\"\n")
        editor.chmod(0o755)
        self("env", f"EDITOR={editor}", "qconf", *qconf_arguments)


@contextmanager
def start_cluster(specification):
    """Start `slurm` or `sge`, which variables such as `STOCK=1` or a variant's name may follow."""
    name, *variables = specification.split()
    script = SHARED / f"cluster/with-{name}"
    if not (script.exists() and os.path.exists(DAEMONS[name]) and os.geteuid() == 0):
        pytest.skip(f"needs root, Debian's packages of {name}, and {script.name}")
    hold = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"
    script_text = script.read_text()
    if variables and variables[0] in SLURM_VARIANTS:
        for old, new in SLURM_VARIANTS[variables.pop(0)].items():
            assert old in script_text
            script_text = script_text.replace(old, new)
    command = ["env", *variables, "bash", "-c", script_text, name, sys.executable, "-c", hold]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as holder:
        try:
            yield Cluster(name, json.loads(holder.stdout.readline()))
        finally:
            holder.communicate("\n")


def find_submissions(output, label=r"\S+"):
    """Return the job id and the request of each submission of `label` in Snakemake's output."""
    return re.findall(rf"^Submitted {label} as [\w ]+ job (\d+) \((.*)\)\.$", output, re.M)
