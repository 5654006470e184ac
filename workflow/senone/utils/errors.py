"""Errors in the user's input, which are displayed without a traceback."""

_MAX_REPORTED_ERRORS = 20


class InputError(Exception):
    """An error in the user's files or settings. The message gives its location and a remedy."""


class InputErrorCollector:
    """Accumulates error messages, so that one `InputError` reports all of them."""

    def __init__(self) -> None:
        self._messages: list[str] = []
        self._error_count = 0

    def add_error(self, message: str) -> None:
        """Count an error. Only the first `_MAX_REPORTED_ERRORS` messages are retained."""
        self._error_count += 1
        if self._error_count <= _MAX_REPORTED_ERRORS:
            self._messages.append(message)

    def raise_if_any(self) -> None:
        """Raise an `InputError` with one line per message, if any error was added."""
        if self._error_count == 0:
            return
        lines = list(self._messages)
        omitted_count = self._error_count - len(lines)
        if omitted_count > 0:
            lines.append(f"And {omitted_count} more.")
        raise InputError("\n".join(lines))
