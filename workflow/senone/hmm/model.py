"""The HMM of an acoustic model: its topology, transitions, tree and pronunciation probabilities."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from senone.formats import PathLike, load_arrays
from senone.formats.arrays import ArrayDict, add_key_prefix, strip_key_prefix
from senone.hmm.phones import FIRST_SPEECH_ID, MAX_STATES_PER_PHONE, NOISE_ID, SILENCE_ID, Phones
from senone.hmm.tree import CENTER, STATE, YES_COLUMN, DecisionTree, find_pdfs, is_phone_start
from senone.utils.jit import compile_kernel
from senone.utils.types import BoolArray, Float32Array, Float64Array, Int32Array

EXIT = MAX_STATES_PER_PHONE  # The column of `Hmm.transitions` for leaving the phone.

_DEFAULT_SELF_LOOP_SCALE = 0.1
_SEQUENCE_STATE_COUNT = 2  # Per phone, in the topologies for sequence training.
_MIN_STATE_OCCUPANCY = 5
_TRANSITION_PROBABILITY_FLOOR = 0.01


class PronunciationProbabilities(NamedTuple):
    """Pronunciation counts and inter-word silence probabilities, from training alignments."""

    silence_probability: float  # The fraction of all word boundaries that have silence.
    # The key is a word and its phones, joined by spaces. The value is [count, probability of
    # silence after it, correction factor for no silence before it, that for silence before it].
    entries: dict[str, list[float]]

    def to_json(self) -> list[Any]:
        """Return the stored JSON value."""
        return [self.silence_probability, self.entries]

    @classmethod
    def from_json(cls, stored_value: list[Any]) -> "PronunciationProbabilities":
        silence_probability, entries = stored_value
        return cls(silence_probability, entries)


@compile_kernel
def count_transitions(alignment: Int32Array, counts: Float64Array) -> None:
    """Add the transitions of a sequence of HMM state ids to `counts`, shaped like `transitions`."""
    for frame, hmm_state in enumerate(alignment):
        if frame + 1 == len(alignment) or is_phone_start(alignment, frame + 1):
            destination = EXIT
        else:
            destination = alignment[frame + 1] % MAX_STATES_PER_PHONE
        phone = hmm_state // MAX_STATES_PER_PHONE
        counts[phone, hmm_state % MAX_STATES_PER_PHONE, destination] += 1


@dataclass(frozen=True)
class Hmm:
    """All of an acoustic model that determines its graphs. It excludes the emission densities."""

    phones: Phones
    tree: DecisionTree
    transitions: Float64Array  # [phones, source state, destination state or EXIT] probabilities
    pronunciation_probabilities: PronunciationProbabilities | None = None
    self_loop_scale: float = _DEFAULT_SELF_LOOP_SCALE  # Also the acoustic scale for alignment.

    @classmethod
    def create_untrained(cls, phones: Phones, tree: DecisionTree) -> "Hmm":
        """Create Kaldi's default topology, with its initial transition probabilities.

        Speech phones have three left-to-right states. Silence and noise have five states, of
        which the middle three are fully connected.
        """
        transitions = _make_zero_transitions(phones)
        transitions[FIRST_SPEECH_ID:, [0, 1, 2], [0, 1, 2]] = 0.75
        transitions[FIRST_SPEECH_ID:, [0, 1, 2], [1, 2, EXIT]] = 0.25
        for phone in SILENCE_ID, NOISE_ID:
            transitions[phone, 0, :4] = 0.25
            transitions[phone, 1:4, 1:5] = 0.25
            transitions[phone, 4, 4] = 0.75
            transitions[phone, 4, EXIT] = 0.25
        return cls(phones, tree, transitions)

    @classmethod
    def create_for_sequence_training(
        cls, phones: Phones, tree: DecisionTree, topology: str
    ) -> "Hmm":
        """Create a two-state topology whose fixed transition weights need not sum to 1."""
        transitions = _make_zero_transitions(phones)
        if topology == "chain":
            # State 0 takes one frame, and state 1 any further frames.
            transitions[SILENCE_ID:, :2, [1, EXIT]] = 0.5
        else:
            # State 0 has a self-loop, and state 1 takes one frame.
            transitions[SILENCE_ID:, 0, 0] = 0.4
            transitions[SILENCE_ID:, 0, 1] = 1
            transitions[SILENCE_ID:, 1, EXIT] = 1
        return cls(phones, tree, transitions, self_loop_scale=1.0)

    @property
    def pdf_count(self) -> int:
        return self.tree.pdf_count

    def get_nonspeech_pdfs(self, phone: int) -> Int32Array:
        """Return the pdf of each state of silence or noise, which are context-independent."""
        state_count = self.phones.state_counts[phone]
        contexts = np.zeros((state_count, 4), np.int32)
        contexts[:, CENTER] = phone
        contexts[:, STATE] = np.arange(state_count)
        return find_pdfs(self.tree, contexts)

    def get_pdf_phone_names(self) -> list[str]:
        """Return the name of each pdf's phone, without stress and tone marks."""
        names = [""] * self.pdf_count
        _, first_phone_of_root = np.unique(self.phones.root_ids, return_index=True)
        for phone in first_phone_of_root[SILENCE_ID:].tolist():
            stem = self.phones.get_stem(phone)
            pending_nodes = [int(self.tree.root[phone])]
            while pending_nodes:
                node = pending_nodes.pop()
                if node < 0:
                    names[-1 - node] = stem
                else:
                    pending_nodes += self.tree.nodes[node, YES_COLUMN:].tolist()
        return names

    def get_speech_pdf_mask(self) -> BoolArray:
        """Return a [pdfs] mask that is false for the pdfs of silence and noise."""
        nonspeech_pdfs = [self.get_nonspeech_pdfs(SILENCE_ID), self.get_nonspeech_pdfs(NOISE_ID)]
        return ~np.isin(np.arange(self.pdf_count), nonspeech_pdfs)

    def compute_transition_costs(self) -> Float32Array:
        """Return the negative log probabilities of `transitions`, infinite where there is none.

        As in Kaldi, `self_loop_scale` applies only to the choice between the self-loop and all
        other transitions, not to the choice among those others.
        """
        states = np.arange(MAX_STATES_PER_PHONE)
        self_loop_probabilities = self.transitions[:, states, states]
        with np.errstate(divide="ignore"):
            log_leave_probabilities = np.log1p(-self_loop_probabilities)[:, :, None]
            costs = (1 - self.self_loop_scale) * log_leave_probabilities - np.log(self.transitions)
            costs[:, states, states] = -self.self_loop_scale * np.log(self_loop_probabilities)
        return np.asarray(costs, np.float32)

    def reestimate_transitions(self, counts: Float64Array) -> "Hmm":
        """Return an HMM with maximum-likelihood transitions from `count_transitions`' counts.

        Counts are pooled over word positions, stress and tone. A state with too low an occupancy
        keeps its probabilities.
        """
        counts_by_root = np.zeros_like(counts)
        np.add.at(counts_by_root, self.phones.root_ids, counts)
        pooled_counts = counts_by_root[self.phones.root_ids]
        is_updated = pooled_counts.sum(axis=2) >= _MIN_STATE_OCCUPANCY
        updated_counts = pooled_counts[is_updated]
        probabilities = updated_counts / updated_counts.sum(axis=1, keepdims=True)
        is_allowed = self.transitions[is_updated] > 0
        probabilities = np.maximum(probabilities, _TRANSITION_PROBABILITY_FLOOR) * is_allowed
        transitions = self.transitions.copy()
        transitions[is_updated] = probabilities / probabilities.sum(axis=1, keepdims=True)
        return replace(self, transitions=transitions)

    def serialize(self) -> tuple[dict[str, Any], ArrayDict]:
        """Return this HMM's entries of a model file's header and arrays."""
        header: dict[str, Any] = {"phones": self.phones.names, "habits": None}
        if self.pronunciation_probabilities:
            header["habits"] = self.pronunciation_probabilities.to_json()
        if self.phones.state_counts.max() == _SEQUENCE_STATE_COUNT:
            header["states"] = _SEQUENCE_STATE_COUNT
            header["scale"] = self.self_loop_scale
        arrays = {"transitions": self.transitions} | add_key_prefix("tree", self.tree.to_arrays())
        return header, arrays

    @classmethod
    def deserialize(cls, header: dict[str, Any], arrays: ArrayDict) -> "Hmm":
        """Read the entries that `serialize` writes, and ignore all others."""
        pronunciation_probabilities = None
        if header.get("habits"):
            pronunciation_probabilities = PronunciationProbabilities.from_json(header["habits"])
        return cls(
            phones=Phones(header["phones"], header.get("states")),
            tree=DecisionTree.from_arrays(strip_key_prefix("tree", arrays)),
            transitions=arrays["transitions"],
            pronunciation_probabilities=pronunciation_probabilities,
            self_loop_scale=header.get("scale", _DEFAULT_SELF_LOOP_SCALE),
        )

    @classmethod
    def load(cls, path: PathLike) -> "Hmm":
        """Read the HMM from a model file of any kind."""
        header, arrays = load_arrays(path)
        return cls.deserialize(header, arrays)


def _make_zero_transitions(phones: Phones) -> Float64Array:
    return np.zeros((len(phones), MAX_STATES_PER_PHONE, MAX_STATES_PER_PHONE + 1))
