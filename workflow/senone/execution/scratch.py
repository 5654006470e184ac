"""Copy a training's archives to the node's local disk."""

import logging
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from senone.formats import PathLike
from senone.utils.errors import InputError
from senone.utils.hashing import hash_json

log = logging.getLogger("senone")


@contextmanager
def copy_to_scratch(
    paths: Sequence[str], scratch: bool | str, output_path: PathLike
) -> Iterator[dict[str, str]]:
    """Yield the path at which to read each file: its own, or that of a temporary copy.

    `scratch` is a directory, True for $TMPDIR, or False for no copies. Copies that a killed
    job with the same `output_path` left there are deleted first.
    """
    if not scratch:
        yield {path: path for path in paths}
        return
    parent_name = tempfile.gettempdir() if scratch is True else os.path.expandvars(scratch)
    parent = Path(parent_name).expanduser()
    if not parent.is_dir():
        raise InputError(
            f"scratch: {parent} is not a directory on {os.uname().nodename}. Name a directory "
            "that exists on every node, or write `scratch: true` for $TMPDIR."
        )
    prefix = f"senone-{hash_json(os.path.realpath(output_path))}-"
    for stale_directory in parent.glob(f"{prefix}*"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as directory, _unwind_on_sigterm():
        log.info("Copying the archives to %s", directory)
        copy_paths = {}
        for index, path in enumerate(paths):
            copy_paths[path] = shutil.copyfile(path, os.path.join(directory, str(index)))
        yield copy_paths


@contextmanager
def _unwind_on_sigterm() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM, and then ignore the signal while the caller cleans up.

    Other code keeps the default action, because a Python handler cannot run until a long call
    into OpenFst or a kernel returns.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
