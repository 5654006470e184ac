"""Start a local run's scripts from processes that have done their imports already.

Importing and initializing Numba and PyTorch takes longer than most jobs on a small corpus. So
each job is forked from a server process, which does that once and runs no script itself.
"""

import atexit
import gc
import os
import re
import runpy
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing import get_context
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

_IMPORTED_MODULE = re.compile(r"from ((?:senone|snakemake)\.[\w.]+) import")
# A library that has started threads cannot be forked. A training starts its own after the fork.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


class ForkServerPool:
    """A thread-safe pool with one server for each job that has run concurrently."""

    def __init__(self) -> None:
        self._idle_servers: list[tuple[subprocess.Popen[bytes], Connection]] = []
        atexit.register(self._stop_servers)

    def run(self, script_path: str, temporary_directory: str | None) -> None:
        """Run a script with that TMPDIR. A failure raises `CalledProcessError`."""
        try:
            server, connection = self._idle_servers.pop()
        except IndexError:
            server, connection = _start_server()
        try:
            connection.send((script_path, temporary_directory))
            exit_status = connection.recv()
            self._idle_servers.append((server, connection))
        except (EOFError, OSError):
            exit_status = server.wait() or 1
        if exit_status:
            raise subprocess.CalledProcessError(exit_status, script_path)

    def _stop_servers(self) -> None:
        for server, connection in self._idle_servers:
            connection.close()
            server.wait()  # So that `time snakemake` includes the jobs.


def _start_server() -> tuple[subprocess.Popen[bytes], Connection]:
    client_connection, server_connection = Pipe()
    with server_connection:
        descriptor = server_connection.fileno()
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(descriptor)],
            env=os.environ | _SINGLE_THREAD_ENVIRONMENT,
            pass_fds=[descriptor],
        )
    return server, client_connection


def _serve_requests(connection: Connection) -> None:
    def run_script(script_path: str, temporary_directory: str | None) -> None:
        connection.close()
        signal.signal(signal.SIGINT, sigint_handler)
        if temporary_directory:
            os.environ["TMPDIR"] = temporary_directory
        runpy.run_path(script_path, run_name="__main__")

    gc.disable()
    sigint_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the jobs.
    with suppress(EOFError, ConnectionError):  # The run has ended.
        while True:
            script_path, temporary_directory = connection.recv()
            _preload_imports(Path(script_path))
            job = get_context("fork").Process(
                target=run_script, args=(script_path, temporary_directory)
            )
            job.start()
            job.join()
            connection.send(job.exitcode)


def _preload_imports(script_path: Path) -> None:
    for module_name in _IMPORTED_MODULE.findall(script_path.read_text("utf-8")):
        import_module(module_name)
    if jit := sys.modules.get("senone.utils.jit"):
        jit.warm_up_compiler()


if __name__ == "__main__":
    _serve_requests(Connection(int(sys.argv[1])))
    os._exit(0)  # Skips the libraries' slow finalization.
