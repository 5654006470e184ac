"""The result of inference on one utterance."""

from dataclasses import dataclass, field
from pathlib import Path

from senone.alignment.intervals import Interval
from senone.corpus import Utterance
from senone.utils.types import Float32Array


@dataclass
class Result:
    """Each call fills the fields that it computes. If there is an `error`, it fills no other."""

    id: str
    audio: Path | None  # None for an array.
    utterance: Utterance = field(repr=False)
    error: str = ""
    text: str = ""
    words: list[Interval] = field(default_factory=list)  # In seconds of the recording.
    phones: list[Interval] = field(default_factory=list)
    flags: list[Interval] = field(default_factory=list)
    embedding: Float32Array | None = None
    posteriors: Float32Array | None = None  # [output frames, pdfs or classes]
