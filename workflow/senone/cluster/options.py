"""The user's further options for qsub and sbatch. No shell ever reads them."""

import re

# A quote groups text only from the start of a word or value to the end of a word.
_QUOTED = r"""(?<![^\s=])(?:"[^"]*"|'[^']*')(?![^\s,])"""
_WORD = re.compile(rf"(?:{_QUOTED}|\\\s|\S)+")
_QUOTED_OR_ESCAPED = re.compile(rf"({_QUOTED})|\\(\s)")


def split_options(text: str) -> list[str]:
    """Split `text` into arguments. `$HOME` and the apostrophe in `o'neil` stay as they are."""

    def remove_quotes(match: re.Match[str]) -> str:
        return match[2] or match[1][1:-1]

    return [_QUOTED_OR_ESCAPED.sub(remove_quotes, word) for word in _WORD.findall(text)]


def extract_option(arguments: list[str], *flags: str) -> tuple[list[str], list[str]]:
    """Return the values of the option with these `flags`, and all other arguments.

    It takes `-f VALUE`, `--flag VALUE` and `--flag=VALUE`.
    """
    values = []
    remaining = []
    iterator = iter(arguments)
    for argument in iterator:
        flag, equals_sign, value = argument.partition("=")
        if flag in flags:
            values.append(value if equals_sign else next(iterator, ""))
        else:
            remaining.append(argument)
    return values, remaining
