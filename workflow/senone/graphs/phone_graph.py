"""Compile word sequences into phone graphs, with pronunciation and silence probabilities."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import log
from typing import NamedTuple

import numpy as np

from senone.hmm.model import PronunciationProbabilities
from senone.hmm.phones import BOUNDARY_ID, NOISE_ID, SILENCE_ID, Phones
from senone.text.dictionary import NOISE
from senone.text.lexicon import Lexicon
from senone.utils.types import Float32Array, Int32Array

BOUNDARY_WORD = ""  # Represents both the start and the end of an utterance.
NO_WORD = -1  # The word index of a node that belongs to no word.

_UNTRANSCRIBED_SPEECH_COST = 4.0
_DEFAULT_SILENCE_PROBABILITY = 0.5
_SILENCE_PROBABILITY_RANGE = (0.01, 0.99)
_SMOOTHING_COUNT = 2.0
_STORED_DECIMALS = 4


class PronunciationVariant(NamedTuple):
    """One pronunciation of a word. The entry costs include the pronunciation's cost."""

    name: str  # The word and its phones: the key in `PronunciationProbabilities.entries`.
    phones: list[int]
    entry_cost: float  # Directly after the previous word.
    silence_entry_cost: float  # After silence.
    exit_cost: float  # Directly before the next word.
    silence_exit_cost: float  # Before silence.


class PhoneGraph(NamedTuple):
    """A graph whose nodes are phones. The first and last nodes are the utterance boundaries."""

    phone: Int32Array  # [nodes]
    arcs: Int32Array  # [arcs, 2]: source and target, sorted by source
    cost: Float32Array  # [arcs]
    word_index: Int32Array  # [nodes], the index of the node's word in the transcript, or NO_WORD
    variant_index: Int32Array  # [nodes], the index of the node's pronunciation of that word

    @classmethod
    def from_arcs(
        cls, phones: Sequence[int], arcs: Iterable[tuple[int, int, float]]
    ) -> "PhoneGraph":
        """Build a graph without words from each node's phone and (source, target, cost) arcs."""
        arc_table = np.array(sorted(arcs))
        node_phones = np.array(phones, np.int32)
        return cls(
            phone=node_phones,
            arcs=arc_table[:, :2].astype(np.int32),
            cost=arc_table[:, 2].astype(np.float32),
            word_index=np.full_like(node_phones, NO_WORD),
            variant_index=np.zeros_like(node_phones),
        )


class PhoneGraphCompiler:
    """Compiles transcripts into phone graphs, with optional silence around each word."""

    def __init__(
        self,
        lexicon: Lexicon,
        phones: Phones,
        probabilities: PronunciationProbabilities | None = None,
    ) -> None:
        self.lexicon = lexicon
        self._phones = phones
        if probabilities is None:
            probabilities = PronunciationProbabilities(_DEFAULT_SILENCE_PROBABILITY, {})
        self._stats_by_variant = probabilities.entries
        self._default_stats = [0, probabilities.silence_probability, 1, 1]
        boundary = self._make_variant(BOUNDARY_WORD, [BOUNDARY_ID], 1.0)
        self._variant_cache = {BOUNDARY_WORD: [boundary]}

    def get_variants(self, word: str) -> list[PronunciationVariant]:
        """Return a word's pronunciations. An OOV word has one: the noise phone.

        The lexicon's probability is added to each training count, and the sums are max-normalized.
        """
        if word in self._variant_cache:
            return self._variant_cache[word]
        lexicon_probabilities = self.lexicon.entries.get(word, {(NOISE,): 1.0})
        names = {}
        counts = {}
        for pronunciation, lexicon_probability in lexicon_probabilities.items():
            name = " ".join([word, *pronunciation])
            training_count = self._stats_by_variant.get(name, self._default_stats)[0]
            names[pronunciation] = name
            counts[pronunciation] = training_count + lexicon_probability
        max_count = max(1.0, *counts.values())
        variants = [
            self._make_variant(name, self._phones.encode(phones), counts[phones] / max_count)
            for phones, name in names.items()
        ]
        self._variant_cache[word] = variants
        return variants

    def _make_variant(
        self, name: str, phones: list[int], probability: float
    ) -> PronunciationVariant:
        stats = self._stats_by_variant.get(name, self._default_stats)
        _, silence_after_probability, nonsilence_before_factor, silence_before_factor = stats
        return PronunciationVariant(
            name=name,
            phones=phones,
            entry_cost=-log(probability * nonsilence_before_factor),
            silence_entry_cost=-log(probability * silence_before_factor),
            exit_cost=-log(1 - silence_after_probability),
            silence_exit_cost=-log(silence_after_probability),
        )

    def __call__(
        self,
        words: Sequence[str],
        *,
        allow_untranscribed: bool = False,
        require_silence: bool = False,
    ) -> PhoneGraph:
        """Return the phone graph of a transcript.

        With `allow_untranscribed`, the noise phone may alternate with the silence between words,
        at a cost, to absorb untranscribed speech. With `require_silence`, that silence is not
        optional.
        """
        nodes = [(BOUNDARY_ID, NO_WORD, 0)]  # Phone, word index and variant index.
        arcs: list[tuple[int, int, float]] = []
        # The last node of each of the previous word's variants, with that variant.
        word_ends = [(0, self.get_variants(BOUNDARY_WORD)[0])]
        for position, word in enumerate([*self.lexicon.normalize_words(words), BOUNDARY_WORD]):
            silence_node = len(nodes)
            nodes.append((SILENCE_ID, NO_WORD, 0))
            nonsilence_sources = []  # The nodes that can directly precede this word, with costs.
            for end_node, variant in word_ends:
                arcs.append((end_node, silence_node, variant.silence_exit_cost))
                if not require_silence:
                    nonsilence_sources.append((end_node, variant.exit_cost))

            if allow_untranscribed:
                noise_node = len(nodes)
                nodes.append((NOISE_ID, NO_WORD, 0))
                for source, cost in nonsilence_sources:
                    arcs.append((source, noise_node, cost + _UNTRANSCRIBED_SPEECH_COST))
                arcs.append((silence_node, noise_node, _UNTRANSCRIBED_SPEECH_COST))
                arcs.append((noise_node, silence_node, 0.0))
                nonsilence_sources.append((noise_node, 0.0))

            word_index = NO_WORD if word == BOUNDARY_WORD else position
            word_ends = []
            for variant_index, variant in enumerate(self.get_variants(word)):
                first_node = len(nodes)
                nodes += [(phone, word_index, variant_index) for phone in variant.phones]
                last_node = len(nodes) - 1
                for source, cost in nonsilence_sources:
                    arcs.append((source, first_node, cost + variant.entry_cost))
                arcs.append((silence_node, first_node, variant.silence_entry_cost))
                arcs += [(node, node + 1, 0.0) for node in range(first_node, last_node)]
                word_ends.append((last_node, variant))

        node_phones, word_indices, variant_indices = zip(*nodes, strict=True)
        return PhoneGraph.from_arcs(node_phones, arcs)._replace(
            word_index=np.array(word_indices, np.int32),
            variant_index=np.array(variant_indices, np.int32),
        )

    def get_aligned_variants(
        self, words: Sequence[str], phone_graph: PhoneGraph, frame_nodes: Int32Array
    ) -> list[str | None]:
        """Return the names of the variants in an alignment, with None for each silence.

        `phone_graph` is the graph of `words`, and `frame_nodes` has its node for each frame.
        """
        lexicon_words = self.lexicon.normalize_words(words)
        frame_word_indices = phone_graph.word_index[frame_nodes]
        start_frames = np.flatnonzero(np.diff(frame_word_indices, prepend=NO_WORD - 1))
        word_indices = frame_word_indices[start_frames].tolist()
        variant_indices = phone_graph.variant_index[frame_nodes[start_frames]].tolist()
        names: list[str | None] = []
        for word_index, variant_index in zip(word_indices, variant_indices, strict=True):
            if word_index == NO_WORD:
                names.append(None)
            else:
                names.append(self.get_variants(lexicon_words[word_index])[variant_index].name)
        return names


def estimate_pronunciation_probabilities(
    utterances: Iterable[Sequence[str | None]],
) -> PronunciationProbabilities:
    """Estimate pronunciation and silence probabilities (Chen, Xu, Wu, Povey and Khudanpur, 2015).

    Each of `utterances` is a result of `PhoneGraphCompiler.get_aligned_variants`.
    """
    bigram_counts = _count_variant_bigrams(utterances)
    variant_counts: Counter[str] = Counter()
    silence_after_counts: Counter[str] = Counter()
    for (left_name, _, has_silence), count in bigram_counts.items():
        variant_counts[left_name] += count
        if has_silence:
            silence_after_counts[left_name] += count
    silence_probability = _clip_probability(silence_after_counts.total() / variant_counts.total())
    silence_after_probabilities = {}
    for name, count in variant_counts.items():
        smoothed_count = silence_after_counts[name] + _SMOOTHING_COUNT * silence_probability
        silence_after_probabilities[name] = _clip_probability(
            smoothed_count / (count + _SMOOTHING_COUNT)
        )

    # How often each variant follows [no silence, silence]: as observed, and as predicted from the
    # previous word alone. The ratios are the correction factors.
    observed_counts = {name: np.full(2, _SMOOTHING_COUNT) for name in variant_counts}
    expected_counts = {name: np.full(2, _SMOOTHING_COUNT) for name in variant_counts}
    for (left_name, right_name, has_silence), count in bigram_counts.items():
        probability = silence_after_probabilities[left_name]
        observed_counts[right_name][int(has_silence)] += count
        expected_counts[right_name] += count * np.array([1 - probability, probability])

    entries = {}
    for name, count in variant_counts.items():
        correction_factors = (observed_counts[name] / expected_counts[name]).tolist()
        stats = [count, silence_after_probabilities[name], *correction_factors]
        entries[name] = [round(value, _STORED_DECIMALS) for value in stats]
    return PronunciationProbabilities(silence_probability, entries)


def _count_variant_bigrams(
    utterances: Iterable[Sequence[str | None]],
) -> Counter[tuple[str, str, bool]]:
    """Count the triples of left variant, right variant, and whether silence separates them."""
    counts: Counter[tuple[str, str, bool]] = Counter()
    for variant_names in utterances:
        padded_names = [BOUNDARY_WORD, *variant_names, BOUNDARY_WORD]
        words = [(index, name) for index, name in enumerate(padded_names) if name is not None]
        for (left_index, left_name), (right_index, right_name) in pairwise(words):
            has_silence = right_index > left_index + 1
            counts[left_name, right_name, has_silence] += 1
    return counts


def _clip_probability(probability: float) -> float:
    minimum, maximum = _SILENCE_PROBABILITY_RANGE
    return min(max(probability, minimum), maximum)
