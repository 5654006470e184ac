"""`format: librispeech`: `<subset>/<speaker>/<chapter>/`, with one transcript file per chapter."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from senone.config.corpus import CorpusConfig
from senone.corpus.utterance import MISSING_TRANSCRIPT_ERROR, SET_ALIASES, CorpusEntry, Utterance
from senone.formats.files import AUDIO_EXTENSIONS, walk_directory
from senone.formats.kaldi.tables import read_table_entries


def read_librispeech(root: Path, config: CorpusConfig) -> Iterator[CorpusEntry]:
    for components, file_names in walk_directory(root):
        set_name = _detect_set(components)
        audio_names = {
            os.path.splitext(name)[0]: name
            for name in file_names
            if name.lower().endswith(AUDIO_EXTENSIONS)
        }
        transcripts = [
            entry
            for name in file_names
            if name.lower().endswith(".trans.txt")
            for entry in read_table_entries(root.joinpath(*components, name))
        ]
        for source_location, utterance_id, text in transcripts:
            audio = "/".join([*components, audio_names.get(utterance_id, f"{utterance_id}.flac")])
            speaker = utterance_id.split("-")[0]
            utterance = Utterance(utterance_id, speaker, set_name, audio, text=text)
            yield CorpusEntry(source_location, utterance)
        for utterance_id in sorted(audio_names.keys() - {entry.key for entry in transcripts}):
            audio = "/".join([*components, audio_names[utterance_id]])
            speaker = utterance_id.split("-")[0]
            utterance = Utterance(utterance_id, speaker, set_name, audio)
            yield CorpusEntry(str(root / audio), utterance, MISSING_TRANSCRIPT_ERROR)


def _detect_set(components: Sequence[str]) -> str:
    """Return the set of the first subset directory, such as `dev-clean`, or else "train"."""
    for component in components:
        if set_name := SET_ALIASES.get(component.lower().split("-")[0]):
            return set_name
    return "train"
