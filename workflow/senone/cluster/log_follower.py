"""Follow a cluster training's events, for the terminal."""

from pathlib import Path

from senone.utils.job_logs import get_event_path, read_events


class LogFollower:
    def __init__(self, log_path: Path) -> None:
        self._log_path = log_path
        self._byte_count = 0
        self._event_count = 0

    def read_new_messages(self) -> list[str]:
        """Return the progress messages and warnings that were added since the last call."""
        try:
            byte_count = get_event_path(self._log_path).stat().st_size
        except FileNotFoundError:
            return []
        if byte_count == self._byte_count:
            return []
        events = read_events(self._log_path)
        new_events = events[self._event_count :]
        self._byte_count = byte_count
        self._event_count = len(events)
        return [
            event["message"] for event in new_events if event["type"] in ("progress", "warning")
        ]
