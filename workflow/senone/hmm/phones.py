"""The ids of position-dependent phones and of their HMM states."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from senone.text.dictionary import NOISE, SILENCE, Pronunciation
from senone.utils.errors import InputError

# BOUNDARY_ID is the context before an utterance's first phone and after its last.
BOUNDARY_ID, SILENCE_ID, NOISE_ID, FIRST_SPEECH_ID = range(4)
# Kaldi's suffixes _B, _I, _E and _S.
WORD_POSITIONS = range(4)
WORD_BEGIN, WORD_INTERNAL, WORD_END, WORD_SINGLETON = WORD_POSITIONS
MAX_STATES_PER_PHONE = 5  # An HMM state's id is phone * MAX_STATES_PER_PHONE + state index.

_SPEECH_STATE_COUNT = 3
_NONSPEECH_IDS = {SILENCE: SILENCE_ID, NOISE: NOISE_ID}
_PHONE_PATTERN = re.compile(r"(?P<stress>[ˈˌ]?)(?P<stem>.*?[^\d_])(?P<tone>_?[\d⁰¹²³⁴⁵]+|[˥˦˧˨˩]*)")
# If more phones share a stem, their digits are not tones: the phones are named by number.
_MAX_VARIANTS_PER_STEM = 10


class Phones:
    """A phone set: the utterance boundary, silence, noise, then each phone in each word position.

    Every phone has `states` HMM states. By default speech has 3, and silence and noise have 5.

    These arrays are indexed by phone id:
    - `base_ids` ignores the word position.
    - `root_ids` also ignores stress and tone. Phones with one root share a decision tree.
    - `stress_tone_marks` has the stress and tone marks, or an empty string.
    - `state_counts` has the number of HMM states.
    """

    def __init__(self, names: Sequence[str], states: int | None = None) -> None:
        self.names = list(names)
        self._first_ids = {
            name: FIRST_SPEECH_ID + len(WORD_POSITIONS) * index for index, name in enumerate(names)
        }
        speech_base_ids = FIRST_SPEECH_ID + np.repeat(np.arange(len(names)), len(WORD_POSITIONS))
        self.base_ids = np.concatenate([np.arange(FIRST_SPEECH_ID), speech_base_ids])

        variant_counts = Counter(_split_stem_and_mark(name)[0] for name in names)
        root_id_by_stem: dict[str, int] = {}
        root_ids = list(range(FIRST_SPEECH_ID))
        marks = [""] * FIRST_SPEECH_ID
        for name in names:
            stem, mark = _split_stem_and_mark(name)
            if variant_counts[stem] > _MAX_VARIANTS_PER_STEM:
                stem = name
                mark = ""
            next_root_id = FIRST_SPEECH_ID + len(root_id_by_stem)
            root_ids.append(root_id_by_stem.setdefault(stem, next_root_id))
            marks.append(mark)
        self.root_ids = np.array(root_ids)[self.base_ids]
        self.stress_tone_marks = np.array(marks)[self.base_ids]

        self.state_counts = np.zeros(len(self.base_ids), np.int32)
        self.state_counts[[SILENCE_ID, NOISE_ID]] = states or MAX_STATES_PER_PHONE
        self.state_counts[FIRST_SPEECH_ID:] = states or _SPEECH_STATE_COUNT

    def __len__(self) -> int:
        return len(self.base_ids)

    def get_name(self, phone: int) -> str:
        """Return the lexicon's name for a phone id. That of the boundary is the empty string."""
        return ["", SILENCE, NOISE, *self.names][int(self.base_ids[phone])]

    name = get_name  # The released spelling, which users of this public class may call.

    def get_stem(self, phone: int) -> str:
        """Return a phone's name without its stress and tone marks."""
        name = self.get_name(phone)
        if self.stress_tone_marks[phone]:
            return _split_stem_and_mark(name)[0]
        return name

    def encode(self, pronunciation: Pronunciation) -> list[int]:
        """Return the position-dependent phone ids of one word's pronunciation."""
        if len(pronunciation) < 2:
            positions = [WORD_SINGLETON]
        else:
            positions = [WORD_BEGIN, *[WORD_INTERNAL] * (len(pronunciation) - 2), WORD_END]
        phone_ids = []
        for name, position in zip(pronunciation, positions, strict=True):
            if name in _NONSPEECH_IDS:
                phone_ids.append(_NONSPEECH_IDS[name])
            elif name in self._first_ids:
                phone_ids.append(self._first_ids[name] + position)
            else:
                raise InputError(
                    f"The model has no phone {name!r}, which the pronunciation "
                    f"{' '.join(pronunciation)!r} contains. Use only the model's phones in "
                    "`lexicon`, or omit `lexicon`."
                )
        return phone_ids


def _split_stem_and_mark(name: str) -> tuple[str, str]:
    """Split a phone's name into its stem and its stress and tone marks: AH0 gives (AH, 0)."""
    match = _PHONE_PATTERN.fullmatch(name)
    if not match:
        return name, ""
    return match["stem"], match["stress"] + match["tone"]
