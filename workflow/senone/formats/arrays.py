"""Array files: named arrays and a JSON header, in the safetensors format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from senone.formats.files import PathLike, open_atomic
from senone.utils.errors import InputError
from senone.utils.types import Array

ArrayDict = dict[str, Array]
# The current version of each format. Formats that are not listed are at version 1.
FORMAT_VERSIONS = {"gmm": 2, "network": 2, "frame classifier": 2}


def add_key_prefix(prefix: str, arrays: Mapping[str, Array]) -> ArrayDict:
    """Return `arrays` with `prefix` and a dot before each key."""
    return {f"{prefix}.{key}": array for key, array in arrays.items()}


def strip_key_prefix(prefix: str, arrays: ArrayDict) -> ArrayDict:
    """Return the entries of `arrays` whose key starts with `prefix` and a dot, without those."""
    dotted_prefix = f"{prefix}."
    return {
        key.removeprefix(dotted_prefix): array
        for key, array in arrays.items()
        if key.startswith(dotted_prefix)
    }


def make_corrupt_file_error(path: PathLike) -> InputError:
    """Return the error for a file in one of senone's formats that cannot be parsed."""
    return InputError(
        f"{path}: the file is truncated or corrupt, or is not senone's. "
        "Restore it, or delete it so that the workflow regenerates it."
    )


def encode_arrays(format_name: str, header: Mapping[str, Any], arrays: ArrayDict) -> bytes:
    """Return the content of an array file. `format` and `version` are added to `header`."""
    version = FORMAT_VERSIONS.get(format_name, 1)
    header_json = json.dumps({"format": format_name, "version": version, **header}, sort_keys=True)
    header_array = np.frombuffer(header_json.encode(), np.uint8)
    contiguous_arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    return safetensors.numpy.save({"header": header_array, **contiguous_arrays})


def decode_arrays(
    data: bytes | None, expected_format: str | None, path: PathLike
) -> tuple[dict[str, Any], ArrayDict]:
    """Return the header, without `format` and `version`, and the arrays in `data`.

    If `data` is None, the file at `path` is read; otherwise `path` is only for error messages.
    If `expected_format` is None, any format is accepted.
    """
    try:
        arrays = safetensors.numpy.load_file(path) if data is None else safetensors.numpy.load(data)
        header = json.loads(arrays.pop("header").tobytes())
        format_name = header.pop("format")
        version = header.pop("version")
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise make_corrupt_file_error(path) from None
    if expected_format and format_name != expected_format:
        raise InputError(
            f"{path}: expected a {expected_format} file, but this is a {format_name} file."
        )
    supported_version = FORMAT_VERSIONS.get(format_name, 1)
    if version > supported_version:
        raise InputError(
            f"{path}: format version {version} needs a newer senone; this one reads up to "
            f"version {supported_version}. Upgrade senone."
        )
    return header, arrays


def save_arrays(
    path: PathLike, format_name: str, header: Mapping[str, Any], arrays: ArrayDict
) -> None:
    """Write an array file atomically. `header` must be serializable as JSON."""
    with open_atomic(path) as file:
        file.write(encode_arrays(format_name, header, arrays))


def load_arrays(path: PathLike, kind: str | None = None) -> tuple[dict[str, Any], ArrayDict]:
    """Return the header and the arrays of an array file.

    If `kind` is given, the file's `format` must equal it. The returned header has neither
    `format` nor `version`.
    """
    return decode_arrays(None, kind, path)


def read_header(path: PathLike) -> dict[str, Any]:
    """Return an array file's header, including `format` and `version`, without its arrays."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(json.loads(file.get_tensor("header").tobytes()))
    except (safetensors.SafetensorError, ValueError):
        raise make_corrupt_file_error(path) from None


def read_array_names(path: PathLike) -> list[str]:
    """Return the keys of an array file, including `header`, without reading its arrays."""
    with safetensors.safe_open(path, "numpy") as file:
        return list(file.keys())
