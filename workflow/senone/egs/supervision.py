"""The supervision of sequence training: the HMM, the LF-MMI denominator and the numerators."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from senone.config.egs import ContextConfig, SilenceMode
from senone.features import FeatureReader
from senone.formats import FrameSource, PathLike, load_arrays, save_arrays
from senone.formats.feature_metadata import FeatureTransform
from senone.formats.frame_source import FRAMES_PER_HOUR, KeyedMatrices
from senone.gmm.tree_building import build_biphone_tree, build_decision_tree, build_monophone_tree
from senone.graphs.denominator import DenominatorGraph
from senone.graphs.graph import Graph, deserialize_graph, serialize_graph
from senone.graphs.numerator import encode_numerator_table, intersect_with_denominator
from senone.graphs.phone_graph import BOUNDARY_WORD, PhoneGraph, PhoneGraphCompiler
from senone.graphs.phone_lm import build_phone_lm_graph, count_phone_ngrams
from senone.graphs.transcript_graph import TranscriptGraphCompiler
from senone.hmm.model import Hmm, PronunciationProbabilities
from senone.hmm.phones import BOUNDARY_ID, FIRST_SPEECH_ID, MAX_STATES_PER_PHONE, Phones
from senone.hmm.tree import DecisionTree, find_phone_starts
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError
from senone.utils.seeding import shuffle_keys
from senone.utils.types import Float32Array, Float64Array, Int32Array, WordsByUtterance

# The features from which a tree is built.
TREE_FEATURE_TRANSFORM = FeatureTransform(cmvn="mean_and_variance", delta_order=2)

# In a flat start, silence is likely only at the two ends of an utterance.
_FLAT_START_PROBABILITIES = PronunciationProbabilities(0.2, {BOUNDARY_WORD: [0, 0.8, 0.25, 4]})
_STATES_PER_PHONE = 2
_MAX_TREE_HOURS = 100
# With less speech, a 4-gram would exclude most valid phone sequences.
_MIN_HOURS_FOR_4GRAM = 5


class PhoneGraphSource:
    """Provides each utterance's phone graph: from `alignments`, or else from its transcript."""

    def __init__(
        self,
        lexicon: Lexicon,
        transcripts: WordsByUtterance,
        alignments: FrameSource | None,
        silence: SilenceMode | None,
    ) -> None:
        self.phones = Phones(lexicon.phones, _STATES_PER_PHONE)
        self.alignments = alignments
        self._transcripts = transcripts
        self._compiler = PhoneGraphCompiler(lexicon, self.phones, _FLAT_START_PROBABILITIES)
        self._requires_silence = silence == "compulsory"

    def count_hours(self, store: FrameSource) -> float:
        """Return the duration of the transcribed utterances in `store`."""
        return store.count_hours(key for key in self._transcripts if key in store)

    def items(self, store: FrameSource) -> Iterator[tuple[str, PhoneGraph, Int32Array]]:
        """Yield the id, the graph and the node spans of each utterance with frames in `store`.

        The spans are [nodes, 2]: the start and the end of the frames that each node may cover.
        """
        utterance_ids = sorted(key for key in self._transcripts if key in store)
        if self.alignments is None:
            for utterance_id in utterance_ids:
                words = self._transcripts[utterance_id]
                graph = self._compiler(words, require_silence=self._requires_silence)
                spans = np.tile([0, store.rows(utterance_id)], (len(graph.phone), 1))
                yield utterance_id, graph, spans
        else:
            aligned_ids = (key for key in utterance_ids if key in self.alignments)
            for utterance_id, alignment in self.alignments.items(aligned_ids):
                graph, spans = _convert_alignment_to_graph(alignment[:, 0])
                yield utterance_id, graph, spans


def _convert_alignment_to_graph(hmm_states: Int32Array) -> tuple[PhoneGraph, Int32Array]:
    """Return the linear graph of the aligned phones, and the frame span of each node."""
    phone_starts = find_phone_starts(hmm_states)
    phone_ids = (hmm_states[phone_starts] // MAX_STATES_PER_PHONE).tolist()
    node_phones = [BOUNDARY_ID, *phone_ids, BOUNDARY_ID]
    arcs = [(source, target, 0.0) for source, target in pairwise(range(len(node_phones)))]
    boundaries = np.array([0, *phone_starts, len(hmm_states), len(hmm_states)])
    spans = np.column_stack([boundaries[:-1], boundaries[1:]])
    return PhoneGraph.from_arcs(node_phones, arcs), spans


@dataclass(frozen=True)
class ChainSupervision:
    """The HMM and the denominator graph, which all numerator graphs of a system share."""

    hmm: Hmm
    graph: Graph | None = None  # The denominator graph. Only LF-MMI has one.

    @classmethod
    def from_training_set(
        cls,
        phone_graphs: PhoneGraphSource,
        features: FeatureReader,
        pronunciation_probabilities: PronunciationProbabilities | None,
        config: ContextConfig,
    ) -> Self:
        """Build the tree, and for LF-MMI the phone LM's graph.

        The values of `features` are read only to build a tree from alignments.
        `pronunciation_probabilities` are stored in the HMM, for decoding.
        """
        order = config.phone_lm_order
        if order == "auto":
            order = 2 if phone_graphs.count_hours(features.store) < _MIN_HOURS_FOR_4GRAM else 4
        graphs = (graph for _, graph, _ in phone_graphs.items(features.store))
        ngram_counts = count_phone_ngrams(graphs, order)
        if not ngram_counts:
            raise InputError(
                "No training utterance has features and a transcript, and with align_with also an "
                "alignment."
            )

        phones = phone_graphs.phones
        if phone_graphs.alignments is not None:
            tree = _build_left_context_tree(phones, phone_graphs.alignments, features, config)
        elif config.min_biphone_count:
            biphone_counts = _count_biphones(phones, ngram_counts)
            tree = build_biphone_tree(phones, biphone_counts >= config.min_biphone_count)
        else:
            tree = build_monophone_tree(phones)
        hmm = Hmm.create_for_sequence_training(phones, tree, config.topology)
        hmm = replace(hmm, pronunciation_probabilities=pronunciation_probabilities)
        if config.loss != "mmi":
            return cls(hmm)
        phone_lm_graph = build_phone_lm_graph(ngram_counts, config.phone_lm_histories)
        denominator_graph, _ = TranscriptGraphCompiler(hmm).build_graph(phone_lm_graph)
        return cls(hmm, denominator_graph)

    @cached_property
    def denominator(self) -> DenominatorGraph | None:
        """`graph` in the layout of the forward-backward kernels, with its initial probabilities."""
        return None if self.graph is None else DenominatorGraph.from_graph(self.graph)

    def iter_numerator_graphs(
        self, phone_graphs: PhoneGraphSource, store: FrameSource
    ) -> KeyedMatrices:
        """Yield the encoded numerator graph of each utterance that has frames in `store`."""
        compiler = TranscriptGraphCompiler(self.hmm)
        for utterance_id, phone_graph, node_spans in phone_graphs.items(store):
            graph, node_by_state = compiler.build_graph(phone_graph)
            if self.graph is None or self.denominator is None:
                yield utterance_id, encode_numerator_table(graph, node_spans[node_by_state])
                continue
            graph, state_pairs = intersect_with_denominator(graph, self.graph)
            numerator_states, denominator_states = state_pairs.T
            state_spans = node_spans[node_by_state[numerator_states]]
            initial_costs = -np.log(self.denominator.initial[denominator_states])
            yield utterance_id, encode_numerator_table(graph, state_spans, initial_costs)

    def save(self, path: PathLike) -> None:
        header, arrays = self.hmm.serialize()
        if self.graph is not None:
            arrays |= serialize_graph(self.graph)
        save_arrays(path, "context", header, arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        header, arrays = load_arrays(path, "context")
        graph = deserialize_graph(arrays) if "pdf" in arrays else None
        return cls(Hmm.deserialize(header, arrays), graph)


def _count_biphones(phones: Phones, ngram_counts: Mapping[tuple[int, ...], float]) -> Float64Array:
    """Return the [left phone, phone] counts, by root id."""
    root_count = phones.root_ids.max() + 1
    counts = np.zeros((root_count, root_count))
    for (*_, left_phone, phone), count in ngram_counts.items():
        counts[phones.root_ids[left_phone], phones.root_ids[phone]] += count
    return counts


def _build_left_context_tree(
    phones: Phones, alignments: FrameSource, features: FeatureReader, config: ContextConfig
) -> DecisionTree:
    """Build a decision tree whose questions concern only the left phone, from a random subset."""
    utterance_ids = shuffle_keys((key for key in alignments if key in features.store), 0)
    cumulative_hours = np.cumsum([alignments.rows(key) for key in utterance_ids]) / FRAMES_PER_HOUR
    subset_size = np.searchsorted(cumulative_hours, _MAX_TREE_HOURS) + 1
    stats_by_biphone: dict[tuple[int, int], Float64Array] = {}
    # Utterances are read one at a time, so that the order of summation is independent of shards.
    for utterance_id in utterance_ids[:subset_size]:
        frames = dict(features.items([utterance_id]))[utterance_id]
        phone_ids, phone_stats = _compute_state_stats(
            frames, alignments[utterance_id][:, 0], config
        )
        left_phones = [BOUNDARY_ID, *phone_ids[:-1]]
        for left_phone, phone, state_stats in zip(left_phones, phone_ids, phone_stats, strict=True):
            if phone < FIRST_SPEECH_ID:  # Silence and noise are context-independent.
                left_phone = BOUNDARY_ID
            biphone = left_phone, phone
            stats_by_biphone[biphone] = stats_by_biphone.get(biphone, 0) + state_stats

    contexts = np.array(
        [
            (left_phone, phone, BOUNDARY_ID, state)
            for left_phone, phone in stats_by_biphone
            for state in range(_STATES_PER_PHONE)
        ],
        np.int32,
    )
    stats = np.vstack(list(stats_by_biphone.values()))
    has_frames = stats[:, 0] > 0
    leaf_count = config.leaf_count
    if leaf_count == "auto":
        hours = cumulative_hours[-1]
        leaf_count = round(min(400 * hours, 700 * hours**0.3) + 80)
    return build_decision_tree(phones, contexts[has_frames], stats[has_frames], leaf_count)


def _compute_state_stats(
    frames: Float32Array, hmm_states: Int32Array, config: ContextConfig
) -> tuple[list[int], Float64Array]:
    """Return the aligned phones, and [phones, 2 states, count + sums + sums of squares].

    Every input frame counts, because training shifts the inputs against the subsampled outputs.
    """
    starts = find_phone_starts(hmm_states)
    ends = np.append(starts[1:], len(hmm_states))
    # One of a phone's two states lasts a single output frame.
    if config.topology == "chain":
        state_changes = starts + config.subsampling
    else:
        state_changes = ends - config.subsampling
    boundaries = np.column_stack([starts, state_changes.clip(starts, ends), ends])
    moments = np.column_stack([np.ones(len(frames)), frames, frames**2])
    prefix_sums = np.cumsum(np.pad(moments, [(1, 0), (0, 0)]), 0)
    phone_ids = (hmm_states[starts] // MAX_STATES_PER_PHONE).tolist()
    return phone_ids, np.diff(prefix_sums[boundaries], axis=1)
