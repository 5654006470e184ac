"""`format: htk`: HTK and CNTK script files, which list precomputed features."""

from collections.abc import Iterator
from pathlib import Path

from senone.config.corpus import CorpusConfig
from senone.corpus.readers.kaldi import read_utt2spk
from senone.corpus.utterance import SET_ALIASES, CorpusEntry, Utterance
from senone.formats.htk import read_script, read_word_labels
from senone.utils.errors import InputError

_NON_WORD_LABELS = {
    *("<s>", "</s>", "!enter", "!exit", "sent-start", "sent-end"),
    *("<sil>", "sil", "sp"),
}


def list_files_in_script_directory(path: Path, *suffixes: str) -> list[str]:
    """Return the files with `suffixes` in `path`, or in its directory if it is a script file."""
    directory = path if path.is_dir() else path.parent
    file_paths = sorted(directory.glob("[!.]*"))
    return [str(file_path) for file_path in file_paths if file_path.name.lower().endswith(suffixes)]


def read_htk(path: Path, config: CorpusConfig) -> Iterator[CorpusEntry]:
    """Read one script file, or a directory with one for each set."""
    entries = [
        (set_name, entry)
        for set_name, script_path in _find_scripts(path)
        for entry in read_script(script_path, config.path_prefix)
    ]
    transcripts = read_word_labels(config.transcript_paths, (entry.key for _, entry in entries))
    speakers = read_utt2spk(config.speaker_map_path) if config.speaker_map_path else {}
    for set_name, (source_location, utterance_id, feature_location) in entries:
        if speakers and utterance_id not in speakers:
            raise InputError(
                f"{source_location}: {config.speaker_map_path} gives {utterance_id!r} no speaker. "
                "Add one."
            )
        if utterance_id.split() != [utterance_id]:
            raise InputError(
                f"{source_location}: the logical name {utterance_id!r} contains white space. List "
                "one file on each line, and give such a file an alias, as in name=path."
            )
        if transcripts and utterance_id not in transcripts and set_name != "train":
            raise InputError(
                f"{source_location}: corpus.text has no entry for {utterance_id!r}. Add one."
            )
        labels = transcripts.get(utterance_id, [])
        text = " ".join(label for label in labels if label.lower() not in _NON_WORD_LABELS)
        speaker = speakers.get(utterance_id, "")
        utterance = Utterance(utterance_id, speaker, set_name, feature_location, text=text)
        yield CorpusEntry(source_location, utterance)


def _find_scripts(path: Path) -> list[tuple[str, Path]]:
    """Return each set's name and script file. A single script file is the training set."""
    if not path.is_dir():
        return [("train", path)]
    scripts = [Path(file_path) for file_path in list_files_in_script_directory(path, ".scp")]
    if len(scripts) == 1:
        return [("train", scripts[0])]
    if not scripts or any(script.stem.lower() not in SET_ALIASES for script in scripts):
        script_names = ", ".join(script.name for script in scripts) or "no .scp file"
        raise InputError(
            f"{path}: found {script_names}. Set corpus.path to one script file, or to a directory "
            "with only train.scp, dev.scp and test.scp."
        )
    return [(SET_ALIASES[script.stem.lower()], script) for script in scripts]
