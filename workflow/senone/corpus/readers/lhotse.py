"""Lhotse manifests: cuts, or supervisions with a recordings file in the same directory."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from senone.corpus.readers.wav_scp import Recording, parse_wav_scp_command
from senone.corpus.utterance import CorpusEntry, Utterance
from senone.formats.files import read_json_records
from senone.formats.frame_source import make_path_resolver
from senone.utils.errors import InputError

JsonRecord = dict[str, Any]  # From `read_json_records`, which returns numbers as strings.

_SUPPORTED_TRANSFORMS = ("Resample", "Volume", "Speed")  # Only the speed is applied.
_MAX_SPEED_FACTOR = 100


def is_lhotse_record(record: JsonRecord) -> bool:
    return "supervisions" in record or "tracks" in record or "recording_id" in record


def read_lhotse(path: Path, records: Iterable[tuple[str, JsonRecord]]) -> Iterator[CorpusEntry]:
    """Yield an entry for each supervision in `records`, which come from the manifest `path`."""
    # Relative paths start where the manifest was created, usually one or two directories above.
    resolve_path = make_path_resolver([path.parent, Path.cwd(), *path.absolute().parents[1:3]])
    recordings: dict[str, JsonRecord] = {}
    for source_location, record in records:
        try:
            if "recording_id" in record:
                recordings = recordings or _read_recordings_manifest(path)
                recording = recordings[record["recording_id"]]
                cut_start = 0.0
                supervisions = [record]
            else:
                recording = record["recording"]
                cut_start = float(record["start"])
                supervisions = record["supervisions"]
            for supervision in supervisions:
                utterance = _parse_supervision(
                    source_location, supervision, recording, cut_start, resolve_path
                )
                yield CorpusEntry(source_location, utterance)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{source_location}: expected a cut of one recording, or a supervision whose "
                f"recording is listed ({error!r}). Save the cuts before they are mixed or padded."
            ) from None


def _read_recordings_manifest(supervisions_path: Path) -> dict[str, JsonRecord]:
    path = supervisions_path.with_name(supervisions_path.name.replace("supervisions", "recordings"))
    if path == supervisions_path or not path.exists():
        raise InputError(
            f"{supervisions_path}: supervisions need a recordings manifest in the same directory, "
            "with `recordings` instead of `supervisions` in its name. Add it, or use the cuts."
        )
    return {record["id"]: record for _, record in read_json_records(path)}


def _parse_supervision(
    source_location: str,
    supervision: JsonRecord,
    recording: JsonRecord,
    cut_start: float,
    resolve_path: Callable[[str], str],
) -> Utterance:
    audio = _select_audio(source_location, recording, supervision.get("channel", "0"))
    start = cut_start + float(supervision["start"])
    end = start + float(supervision["duration"])
    return Utterance(
        id=_require_string(supervision["id"]),
        speaker=_require_string(supervision.get("speaker") or ""),
        set="train",
        audio=resolve_path(audio.path),
        channel=audio.channel,
        start=max(round(start, 8), 0),
        end=round(end, 8),
        text=_require_string(supervision.get("text") or ""),
        recording=_require_string(recording["id"]),
        speed=audio.speed,
    )


def _require_string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, got {type(value).__name__}")
    return value


def _select_audio(
    source_location: str, recording: JsonRecord, channels: str | list[str]
) -> Recording:
    """Return the source that has the first of `channels`. If it has them all, they are mixed."""
    channel_ids = channels if isinstance(channels, list) else [channels]
    if not channel_ids:
        raise ValueError("expected at least one channel")
    for source in recording["sources"]:
        if channel_ids[0] in source["channels"]:
            break
    else:
        raise ValueError(f"no source has the channel {channel_ids[0]}")
    audio = None
    if source["type"] == "file":
        audio = Recording(source["source"])
    elif source["type"] == "command":
        audio = parse_wav_scp_command(source["source"] + " |")
    transforms = recording.get("transforms") or []
    if not audio or any(transform["name"] not in _SUPPORTED_TRANSFORMS for transform in transforms):
        raise InputError(
            f"{source_location}: the recording {recording['id']!r} is a URL or an unknown command, "
            "or has unsupported transforms. Write it to a file first, with Lhotse's `save_audios`."
        )
    speed = audio.speed
    for transform in transforms:
        if transform["name"] == "Speed":
            speed *= float(transform["kwargs"]["factor"])
    if not 0 < speed < _MAX_SPEED_FACTOR:
        raise ValueError(f"expected a speed factor between 0 and {_MAX_SPEED_FACTOR}, got {speed}")
    if len(channel_ids) > 1 and set(channel_ids) <= set(source["channels"]):
        return Recording(audio.path, None, speed)
    channel_index = source["channels"].index(channel_ids[0])
    return Recording(audio.path, channel_index or audio.channel, speed)
