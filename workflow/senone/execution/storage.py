"""Check the directories that a run writes to. A profile imports this, so it must stay light."""

import os
import sys
import tempfile
from pathlib import Path

from senone.utils.errors import InputError

_PROBE_BYTES = 1 << 20  # More than Snakemake's copies of the workflow's sources need.


def find_write_error(directory: Path, byte_count: int) -> OSError | None:
    """Write a temporary file in `directory`, or else in its nearest existing parent."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing) as file:
            file.write(bytes(byte_count))
    except OSError as error:
        return error
    return None


def check_writable(directory: Path) -> None:
    if error := find_write_error(directory, 1):
        raise InputError(
            f"cannot write to {directory.absolute()}: {error.strerror}. Run in a directory on a "
            "writable file system with free space, or name one with --directory."
        )


def redirect_unusable_cache() -> None:
    """Use `.snakemake/cache` if the user's cache directory is full or read-only.

    Only a profile can call this in time: Snakemake copies the Snakefile there before reading it.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    if error := find_write_error(cache, _PROBE_BYTES):
        os.environ["XDG_CACHE_HOME"] = os.path.abspath(".snakemake/cache")
        print(f"Caching in .snakemake/cache, as {cache} fails: {error.strerror}.", file=sys.stderr)
