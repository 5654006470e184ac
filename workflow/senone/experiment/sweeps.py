"""Expand the `systems` section, in which a `sweep` stands for one system per combination."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from senone.config.base import merge_settings
from senone.experiment.validation import format_value
from senone.utils.errors import InputError

MAX_SYSTEM_COUNT = 1000
MAX_NAME_LENGTH = 120
NAME_PATTERN = r"\w[\w.+-]*"


class SystemEntry(NamedTuple):
    written_name: str
    name: str  # With the swept keys and values appended.
    settings: dict[str, Any]  # Not yet validated.


def expand_sweeps(section: object) -> Iterator[SystemEntry]:
    """Check the structure of the `systems` section, and yield each system."""
    entries = _require_section(section, "systems")
    system_count = 0
    for written_name, entry in entries.items():
        location = f"systems.{written_name}"
        check_directory_name(written_name, location)
        settings = _require_section(entry, location, may_be_empty=True)
        sweep = _validate_sweep(settings.pop("sweep"), location) if "sweep" in settings else {}
        system_count += math.prod(map(len, sweep.values()))
        if system_count > MAX_SYSTEM_COUNT:
            raise InputError(
                f"{location}: this brings the experiment to {system_count} systems, but the limit "
                f"is {MAX_SYSTEM_COUNT}. Sweep fewer values, or split the experiment."
            )
        for values in product(*sweep.values()):
            variant = _create_variant(written_name, settings, dict(zip(sweep, values, strict=True)))
            check_directory_name(variant.name, f"{location}.sweep")
            yield variant


def check_directory_name(name: str, location: str) -> None:
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            f"{location}: {format_value(name)} cannot name a directory. Use at most "
            f"{MAX_NAME_LENGTH} letters, digits and characters of . _ + -"
        )


def _create_variant(
    written_name: str, settings: dict[str, Any], swept_values: Mapping[str, Any]
) -> SystemEntry:
    name = written_name
    for dotted_key, value in swept_values.items():
        label = "_".join(map(str, value)) if isinstance(value, list) else value
        name += f"-{dotted_key}-{label}"
        change = value
        for key in reversed(dotted_key.split(".")):
            change = {key: change}
        settings = merge_settings(settings, change)
    return SystemEntry(written_name, name, settings)


def _validate_sweep(section: object, system_location: str) -> dict[str, list[Any]]:
    location = f"{system_location}.sweep"
    sweep = _require_section(section, location)
    if "kind" in sweep:
        raise InputError(f"{location}.kind: the kind cannot be swept. Write one system per kind.")
    for key, values in sweep.items():
        if not isinstance(values, list) or not values or len(set(map(repr, values))) < len(values):
            raise InputError(
                f"{location}.{key}: expected a list of distinct values, got {format_value(values)}."
            )
    return sweep


def _require_section(value: object, location: str, may_be_empty: bool = False) -> dict[str, Any]:
    if not isinstance(value, dict) or not (value or may_be_empty):
        raise InputError(
            f"{location}: expected a section of `key: value` pairs, got {format_value(value)}."
        )
    return {str(key): item for key, item in value.items()}
