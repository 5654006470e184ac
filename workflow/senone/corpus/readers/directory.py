"""`format: folder`: audio files with transcripts of the same name, in a directory per speaker."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from senone.config.corpus import CorpusConfig
from senone.corpus.readers.textgrid import read_textgrid_entries
from senone.corpus.utterance import (
    MISSING_TRANSCRIPT_ERROR,
    SET_ALIASES,
    CorpusEntry,
    Utterance,
    UtteranceError,
)
from senone.formats import read_lines
from senone.formats.files import AUDIO_EXTENSIONS, walk_directory
from senone.utils.errors import InputError

# senone puts this in the name of an output file that would otherwise overwrite a user's file.
GENERATED_FILE_MARKER = ".senone"
MISSING_AUDIO_MESSAGE = "No recording has the name of this transcript. Add one."

_TRANSCRIPT_EXTENSIONS = (".lab", ".txt", ".textgrid")  # In order of precedence.
_Components = tuple[str, ...]  # Of a directory's path below the corpus root.


def read_directory(root: Path, config: CorpusConfig) -> Iterator[CorpusEntry]:
    """Read the audio below `root`, or `root` itself if it is a file."""
    if not root.is_dir():
        yield from _read_single_recording(root)
        return
    file_names_by_directory = {
        components: file_names
        for components, file_names in walk_directory(root)
        if any(map(_is_audio_file, file_names))
    }
    # By set name, which is "" outside all sets: each directory's path below its set's directory.
    subpaths_by_set: dict[str, dict[_Components, _Components]] = {}
    for components in file_names_by_directory:
        set_name, subpath = _split_at_set_directory(components)
        subpaths_by_set.setdefault(set_name, {})[components] = subpath
    if "" in subpaths_by_set and len(subpaths_by_set) > 1 and config.detect_sets:
        stray_directory = root.joinpath(*next(iter(subpaths_by_set[""])))
        raise InputError(
            f"{stray_directory}: these recordings are outside the directories of the sets. Move "
            "them into train/, dev/ or test/, or set corpus.train and corpus.test."
        )
    # Parent directories that a whole set shares, such as wav/, do not name a speaker.
    speaker_depths = {
        set_name: _count_common_components([subpath[:-1] for subpath in subpaths.values()])
        for set_name, subpaths in subpaths_by_set.items()
    }
    for components, file_names in file_names_by_directory.items():
        set_name, subpath = _split_at_set_directory(components)
        speaker = subpath[speaker_depths[set_name]] if subpath else ""
        yield from _read_speaker_directory(
            root, components, file_names, speaker, set_name or "train"
        )


def _read_single_recording(path: Path) -> list[CorpusEntry]:
    utterance = Utterance("", "", "train", path.name)
    for extension in (".lab", ".txt", ".TextGrid"):
        transcript_path = path.with_suffix(extension)
        if transcript_path.exists():
            return _read_transcript_file(utterance, transcript_path)
    return [CorpusEntry(str(path), utterance, MISSING_TRANSCRIPT_ERROR)]


def _read_speaker_directory(
    root: Path, components: _Components, file_names: Sequence[str], speaker: str, set_name: str
) -> Iterator[CorpusEntry]:
    """Pair one directory's audio files and transcripts by name, ignoring case."""
    directory = root.joinpath(*components)
    names_by_folded_name = {name.casefold(): name for name in file_names}
    paired_names: set[str] = set()
    for audio_name in filter(_is_audio_file, file_names):
        utterance = Utterance("", speaker, set_name, "/".join([*components, audio_name]))
        stems = (os.path.splitext(audio_name)[0].casefold(), audio_name.casefold())
        transcript_names = [
            names_by_folded_name[stem + extension]
            for extension in _TRANSCRIPT_EXTENSIONS
            for stem in stems
            if stem + extension in names_by_folded_name
        ]
        paired_names.update(transcript_names)
        if transcript_names:
            yield from _read_transcript_file(utterance, directory / transcript_names[0])
        else:
            yield CorpusEntry(str(directory / audio_name), utterance, MISSING_TRANSCRIPT_ERROR)
    if not paired_names:
        return
    missing_audio_error = UtteranceError("listing", MISSING_AUDIO_MESSAGE)
    for name in file_names:
        if name not in paired_names and _requires_audio(name, is_in_root=not components):
            utterance = Utterance("", speaker, set_name, "/".join([*components, name]))
            for entry in _read_transcript_file(utterance, directory / name):
                yield entry._replace(error=entry.error or missing_audio_error)


def _is_audio_file(file_name: str) -> bool:
    return file_name.lower().endswith(AUDIO_EXTENSIONS)


def _requires_audio(file_name: str, is_in_root: bool) -> bool:
    """Whether a file is a user's transcript, so that the lack of a recording is an error."""
    if is_in_root and file_name.lower().endswith(".txt"):  # It may be a README.
        return False
    is_transcript = file_name.lower().endswith(_TRANSCRIPT_EXTENSIONS)
    return is_transcript and GENERATED_FILE_MARKER not in file_name


def _count_common_components(paths: Sequence[_Components]) -> int:
    """Return the length of the longest common prefix of `paths`."""
    common_count = 0
    for names in zip(*paths, strict=False):
        if len(set(names)) > 1:
            break
        common_count += 1
    return common_count


def _split_at_set_directory(components: _Components) -> tuple[str, _Components]:
    """Return the first set that `components` name, or "", and the components after it."""
    for index, component in enumerate(components):
        if set_name := SET_ALIASES.get(component.lower()):
            return set_name, components[index + 1 :]
    return "", components


def _read_transcript_file(utterance: Utterance, path: Path) -> list[CorpusEntry]:
    """Return the entries of one recording. An unreadable file gives one entry with an error."""
    try:
        if path.suffix.lower() == ".textgrid":
            return read_textgrid_entries(utterance, path)
        text = " ".join(line for _, line in read_lines(path))
    except InputError as error:
        return [CorpusEntry(str(path), utterance, UtteranceError("listing", str(error)))]
    return [CorpusEntry(str(path), utterance._replace(text=text))]
