"""Identify the phone set and the tree of the user's labels, from the files next to them."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from senone.formats import read_lines
from senone.formats.kaldi.tables import read_unique_table_entries
from senone.hmm.model import Hmm
from senone.text.dictionary import NOISE, SILENCE
from senone.utils.errors import InputError

# As stored under `origin` in a label store's metadata. It has the sorted speech `phones` and the
# hash of the `tree`, each only if it is known.
LabelProvenance = dict[str, Any]

_NON_SPEECH_REGEX = re.compile(rf"#.*|<eps>|{SILENCE}|{NOISE}|NSN|<?UNK>?", re.IGNORECASE)
_WORD_POSITION_REGEX = re.compile("_[BEIS]$")
_MAX_REPORTED_PHONES = 10


class _Mismatch(NamedTuple):
    key: str
    description: str


def read_label_provenance(label_paths: Sequence[str], subsampling: int) -> LabelProvenance:
    """Return the provenance of `label_paths`.

    Raises `InputError` if their directories disagree with each other or with `subsampling`.
    """
    provenance: LabelProvenance = {}
    directories_by_key: dict[str, Path] = {}
    for directory in dict.fromkeys(Path(path).absolute().parent for path in label_paths):
        model_path = directory.parent / "model/acoustic.safetensors"
        if model_path.is_file():  # The labels are in the directory of a senone system.
            directory_provenance = _get_model_provenance(Hmm.load(model_path))
        else:
            directory_provenance = _read_kaldi_provenance(directory)
            _check_kaldi_subsampling(directory, subsampling)
        if mismatch := _find_mismatch(directory_provenance, provenance):
            raise InputError(
                f"corpus.labels: those in {directory} and those in "
                f"{directories_by_key[mismatch.key]} were made with {mismatch.description}. "
                "Create all labels with the same model."
            )
        provenance |= directory_provenance
        directories_by_key |= dict.fromkeys(directory_provenance, directory)
    return provenance


def check_label_provenance(metadata: Mapping[str, Any], hmm: Hmm, system_name: str) -> None:
    """Raise `InputError` unless the labels with this store `metadata` can be pdf ids of `hmm`."""
    class_count = metadata["pdfs"]
    if mismatch := _find_mismatch(metadata.get("origin", {}), _get_model_provenance(hmm)):
        description = mismatch.description
    elif class_count > hmm.pdf_count:
        description = f"another tree: they have {class_count} classes, not {hmm.pdf_count}"
    else:
        return
    raise InputError(
        f"corpus.labels and the system {system_name!r} were made with {description}. Create the "
        "labels with that system, or omit `tree` to train without decoding."
    )


def _read_kaldi_provenance(directory: Path) -> LabelProvenance:
    provenance: LabelProvenance = {}
    phones_path = directory / "phones.txt"
    if phones_path.is_file():
        provenance["phones"] = _select_speech_phones(
            _WORD_POSITION_REGEX.sub("", entry.key)
            for entry in read_unique_table_entries(phones_path)
        )
    tree_path = directory / "tree"
    if tree_path.is_file():
        provenance["tree"] = hashlib.sha256(tree_path.read_bytes()).hexdigest()
    return provenance


def _check_kaldi_subsampling(directory: Path, expected_factor: int) -> None:
    path = directory / "frame_subsampling_factor"
    if not path.is_file():
        return
    text = "".join(line.strip() for _, line in read_lines(path))
    if text.isdecimal() and int(text) != expected_factor:
        factor = int(text)
        raise InputError(
            f"corpus.labels: those in {directory} have another frame rate: a label for every "
            f"{factor} frames, not {expected_factor}. Set corpus.label_subsampling to {factor}."
        )


def _get_model_provenance(hmm: Hmm) -> LabelProvenance:
    tree_hash = hashlib.sha256(b"".join(array.tobytes() for array in hmm.tree)).hexdigest()
    return {"phones": _select_speech_phones(hmm.phones.names), "tree": tree_hash}


def _select_speech_phones(phone_names: Iterable[str]) -> list[str]:
    return sorted({name for name in phone_names if not _NON_SPEECH_REGEX.fullmatch(name)})


def _find_mismatch(first: Mapping[str, Any], second: Mapping[str, Any]) -> _Mismatch | None:
    """Compare two provenances on the keys that both have."""
    if "phones" in first and "phones" in second and first["phones"] != second["phones"]:
        unshared_phones = sorted(set(first["phones"]) ^ set(second["phones"]))
        phone_list = ", ".join(unshared_phones[:_MAX_REPORTED_PHONES])
        return _Mismatch("phones", f"another phone set: only one has {phone_list}")
    if "tree" in first and "tree" in second and first["tree"] != second["tree"]:
        return _Mismatch("tree", "another tree")
    return None
