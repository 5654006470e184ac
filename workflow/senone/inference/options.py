"""The types of the arguments that all inference calls share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from senone.formats import PathLike
from senone.utils.types import Array

# Paths of files, directories or corpora; or arrays of samples, optionally by utterance id.
Audio = PathLike | Iterable[PathLike] | Array | Iterable[Array] | Mapping[str, Array]
# The transcript of the only utterance, one for each array, or transcripts by utterance id.
Transcripts = str | Sequence[str] | Mapping[str, str]


class InferenceOptions(TypedDict, total=False):
    layout: str | None  # The corpus's `format`. By default it is detected from the files.
    one_speaker: bool  # Pool all audio for CMVN and fMLLR.
    jobs: int | None  # The number of threads. The default is one for each available core.
    progress: bool  # Show progress bars on stderr.
