"""Parse time limits in the notations of users, Slurm and Grid Engine."""

import re

from senone.utils.errors import InputError

# Both patterns have four groups: days, hours, minutes and seconds.
_CLOCK_PATTERN = re.compile(r"(?:(\d+)-)?(\d+):(\d\d?):(\d\d?)")
_DAYS_AND_HOURS_PATTERN = re.compile(r"(\d+)-(\d\d?)(?::(\d\d?))?()")
_NUMBER_AND_UNIT_PATTERN = re.compile(
    r"(\d+(?:\.\d+)?) *(m|mins?|minutes?|h|hours?|d|days?)?", re.IGNORECASE
)
_MINUTES_PER_UNIT = {"m": 1, "h": 60, "d": 24 * 60}


def parse_minutes(text: str, key: str) -> int:
    """Convert a duration such as `2880`, `48:00:00`, `2-00:00:00` or `48h` to whole minutes.

    `key` is the setting whose value is `text`, for the error message.
    """
    if match := _CLOCK_PATTERN.fullmatch(text) or _DAYS_AND_HOURS_PATTERN.fullmatch(text):
        days, hours, minutes, seconds = (int(group or 0) for group in match.groups())
        return (days * 24 + hours) * 60 + minutes + seconds // 60
    if match := _NUMBER_AND_UNIT_PATTERN.fullmatch(text):
        unit = (match[2] or "minutes").lower()
        return int(float(match[1]) * _MINUTES_PER_UNIT[unit[0]])
    # `48:00` is minutes and seconds to Slurm, but hours and minutes to most people.
    raise InputError(
        f"{key}: {text!r} is not an unambiguous duration. Write minutes (2880), "
        "hours:minutes:seconds (48:00:00), or a unit (48h, 2d)."
    )
