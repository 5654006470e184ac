"""Quote the command line of a submitted job for the shell."""

import shlex
from typing import Any

from snakemake_interface_executor_plugins import utils

_format_cli_value = utils.format_cli_value


def _quote_cli_value(value: Any, quote: bool = False, base64_encode: bool = False) -> str:
    if isinstance(value, str) and quote and not base64_encode and not utils.is_quoted(value):
        return shlex.quote(value)
    return str(_format_cli_value(value, quote, base64_encode))


def install_shell_quoting() -> None:
    """Snakemake quotes with `repr`, under which `$HOME` expands in text with an apostrophe."""
    utils.format_cli_value = _quote_cli_value
