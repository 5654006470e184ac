"""Stored alignments, converted to another phone set or decision tree as they are read."""

from collections.abc import Sequence

import numpy as np

from senone.formats import FrameStore, PathLike
from senone.formats.binary import BinaryFile
from senone.hmm.phones import FIRST_SPEECH_ID, MAX_STATES_PER_PHONE, WORD_POSITIONS, Phones
from senone.hmm.tree import DecisionTree, find_contexts, find_pdfs
from senone.utils.errors import InputError
from senone.utils.types import Array, Int32Array


class AlignmentStore(FrameStore):
    """A store of [frames, 2] rows of HMM state id and pdf, like the output of Kaldi's convert-ali.

    The HMM state ids are those of `phones`. The pdfs are those of `tree` if it is given, and
    otherwise the stored ones.
    """

    def __init__(
        self, paths: Sequence[PathLike], phones: Phones, tree: DecisionTree | None = None
    ) -> None:
        super().__init__(*paths)
        self._stored_phone_names = self.metadata.get("phones", phones.names)
        self._phone_id_map = _build_phone_id_map(self._stored_phone_names, phones.names)
        self._tree = tree
        if tree:
            self.metadata = self.metadata | {"pdfs": tree.pdf_count}

    def _read_rows(self, file: BinaryFile, first_row: int, row_count: int) -> Array:
        labels = super()._read_rows(file, first_row, row_count)
        stored_phone_ids, state_indices = np.divmod(labels[:, 0], MAX_STATES_PER_PHONE)
        phone_ids = self._phone_id_map[stored_phone_ids]
        unknown_ids = stored_phone_ids[phone_ids < 0]
        if len(unknown_ids):
            name_index = (unknown_ids[0] - FIRST_SPEECH_ID) // len(WORD_POSITIONS)
            raise InputError(
                f"{file.path}: the alignments contain the phone "
                f"{self._stored_phone_names[name_index]!r}, which is not in this system's phone "
                "set. Give both systems the same lexicon."
            )
        hmm_states = phone_ids * np.int32(MAX_STATES_PER_PHONE) + state_indices
        labels[:, 0] = hmm_states
        if self._tree:
            labels[:, 1] = find_pdfs(self._tree, find_contexts(hmm_states))
        return labels


def _build_phone_id_map(source_names: Sequence[str], target_names: Sequence[str]) -> Int32Array:
    """Return the target phone id of each source phone id, or -1 if the target set has none."""
    first_target_ids = {
        name: FIRST_SPEECH_ID + len(WORD_POSITIONS) * index
        for index, name in enumerate(target_names)
    }
    target_ids = list(range(FIRST_SPEECH_ID))
    for name in source_names:
        for position in WORD_POSITIONS:
            target_ids.append(first_target_ids[name] + position if name in first_target_ids else -1)
    return np.array(target_ids, np.int32)
