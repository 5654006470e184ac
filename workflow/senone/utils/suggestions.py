"""Suggest a correction for a mistyped name."""

import difflib
from collections.abc import Iterable


def suggest_choice(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that names the closest of `choices`, or all of them."""
    choices = list(choices)
    if matches := difflib.get_close_matches(str(word).lower(), choices, 1):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from: {', '.join(choices)}."
