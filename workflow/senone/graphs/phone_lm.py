"""The phone language model of an LF-MMI denominator graph: unsmoothed, and without back-off."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from senone.graphs.phone_graph import PhoneGraph
from senone.hmm.phones import BOUNDARY_ID

PhoneNgram = tuple[int, ...]

_MIN_LIKELIHOOD_GAIN = 1e-6


def count_phone_ngrams(phone_graphs: Iterable[PhoneGraph], order: int) -> dict[PhoneNgram, float]:
    """Return the expected n-gram counts over the paths of acyclic phone graphs.

    The history at an utterance's start is padded with BOUNDARY_ID.
    """
    counts: dict[PhoneNgram, float] = defaultdict(float)
    for phone_graph in phone_graphs:
        node_phones = phone_graph.phone.tolist()
        sources = phone_graph.arcs[:, 0]
        arc_probabilities = np.exp(-phone_graph.cost, dtype=float)
        arc_probabilities /= np.bincount(sources, arc_probabilities)[sources]
        # For each node, the probability of reaching it with each history.
        node_histories: list[dict[PhoneNgram, float]] = [defaultdict(float) for _ in node_phones]
        node_histories[0][(BOUNDARY_ID,) * (order - 1)] = 1
        for (source, target), arc_probability in zip(
            phone_graph.arcs.tolist(), arc_probabilities.tolist(), strict=True
        ):
            for history, history_probability in node_histories[source].items():
                ngram = (*history, node_phones[target])
                probability = history_probability * arc_probability
                counts[ngram] += probability
                node_histories[target][ngram[1:]] += probability
    return counts


def build_phone_lm_graph(counts: Mapping[PhoneNgram, float], max_long_histories: int) -> PhoneGraph:
    """Build a graph with a node for each history, and relative frequencies as arc probabilities.

    At most `max_long_histories` histories keep three phones. The others are truncated to two.
    """
    long_histories = _select_long_histories(counts, max_long_histories)
    order = len(next(iter(counts)))
    short_history_length = min(order - 1, 2)

    def truncate_history(history: PhoneNgram) -> PhoneNgram:
        if history[-3:] in long_histories:
            return history[-3:]
        return history[-short_history_length:]

    counts_by_history: dict[PhoneNgram, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for ngram, count in sorted(counts.items()):
        counts_by_history[truncate_history(ngram[:-1])][ngram[-1]] += count
    # The start history sorts first, so it is node 0.
    history_nodes = {history: node for node, history in enumerate(counts_by_history)}
    final_node = len(history_nodes)

    arcs = []
    for history, phone_counts in counts_by_history.items():
        history_count = sum(phone_counts.values())
        for phone, count in phone_counts.items():
            if phone == BOUNDARY_ID:
                target = final_node
            else:
                target = history_nodes[truncate_history((*history, phone))]
            arcs.append((history_nodes[history], target, math.log(history_count / count)))
    node_phones = [history[-1] for history in history_nodes] + [BOUNDARY_ID]
    return PhoneGraph.from_arcs(node_phones, arcs)


def _select_long_histories(counts: Mapping[PhoneNgram, float], max_count: int) -> set[PhoneNgram]:
    """Return the three-phone histories with the largest likelihood gains over two-phone ones."""
    history_counts: dict[PhoneNgram, float] = defaultdict(float)
    suffix_counts: dict[PhoneNgram, float] = defaultdict(float)
    for ngram, count in counts.items():
        history_counts[ngram[:-1]] += count
        history_counts[ngram[1:-1]] += count
        suffix_counts[ngram[1:]] += count
    gains: dict[PhoneNgram, float] = defaultdict(float)
    for ngram, count in sorted(counts.items()):
        if len(ngram) == 4 and ngram[1] != BOUNDARY_ID:
            long_probability = count / history_counts[ngram[:-1]]
            short_probability = suffix_counts[ngram[1:]] / history_counts[ngram[1:-1]]
            gains[ngram[:-1]] += count * math.log(long_probability / short_probability)
    best_histories = sorted(gains, key=gains.__getitem__, reverse=True)[:max_count]
    return {history for history in best_histories if gains[history] > _MIN_LIKELIHOOD_GAIN}
