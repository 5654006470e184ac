"""Find the site.yaml of the profiles that Snakemake was started with."""

import inspect
from pathlib import Path
from typing import Any

from senone.utils.errors import InputError

# With a site.yaml, `ClusterExecutor` does the work of these.
CLUSTER_EXECUTORS = ("cluster-generic", "slurm")
_LOCAL_EXECUTORS = (None, "local", "dryrun", "touch")


def find_site_file() -> Path | None:
    """Return the site.yaml of the last profile that has one, if the run is on a cluster.

    Snakemake passes neither its profiles nor its first working directory to a workflow. Its
    command line's own frames have both, however the user spelled the options.
    """
    command_line: dict[str, Any] = {}
    start_directory = Path()
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "args_to_api":
            command_line = dict(frame.f_locals)
        elif frame.f_globals.get("__name__") in ("snakemake.api", "snakemake.workflow"):
            handler = getattr(frame.f_locals.get("self"), "_workdir_handler", None)
            start_directory = getattr(handler, "olddir", None) or start_directory
    if not command_line or command_line["args"].executor in _LOCAL_EXECUTORS:
        return None
    arguments = command_line["args"]
    candidates = [
        start_directory / config_file.with_name("site.yaml")
        for config_file in command_line["parser"]._default_config_files
    ]
    site_file = next((path for path in reversed(candidates) if path.exists()), None)
    if site_file and arguments.executor not in CLUSTER_EXECUTORS:
        raise InputError(
            f"{site_file} does not apply to the executor {arguments.executor!r}. Remove that "
            "executor, or use a profile without a site.yaml."
        )
    if not site_file and "senone" in (arguments.cluster_generic_submit_cmd or "").split("/")[-1]:
        raise InputError("The profile has no site.yaml. Add one that says `scheduler: sge`.")
    return site_file
