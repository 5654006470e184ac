"""Checkpoints, from which an interrupted training resumes."""

import json
import logging
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from senone.formats.arrays import ArrayDict, load_arrays, make_corrupt_file_error, save_arrays
from senone.formats.files import PathLike
from senone.utils.errors import InputError

log = logging.getLogger(__name__)

TrainingState = tuple[dict[str, Any], ArrayDict]


def get_previous_checkpoint_path(path: PathLike) -> Path:
    return Path(path).with_name(f".{Path(path).name}.previous")


class Checkpoint:
    """A training's latest checkpoint file, and the previous one in case that is corrupt.

    `key` is a hash of the training's settings and inputs. A file with another key is ignored.
    """

    def __init__(self, path: PathLike, key: str, interval_seconds: float) -> None:
        self.path = Path(path)
        self.key = key
        self.interval_seconds = interval_seconds
        self._previous_path = get_previous_checkpoint_path(path)
        self._is_latest_valid = False
        self._last_save_time = time.monotonic()

    def load(self) -> TrainingState | None:
        """Return the newest intact header and arrays that have this key, or None.

        A corrupt checkpoint without a usable predecessor raises `InputError`.
        """
        try:
            state = self._load_file(self.path)
        except InputError:
            state = self._load_file(self._previous_path)
            if state is None:
                raise
            log.warning("Warning: %s is corrupt, so the previous checkpoint is used.", self.path)
            return state
        self._is_latest_valid = state is not None
        return state

    def _load_file(self, path: Path) -> TrainingState | None:
        if not path.exists():
            return None
        header, arrays = load_arrays(path, "checkpoint")
        checksum = header.pop("crc32", None)  # Release 0.4.0 stored none.
        if "key" not in header or checksum not in (None, _compute_checksum(header, arrays)):
            raise make_corrupt_file_error(path)
        if header.pop("key") != self.key:
            log.info("Ignoring the checkpoint %s, which has other settings or inputs", path)
            return None
        log.info("Continuing from %s", path)
        return header, arrays

    def is_due(self) -> bool:
        """Return whether `interval_seconds` have passed since construction or the last save."""
        return time.monotonic() - self._last_save_time >= self.interval_seconds

    def save(self, header: Mapping[str, Any], arrays: ArrayDict) -> None:
        header = json.loads(json.dumps({**header, "key": self.key}))  # As `load` will see it.
        header = {**header, "crc32": _compute_checksum(header, arrays)}
        if self._is_latest_valid:
            self._previous_path.unlink(missing_ok=True)
            # A link, unlike a rename, leaves `path` in place at every moment.
            with suppress(OSError):  # The file system has no hard links.
                self._previous_path.hardlink_to(self.path)
        save_arrays(self.path, "checkpoint", header, arrays)
        self._is_latest_valid = True
        self._last_save_time = time.monotonic()


def _compute_checksum(header: Mapping[str, Any], arrays: ArrayDict) -> int:
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum
