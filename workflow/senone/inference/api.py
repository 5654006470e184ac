"""The public functions for inference, which need nothing but a model directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
from threadpoolctl import threadpool_limits

from senone.config.decoding import AlignmentConfig
from senone.formats import PathLike
from senone.inference.model_directory import (
    ACOUSTIC_MODEL_FILENAME,
    SPEAKER_MODEL_FILENAME,
    find_model_directory,
    list_candidate_directories,
)
from senone.inference.options import Audio, InferenceOptions, Transcripts
from senone.inference.recognizer import Recognizer
from senone.inference.results import Result
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError

if TYPE_CHECKING:
    from senone.inference.speaker_embedder import SpeakerEmbedder


def load_model(
    path: PathLike,
    *,
    lexicon: PathLike | None = None,
    lm: PathLike | None = None,
    beams: float | Sequence[float] | None = None,
) -> "Recognizer | SpeakerEmbedder":
    """Load a model directory for any number of calls.

    `path` is that directory, the system directory above it, or a file in it. An `xvector` system
    gives a `SpeakerEmbedder`, and every other a `Recognizer`. `lexicon`, `lm` (an ARPA file) and
    the `beams` of forced alignment replace the recognizer's own.
    """
    if not _is_speaker_model(path):
        return _load_recognizer(path, lexicon, lm, beams)
    if lexicon or lm or beams:
        raise InputError(f"{path}: a speaker model takes no lexicon, lm or beams. Omit them.")
    return _load_speaker_embedder(path)


def transcribe(
    model: PathLike,
    audio: Audio,
    *,
    sample_rate: float | None = None,
    lexicon: PathLike | None = None,
    lm: PathLike | None = None,
    times: bool = False,
    **options: Unpack[InferenceOptions],
) -> list[Result]:
    """Load a recognizer, and call `Recognizer.transcribe`."""
    recognizer = _load_recognizer(model, lexicon, lm)
    return recognizer.transcribe(audio, sample_rate, times=times, **options)


def align(
    model: PathLike,
    corpus: Audio,
    *,
    sample_rate: float | None = None,
    text: Transcripts | None = None,
    lexicon: PathLike | None = None,
    **options: Unpack[InferenceOptions],
) -> list[Result]:
    """Load a recognizer, and call `Recognizer.align`."""
    return _load_recognizer(model, lexicon).align(corpus, sample_rate, text=text, **options)


def embed(
    model: PathLike,
    audio: Audio,
    *,
    sample_rate: float | None = None,
    **options: Unpack[InferenceOptions],
) -> list[Result]:
    """Load a speaker model, and call `SpeakerEmbedder.embed`."""
    return _load_speaker_embedder(model).embed(audio, sample_rate, **options)


def _is_speaker_model(path: PathLike) -> bool:
    """A recognizer that appends x-vectors has both files, and counts as a recognizer."""
    for directory in list_candidate_directories(path):
        if (directory / ACOUSTIC_MODEL_FILENAME).is_file():
            return False
        if (directory / SPEAKER_MODEL_FILENAME).is_file():
            return True
    return False


def _load_recognizer(
    path: PathLike,
    lexicon_path: PathLike | None = None,
    lm_path: PathLike | None = None,
    beams: float | Sequence[float] | None = None,
) -> Recognizer:
    # The paths are absolute because some files are read only on first use.
    directory = find_model_directory(path, ACOUSTIC_MODEL_FILENAME).absolute()
    if lm_path:
        lm_path = Path(lm_path).absolute()
        if not lm_path.is_file():
            raise InputError(f"lm: there is no file {lm_path}. Correct the path.")
    with threadpool_limits(1):  # Starting BLAS's threads would take longer than loading a GMM.
        return Recognizer(
            directory / ACOUSTIC_MODEL_FILENAME,
            lexicon=Lexicon.read(lexicon_path) if lexicon_path else None,
            lm_path=lm_path or None,
            alignment_config=None if beams is None else _create_alignment_config(beams),
        )


def _create_alignment_config(beams: float | Sequence[float]) -> AlignmentConfig:
    values = np.atleast_1d(beams)
    if values.dtype.kind not in "if" or values.size == 0 or not (values > 0).all():
        raise InputError(f"beams: expected one or more positive numbers, got {beams!r}.")
    return AlignmentConfig(beams=tuple(float(value) for value in values))


def _load_speaker_embedder(path: PathLike) -> "SpeakerEmbedder":
    directory = find_model_directory(path, SPEAKER_MODEL_FILENAME).absolute()
    from senone.inference.speaker_embedder import SpeakerEmbedder  # This imports torch.

    return SpeakerEmbedder(directory)
