"""Parse the output of Grid Engine's commands. sge_types(5) defines the value formats."""

import re
from xml.etree import ElementTree

from senone.cluster.commands import SchedulerBusyError, run_command

_MEMORY = re.compile(r"([\d.]+)([kKmMgGtT]?)B?")


def query_xml(*command: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(run_command(*command))
    except ElementTree.ParseError:
        raise SchedulerBusyError(f"{command[0]} did not answer in XML") from None


def query_fields(*command: str) -> dict[str, str]:
    """Return a command's `name value` lines. Of repeated names, the last counts."""
    lines = run_command(*command).replace("\\\n", "").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(" ") for line in lines)}


def parse_megabytes(text: str) -> float | None:
    """Convert a memory specifier to units of 2**20 bytes. `INFINITY` and `-` give None."""
    if not (match := _MEMORY.fullmatch(text)):
        return None
    base = 1000 if match[2].islower() else 1024
    exponent = " kmgt".index(match[2].lower() or " ")
    return float(float(match[1]) * base**exponent / 2**20)


def parse_seconds(text: str) -> float | None:
    """Convert `3600`, `1:00:00` or `1::` to seconds. `INFINITY` gives None."""
    if not re.fullmatch(r"[\d.:]+s?", text):
        return None
    seconds = 0.0
    for part in text.removesuffix("s").split(":"):
        seconds = 60 * seconds + float(part or 0)
    return seconds
