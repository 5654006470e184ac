"""`format: tidigits`: `{train,test}/<group>/<speaker>/<digits>.wav`, in upper or lower case."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from senone.config.corpus import CorpusConfig
from senone.corpus.utterance import SETS, CorpusEntry, Utterance
from senone.formats.files import walk_directory
from senone.utils.errors import InputError

WORDS_BY_DIGIT = {
    "1": "ONE",
    "2": "TWO",
    "3": "THREE",
    "4": "FOUR",
    "5": "FIVE",
    "6": "SIX",
    "7": "SEVEN",
    "8": "EIGHT",
    "9": "NINE",
    "z": "ZERO",
    "o": "OH",
}


def read_tidigits(root: Path, config: CorpusConfig) -> Iterator[CorpusEntry]:
    for components, file_names in walk_directory(root):
        if len(components) < 3 or components[-3].lower() not in SETS:
            continue
        set_name, speaker_group, speaker_code = map(str.lower, components[-3:])
        speaker = f"{speaker_code}-{speaker_group}"
        directory = root.joinpath(*components)
        for file_name in file_names:
            stem, extension = os.path.splitext(file_name.lower())
            if extension not in (".wav", ".sph", ".flac"):
                continue
            source_location = f"{directory}/{file_name}"
            match = re.fullmatch(r"([1-9zo]+)[ab]?", stem)
            if not match:
                raise InputError(
                    f"{source_location}: the file name must be the transcript, in 1-9, z and o, "
                    "then a or b for the repetition. Rename or remove the file."
                )
            text = " ".join(WORDS_BY_DIGIT[digit] for digit in match[1])
            audio = "/".join([*components, file_name])
            utterance = Utterance(f"{speaker}-{stem}", speaker, set_name, audio, text=text)
            yield CorpusEntry(source_location, utterance)
