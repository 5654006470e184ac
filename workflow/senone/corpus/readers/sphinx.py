"""`format: sphinx`: CMU Sphinx file lists and transcriptions in `etc/`, and audio in `wav/`."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from senone.config.corpus import CorpusConfig
from senone.corpus.utterance import SETS, CorpusEntry, Utterance
from senone.formats import read_lines
from senone.utils.errors import InputError

_AUDIO_EXTENSIONS = (".wav", ".flac", ".sph", ".WAV", ".FLAC", ".SPH", "")
_NON_WORD_TOKENS = {"<s>", "</s>", "<sil>"}


def read_sphinx(root: Path, config: CorpusConfig) -> Iterator[CorpusEntry]:
    etc_paths = {path.name.lower(): path for path in sorted((root / "etc").glob("*"))}
    file_lists = [
        (set_name, file_name)
        for set_name in SETS
        for file_name in etc_paths
        if file_name.endswith(f"{set_name}.fileids")
    ]
    if not file_lists:
        raise InputError(
            f"{root}: there is no etc/*_train.fileids. "
            "Set corpus.path to the directory that contains etc/ and wav/."
        )

    @cache
    def list_audio_names(subdirectory: PurePosixPath) -> set[str]:
        return {path.name for path in (root / "wav" / subdirectory).glob("*")}

    for set_name, list_name in file_lists:
        list_path = etc_paths[list_name]
        transcription_name = list_name.replace(".fileids", ".transcription")
        transcription_path = etc_paths.get(transcription_name, root / "etc" / transcription_name)
        transcripts = _read_transcription_file(transcription_path)
        for line_number, line in read_lines(list_path):
            if not line.strip():
                continue
            source_location = f"{list_path}:{line_number}"
            file_id = PurePosixPath(line.strip().replace("\\", "/"))
            utterance_id = file_id.stem if file_id.suffix in _AUDIO_EXTENSIONS else file_id.name
            text = transcripts.get(str(file_id).casefold())
            if text is None:
                text = transcripts.get(utterance_id.casefold())
            if text is None:
                raise InputError(
                    f"{source_location}: {transcription_name} has no line that ends in "
                    f"({utterance_id}). Add one."
                )
            extension = _find_extension(file_id.name, list_audio_names(file_id.parent))
            audio = f"wav/{file_id}{extension}"
            utterance = Utterance(utterance_id, file_id.parent.name, set_name, audio, text=text)
            yield CorpusEntry(source_location, utterance)


def _find_extension(stem: str, file_names: set[str]) -> str:
    for extension in _AUDIO_EXTENSIONS:
        if stem + extension in file_names:
            return extension
    return ".wav"  # The audit reports the missing file.


def _read_transcription_file(path: Path) -> dict[str, str]:
    """Parse lines of `<s> WORD WORD(2) </s> (file id)` into text by case-folded file id."""
    transcripts: dict[str, str] = {}
    for line_number, line in read_lines(path):
        if not line.strip():
            continue
        match = re.fullmatch(r"(.*)\(([^()]+)\)\s*", line)
        if not match:
            raise InputError(f"{path}:{line_number}: end the line with its file id in parentheses.")
        text, file_id = match.groups()
        key = file_id.strip().casefold()
        if key in transcripts:
            raise InputError(f"{path}:{line_number}: ({file_id}) is transcribed twice. Remove one.")
        words = (re.sub(r"\(\d+\)$", "", token) for token in text.split())
        transcripts[key] = " ".join(word for word in words if word.lower() not in _NON_WORD_TOKENS)
    return transcripts
