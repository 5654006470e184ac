"""Read a profile's site.yaml."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from senone.cluster.options import extract_option, split_options
from senone.cluster.schedulers import SCHEDULERS
from senone.cluster.site import Site
from senone.formats.files import read_lines
from senone.utils.durations import parse_minutes
from senone.utils.errors import InputError
from senone.utils.suggestions import suggest_choice
from senone.utils.yaml_nodes import compose_yaml

_EMPTY_VALUES = ("", "~", "null", "none")
_KEYS_BY_SCHEDULER_TERM = {
    "partition": "queue",
    "gpu_partition": "gpu_queue",
    "project": "account",
    "time": "max_minutes",
    "gres": "gpu_resource",
    "pe": "parallel_environment",
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _parse_scheduler(text: str) -> str:
    if text.lower() not in SCHEDULERS:
        raise InputError(f"{text!r} is not known. {suggest_choice(text, SCHEDULERS)}")
    return text.lower()


def _parse_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _parse_queues(text: str) -> str:
    return ",".join(_parse_list(text))


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise InputError(f"found {text!r}. Write a whole number.")
    return int(text)


def _parse_seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"found {text!r}. Write a number of seconds.")
    return seconds


def _parse_time_limit(text: str) -> int:
    minutes = parse_minutes(text, "max_minutes")
    if minutes < 1:
        raise InputError(f"max_minutes: found {text!r}. Write at least 1 minute.")
    return minutes


def _parse_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise InputError(f"found {text!r}. Write true or false.")
    return _BOOLEANS[text.lower()]


# The keys of site.yaml, which are fields of `Site`.
PARSERS: dict[str, Callable[[str], Any]] = {
    "scheduler": _parse_scheduler,
    "queue": _parse_queues,
    "gpu_queue": _parse_queues,
    "account": str,
    "max_minutes": _parse_time_limit,
    "gpus": _parse_count,
    "gpu_resource": str,
    "gpu_per_slot": _parse_boolean,
    "gpu_devices": str,
    "parallel_environment": str,
    "memory_resources": _parse_list,
    "memory_per_slot": _parse_boolean,
    "options": split_options,
    "gpu_options": split_options,
    "lost_seconds": _parse_seconds,
}


def read_site(path: Path) -> Site:
    """Return the settings that the user wrote. Keys without a value are left to discovery."""
    root = compose_yaml("\n".join(line for _, line in read_lines(path)), path)
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}:1: expected `key: value` lines, such as `scheduler: slurm`.")
    settings: dict[str, Any] = {}
    line_numbers: dict[str, int] = {}
    for key_node, value_node in root.value:
        key = key_node.value
        line_number = key_node.start_mark.line + 1
        try:
            value = _convert_value(key, value_node)
        except InputError as error:
            message = str(error).removeprefix(f"{key}: ")
            raise InputError(f"{path}:{line_number}: {key}: {message}") from None
        if value is not None:
            settings[key] = value
            line_numbers[key] = line_number
    if "scheduler" not in settings:
        raise InputError(f"{path}: add the line `scheduler: sge` or `scheduler: slurm`.")
    site = Site(path=str(path), line_numbers=line_numbers, **settings)
    site = _normalize_options(site, "options", "queue")
    return _normalize_options(site, "gpu_options", "gpu_queue")


def _convert_value(key: str, node: yaml.Node) -> Any:
    """Convert a node's text to the type of the setting `key`. Return None if it is empty."""
    if key.lower() in _KEYS_BY_SCHEDULER_TERM:
        raise InputError(f"unknown key. Did you mean {_KEYS_BY_SCHEDULER_TERM[key.lower()]!r}?")
    if key not in PARSERS:
        raise InputError(f"unknown key. {suggest_choice(key, PARSERS)}")
    if isinstance(node, yaml.ScalarNode):
        text: str = node.value.strip()
    elif all(isinstance(item, yaml.ScalarNode) for item in node.value):
        text = " ".join(item.value for item in node.value)
        if key == "memory_resources":  # An empty list is a value.
            return _parse_list(text)
    else:
        raise InputError("expected one value or a list of them, got nested sections.")
    if text.lower() == "none" and key in ("gpus", "memory_resources"):
        return 0 if key == "gpus" else []
    if text.lower() in _EMPTY_VALUES:
        return None
    return PARSERS[key](text)


def _normalize_options(site: Site, options_key: str, queue_key: str) -> Site:
    """Refuse reserved options, and move a queue among them to `queue_key` for discovery."""
    scheduler = SCHEDULERS[site.scheduler]
    options = scheduler.normalize_options(getattr(site, options_key))
    for argument in options:
        flag = argument.partition("=")[0]
        if reason := scheduler.RESERVED_OPTIONS.get(flag):
            raise InputError(f"Remove {flag} from {site.locate_key(options_key)}: {reason}.")
    queues, options = extract_option(options, scheduler.QUEUE_OPTION)
    changes: dict[str, Any] = {options_key: options}
    if queues:
        written_queue = getattr(site, queue_key)
        if written_queue not in (None, ",".join(queues)):
            raise InputError(
                f"{site.locate_key(queue_key)} is {written_queue!r}, but "
                f"{site.locate_key(options_key)} names {queues[0]!r}. Remove one."
            )
        changes[queue_key] = ",".join(queues)
        changes["line_numbers"] = {queue_key: site.line_numbers[options_key]} | site.line_numbers
    return replace(site, **changes)
