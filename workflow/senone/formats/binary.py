"""Read binary files with bounds checks, and with retries after transient I/O errors."""

import io
import logging
import os
import subprocess
import time
from collections.abc import Callable
from typing import IO, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from senone.formats.files import PathLike
from senone.utils.errors import InputError
from senone.utils.types import Array

log = logging.getLogger(__name__)
Result = TypeVar("Result")

MAX_READ_ATTEMPTS = 5
RETRY_DELAY_SECONDS = 1.0
_PERMANENT_ERRORS = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
_MAX_STDERR_CHARACTERS = 300


class ShellCommand(str):
    """A trusted shell command that is used in place of a path. Its stdout is the file content."""

    def capture_output(self) -> bytes:
        """Run the command and return its stdout. A nonzero exit status raises `InputError`."""
        process = subprocess.run(self, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
        if process.returncode:
            stderr = process.stderr.decode(errors="replace").strip()[-_MAX_STDERR_CHARACTERS:]
            raise InputError(f"`{self}` failed with status {process.returncode}: {stderr}")
        return process.stdout


class BinaryFile:
    """A seekable reader of a file, of a `ShellCommand`'s output, or of `data` in memory.

    A failed read is retried. A missing file is retried only if it is `known_to_exist`, or was
    opened before, because files on a network file system can disappear temporarily.

    Callers seek by assigning to `position`. They set `key` to the utterance that they are
    reading, and error messages then include it.
    """

    def __init__(
        self, path: PathLike, data: bytes | None = None, *, known_to_exist: bool = False
    ) -> None:
        self.path = path
        self.position = 0
        self.key = ""
        self._known_to_exist = known_to_exist
        if isinstance(path, ShellCommand):
            data = path.capture_output()
        self._file: IO[bytes] | None = None if data is None else io.BytesIO(data)
        self.size = self._run_with_retries(lambda file: file.seek(0, os.SEEK_END))
        self._known_to_exist = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def make_error(self, message: str) -> InputError:
        """Return an error whose `message` is preceded by the path and the current key."""
        if self.key:
            return InputError(f"{self.path}: {self.key!r}: {message}")
        return InputError(f"{self.path}: {message}")

    def require_bytes(self, byte_count: int) -> None:
        """Check that `byte_count` bytes remain, before any memory is allocated for them."""
        if not 0 <= byte_count <= self.size - self.position:
            raise self.make_error(
                f"the file is truncated or corrupt: expected {byte_count} bytes at offset "
                f"{self.position}, but its size is {self.size} bytes. Copy or regenerate it."
            )

    def peek_bytes(self, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes without advancing `position`."""
        return self._run_with_retries(lambda file: file.read(byte_count))

    def read_bytes(self, byte_count: int) -> bytes:
        """Return exactly `byte_count` bytes, or raise `InputError`."""
        self.require_bytes(byte_count)
        data = self.peek_bytes(byte_count)
        if len(data) < byte_count:  # The file was truncated after it was opened.
            self.size = self.position + len(data)
            self.require_bytes(byte_count)
        self.position += byte_count
        return data

    def read_array(self, dtype: DTypeLike, element_count: int) -> Array:
        """Return `element_count` values as a read-only one-dimensional array."""
        return np.frombuffer(self.read_bytes(element_count * np.dtype(dtype).itemsize), dtype)

    def read_line(self) -> bytes:
        """Return the rest of the current line, including its newline."""
        data = self._run_with_retries(lambda file: file.readline())
        self.position += len(data)
        return data

    def _run_with_retries(self, operation: Callable[[IO[bytes]], Result]) -> Result:
        """Call `operation` on the file at `position`, reopening the file after each I/O error."""
        attempt_count = 0
        while True:
            attempt_count += 1
            try:
                if self._file is None:
                    self._file = open(self.path, "rb")  # noqa: SIM115
                self._file.seek(self.position)
                return operation(self._file)
            except OSError as error:
                self._file = None  # A stale NFS handle does not recover.
                reason = error.strerror or error
                is_permanent = isinstance(error, _PERMANENT_ERRORS) and not self._known_to_exist
                if is_permanent or attempt_count == MAX_READ_ATTEMPTS:
                    raise self.make_error(
                        f"cannot be read ({reason}). Check the path and its file system."
                    ) from None
                log.warning("%s: %s. Retrying.", self.path, reason)
            time.sleep(RETRY_DELAY_SECONDS)
