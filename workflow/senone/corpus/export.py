"""Exports of per-utterance matrices and embeddings, in Kaldi, HTK and NumPy formats."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from senone.corpus.utterance import Utterance
from senone.formats import PathLike, open_atomic, read_json, write_json, write_text
from senone.formats.files import escape_file_name
from senone.formats.htk import encode_parameters
from senone.formats.kaldi import archive_writer, encode_matrix
from senone.utils.types import Array

_SHARD_INDEX_FILENAME = "locations.json"
_KaldiTable = list[tuple[str, str]]  # The key and the value of each line.


def export_shard(
    directory: Path,
    toolkit: str,
    matrices: Iterable[tuple[str, Array]],
    frame_shift: float,
    compress: bool,
) -> None:
    """Write one shard's matrices for `toolkit`, and the index that `write_export_lists` reads."""
    locations = dict(_write_matrices(directory, toolkit, matrices, frame_shift, compress))
    write_json(directory / _SHARD_INDEX_FILENAME, {"period": frame_shift, "locations": locations})


def _write_matrices(
    directory: Path,
    toolkit: str,
    matrices: Iterable[tuple[str, Array]],
    frame_shift: float,
    compress: bool,
) -> Iterator[tuple[str, str]]:
    """Write one Kaldi archive, or an HTK file per utterance. Yield each id and its location."""
    directory.mkdir(parents=True, exist_ok=True)
    if toolkit == "kaldi":
        with archive_writer(directory / "data.ark") as write_entry:
            for utterance_id, matrix in matrices:
                encoded_matrix = encode_matrix(matrix, "auto" if compress else None)
                yield utterance_id, write_entry(utterance_id, encoded_matrix)
    else:
        for utterance_id, matrix in matrices:
            path = directory / f"{escape_file_name(utterance_id)}.htk"
            path.write_bytes(encode_parameters(matrix, frame_shift, compress=compress))
            yield utterance_id, os.path.abspath(path)


def write_export_lists(
    directory: Path,
    toolkit: str,
    shard_directories: Iterable[PathLike],
    utterances: Iterable[Utterance],
    transcripts: Mapping[str, Sequence[str]],
) -> None:
    """Write a Kaldi data directory or an HTK script file for each set that has matrices."""
    shard_indices = [read_json(Path(shard, _SHARD_INDEX_FILENAME)) for shard in shard_directories]
    locations: dict[str, str] = {}
    for shard_index in shard_indices:
        locations |= shard_index["locations"]
    utterances_by_set = defaultdict(list)
    for utterance in utterances:
        if utterance.id in locations:
            text = " ".join(transcripts.get(utterance.id, []))
            utterances_by_set[utterance.set].append(utterance._replace(text=text))
    for set_name, set_utterances in utterances_by_set.items():
        if toolkit == "kaldi":
            frame_shift = shard_indices[0]["period"]
            write_kaldi_data_directory(directory / set_name, set_utterances, locations, frame_shift)
        else:
            write_htk_script(directory / f"{set_name}.scp", set_utterances, locations)


def write_htk_script(
    path: Path, utterances: Sequence[Utterance], locations: Mapping[str, str]
) -> None:
    """Write a line of `logical name=path` for each utterance."""
    lines = (
        f"{utterance.id.replace('=', '%3D')}.htk={locations[utterance.id]}\n"
        for utterance in utterances
    )
    write_text(path, "".join(lines))


def write_kaldi_data_directory(
    directory: Path,
    utterances: Sequence[Utterance],
    locations: Mapping[str, str],
    frame_shift: float,
) -> None:
    """Write feats.scp, text, utt2spk, spk2utt and frame_shift.

    Kaldi requires ids and speakers to sort in the same order. If they do not, each id is prefixed
    with its speaker.
    """
    utterances = sorted(
        utterance._replace(speaker="_".join(utterance.speaker.split())) for utterance in utterances
    )
    speakers = [utterance.speaker for utterance in utterances]
    needs_prefix = speakers != sorted(speakers)
    keyed_utterances = sorted(
        (f"{utterance.speaker}-{utterance.id}" if needs_prefix else utterance.id, utterance)
        for utterance in utterances
    )
    tables = {
        "feats.scp": [(key, locations[utterance.id]) for key, utterance in keyed_utterances],
        "text": [(key, utterance.text) for key, utterance in keyed_utterances],
    }
    speaker_by_key = {key: utterance.speaker for key, utterance in keyed_utterances}
    _write_kaldi_tables(directory, tables, speaker_by_key)
    write_text(directory / "frame_shift", f"{frame_shift:g}\n")


def write_kaldi_embeddings(
    directory: Path, embeddings: Mapping[str, Array], speakers: Mapping[str, str]
) -> None:
    """Write xvector.ark and its tables, for the utterance ids that are keys of `speakers`."""
    with archive_writer(directory / "xvector.ark") as write_entry:
        script = [(key, write_entry(key, encode_matrix(embeddings[key]))) for key in speakers]
    _write_kaldi_tables(directory, {"xvector.scp": script}, speakers)


def write_numpy_embeddings(
    stem: Path, embeddings: Mapping[str, Array], speakers: Mapping[str, str]
) -> None:
    """Write `<stem>.npz` with the arrays `ids`, `speakers` and `embeddings`."""
    matrix = np.array([embeddings[utterance_id] for utterance_id in speakers])
    with open_atomic(f"{stem}.npz") as file:
        np.savez(file, ids=list(speakers), speakers=list(speakers.values()), embeddings=matrix)


def _write_kaldi_tables(
    directory: Path, tables: dict[str, _KaldiTable], speakers: Mapping[str, str]
) -> None:
    """Write `tables` by file name, and utt2spk and spk2utt from `speakers`."""
    utt2spk = [(key, "_".join(speaker.split())) for key, speaker in speakers.items()]
    keys_by_speaker = defaultdict(list)
    for key, speaker in utt2spk:
        keys_by_speaker[speaker].append(key)
    spk2utt = sorted((speaker, " ".join(keys)) for speaker, keys in keys_by_speaker.items())
    for file_name, table in (tables | {"utt2spk": utt2spk, "spk2utt": spk2utt}).items():
        lines = (f"{key} {value}".strip() + "\n" for key, value in table)
        write_text(directory / file_name, "".join(lines))
