"""Change how Snakemake starts senone's scripts. Other workflows' scripts are unaffected."""

import sys
from typing import IO, Any

from snakemake.script import PythonScript

from senone.execution.fork_server import ForkServerPool

# Imports create no garbage. `open_job` enables the collector again.
_DISABLE_GC = "import gc; gc.disable()\n"
# Snakemake adds its own site-packages to a conda job's path, for its preamble alone.
_RESTRICT_PATH = "import senone; sys.path[:] = [p for p in sys.path if p.startswith(sys.prefix)]\n"


def install_script_runner(is_submitted_job: bool) -> None:
    """Fork local jobs from a fork server, and isolate conda's jobs from Snakemake's packages."""
    snakemake_write_script = PythonScript.write_script
    snakemake_execute_script = PythonScript.execute_script
    fork_servers = ForkServerPool()

    def write_script(script: Any, preamble: str, file: IO[bytes]) -> None:
        if not _is_senone_script(script):
            snakemake_write_script(script, preamble, file)
            return
        if script.conda_env:
            preamble += _RESTRICT_PATH
        file.write((_DISABLE_GC + preamble + script.source).encode())

    def execute_script(script: Any, path: str, edit: bool = False) -> None:
        has_environment = script.conda_env or script.container_img or script.env_modules
        if has_environment or not _is_senone_script(script):
            snakemake_execute_script(script, path, edit)
        elif is_submitted_job:  # Snakemake would not quote the interpreter's path.
            script._execute_cmd("{python:q} {path:q}", python=sys.executable, path=path)
        else:
            fork_servers.run(path, script.resources.get("tmpdir"))

    PythonScript.write_script = write_script
    PythonScript.execute_script = execute_script


def _is_senone_script(script: Any) -> bool:
    return "from senone.execution.job_context import" in script.source
