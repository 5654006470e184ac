"""Decoding: one beam search builds a lattice, which is then rescored with many LM weights."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from senone.decoding.beam_search import (
    TOKEN_DTYPE,
    TokenArray,
    Trellis,
    ensure_capacity,
    run_beam_search,
)
from senone.decoding.emissions import Mixtures
from senone.graphs.graph import Graph
from senone.utils.jit import compile_inline, compile_kernel
from senone.utils.simd import (
    LANE_COUNT,
    broadcast_scalar,
    compute_vector_max,
    load_vector,
    store_vector,
)
from senone.utils.types import Array, Float32Array, Float64Array, Int32Array, Int64Array

# A lattice's node 0 is the end and its last node is the start. Links lead to lower node ids.
# Node n has links[nodes[n - 1].link_end : nodes[n].link_end]. Its `backward_cost` is its acoustic
# cost plus the lowest cost from there to the end.
_NODE_DTYPE = np.dtype(
    [("state", "u4"), ("link_end", "u4"), ("acoustic_cost", "f4"), ("backward_cost", "f8")],
    align=True,
)
_LINK_DTYPE = np.dtype(
    [("target", "u4"), ("word", "i4"), ("graph_cost", "f4"), ("acoustic_cost", "f4")]
)
NodeArray = Array
LinkArray = Array

_ROUNDING_MARGIN = 1e-3  # Keeps the best path in the lattice even if `lattice_beam` is 0.
_TOKEN_INDEX_MASK = 0xFFFFFFFF  # A sort key is state << 32 | token index.


class BeamSearchConfig(NamedTuple):
    """The fields of `DecodeConfig` that one search reads. Beams are in scaled costs."""

    acoustic_scale: float
    beam: float
    max_active: int
    lattice_beam: float


class DecoderBuffers:
    """Reusable memory for one thread's decoding with any of `graphs`.

    The page faults of new buffers would take longer than a search.
    """

    def __init__(self, *graphs: Graph) -> None:
        state_count = max(len(graph.final) for graph in graphs)
        self.tokens = np.empty(2**21, TOKEN_DTYPE)
        self.nodes = np.empty(2**18, _NODE_DTYPE)
        self.links = np.empty(2**19, _LINK_DTYPE)
        self.token_indices = np.empty(state_count, np.uint32)
        self.state_nodes = np.zeros(state_count, np.int32)  # All zero between utterances.


def decode_utterance(
    graph: Graph,
    mixtures: Mixtures,
    frames: Float32Array,
    config: BeamSearchConfig,
    weights: Float64Array,
    buffers: DecoderBuffers | None = None,
) -> list[list[int]]:
    """Return the best word ids for each (LM weight, word insertion penalty) row of `weights`.

    If no path reaches a final state, the best partial path is used.
    """
    if buffers is None:
        buffers = DecoderBuffers(graph)
    acoustic_scale = float(config.acoustic_scale)
    trellis = run_beam_search(
        graph,
        mixtures,
        frames,
        acoustic_scale,
        float(config.beam),
        config.max_active,
        buffers.tokens,
        buffers.token_indices,
        keep_lattice=True,
    )
    buffers.tokens = trellis.tokens
    buffers.nodes, buffers.links, node_count = _build_lattice(
        graph,
        trellis,
        float(config.lattice_beam),
        buffers.nodes,
        buffers.links,
        buffers.state_nodes,
    )
    lm_weights, word_penalties = weights.T
    rescoring_weights = np.ones((2, len(weights) + LANE_COUNT), np.float32)
    rescoring_weights[0, : len(weights)] = 1 / (lm_weights * acoustic_scale)
    rescoring_weights[1, : len(weights)] = word_penalties
    words, offsets = _rescore_lattice(buffers.nodes[:node_count], buffers.links, rescoring_weights)
    return [words[begin:end].tolist() for begin, end in pairwise(offsets.tolist())]


@compile_kernel
def _rescore_lattice(
    nodes: NodeArray, links: LinkArray, weights: Float32Array
) -> tuple[Int32Array, Int32Array]:
    """Return the concatenated words of the best paths, and the offsets that delimit the paths.

    `weights` has a row of acoustic weights and a row of word penalties, with one column for each
    path and LANE_COUNT columns of padding.
    """
    path_count = weights.shape[1] - LANE_COUNT
    words = np.empty(path_count * 64, np.int32)
    offsets = np.zeros(path_count + 1, np.int32)
    # The last row is the work buffer of `_trace_best_path`.
    node_scores = np.empty((len(nodes) + 1, LANE_COUNT), np.float32)
    path_words = np.empty(len(nodes), np.int32)
    for path in range(path_count):
        if path % LANE_COUNT == 0:
            _compute_node_scores(nodes, links, weights, path, node_scores)
        word_count = _trace_best_path(nodes, links, weights, path, node_scores, path_words)
        words = ensure_capacity(words, np.int64(offsets[path]), offsets[path] + word_count)
        for index in range(word_count):
            words[offsets[path] + index] = path_words[index]
        offsets[path + 1] = offsets[path] + word_count
    return words, offsets


@compile_inline
def _compute_link_scores(
    link: Any, weights: Float32Array, first_path: int, node_scores: Float32Array
) -> Any:
    """Return the negated lowest cost to the end via `link`, for LANE_COUNT columns of `weights`."""
    acoustic_weights = load_vector(weights, first_path)
    word_penalties = load_vector(weights, weights.shape[1] + first_path)
    has_word = link.word > 0
    costs = acoustic_weights * link.acoustic_cost + word_penalties * has_word + link.graph_cost
    return load_vector(node_scores, link.target * LANE_COUNT) - costs


@compile_inline
def _compute_node_scores(
    nodes: NodeArray,
    links: LinkArray,
    weights: Float32Array,
    first_path: int,
    node_scores: Float32Array,
) -> None:
    """Write each node's negated lowest cost to the end, for LANE_COUNT columns of `weights`."""
    store_vector(node_scores, 0, broadcast_scalar(0))
    for node in range(1, len(nodes)):
        best_scores = broadcast_scalar(-np.inf)
        for link in range(nodes[node - 1].link_end, nodes[node].link_end):
            link_scores = _compute_link_scores(links[link], weights, first_path, node_scores)
            best_scores = compute_vector_max(best_scores, link_scores)
        store_vector(node_scores, node * LANE_COUNT, best_scores)


@compile_inline
def _trace_best_path(
    nodes: NodeArray,
    links: LinkArray,
    weights: Float32Array,
    path: int,
    node_scores: Float32Array,
    words: Int32Array,
) -> int:
    """Write the best path's words for column `path` of `weights`, and return their count."""
    lane = path % LANE_COUNT
    node = len(nodes) - 1
    word_count = 0
    while node:
        best_score = -np.inf
        best_link = nodes[node - 1].link_end
        for link in range(nodes[node - 1].link_end, nodes[node].link_end):
            link_scores = _compute_link_scores(links[link], weights, path - lane, node_scores)
            store_vector(node_scores, len(nodes) * LANE_COUNT, link_scores)
            if node_scores[-1, lane] > best_score:
                best_score = node_scores[-1, lane]
                best_link = link
        node = links[best_link].target
        words[word_count] = links[best_link].word
        word_count += links[best_link].word > 0
    return word_count


@compile_kernel
def _build_lattice(
    graph: Graph,
    trellis: Trellis,
    lattice_beam: float,
    nodes: NodeArray,
    links: LinkArray,
    state_nodes: Int32Array,
) -> tuple[NodeArray, LinkArray, int]:
    """Traverse the trellis backwards, keeping the paths within `lattice_beam` of the best.

    Return `nodes` and `links`, or larger buffers, and the node count. During a frame,
    `state_nodes` has the node of each emitting state on the next frame, and that of each
    non-emitting state on this frame, or 0.
    """
    tokens = trellis.tokens
    first_token = trellis.first_token
    emitting_count = len(graph.pdf)
    last_frame = len(first_token) - 2
    best_final_cost = np.inf
    best_partial_cost = np.inf
    for token in tokens[first_token[-2] : first_token[-1]]:
        best_final_cost = min(best_final_cost, token.cost + graph.final[token.state])
        best_partial_cost = min(best_partial_cost, token.cost)
    if best_partial_cost == np.inf:
        return nodes, links, 1
    reached_final = best_final_cost < np.inf
    best_cost = best_final_cost if reached_final else best_partial_cost
    max_cost = lattice_beam + _ROUNDING_MARGIN + best_cost

    nodes[0].link_end = 0
    nodes[0].acoustic_cost = 0
    nodes[0].backward_cost = 0
    node_count = 1
    next_frame_first_node = 1
    keys = np.empty(0, np.int64)
    for frame in range(last_frame, -1, -1):
        frame_tokens = tokens[first_token[frame] : first_token[frame + 1]]
        first_node = node_count
        is_last_frame = frame == last_frame
        keys = ensure_capacity(keys, np.int64(0), len(frame_tokens))
        emitting_end = len(frame_tokens)
        while emitting_end and frame_tokens[emitting_end - 1].state >= emitting_count:
            emitting_end -= 1
        for group in frame_tokens[emitting_end:], frame_tokens[:emitting_end]:
            key_count, max_new_links = _select_tokens(
                graph, group, state_nodes, is_last_frame, keys
            )
            link_count = np.int64(nodes[node_count - 1].link_end)
            nodes = ensure_capacity(nodes, node_count, node_count + key_count)
            links = ensure_capacity(links, link_count, link_count + max_new_links)
            for key in keys[:key_count]:
                token = group[key & _TOKEN_INDEX_MASK]
                final_cost = np.inf
                if is_last_frame:
                    final_cost = graph.final[token.state] if reached_final else 0.0
                node_count += _add_node(
                    graph, token, final_cost, max_cost, nodes, links, node_count, state_nodes
                )
        for node in range(next_frame_first_node, node_count):
            state_nodes[nodes[node].state] = 0
        for node in range(first_node, node_count):
            if nodes[node].state < emitting_count:
                state_nodes[nodes[node].state] = node
        next_frame_first_node = first_node
    return nodes, links, node_count


@compile_inline
def _select_tokens(
    graph: Graph, tokens: TokenArray, state_nodes: Int32Array, select_all: bool, keys: Int64Array
) -> tuple[int, int]:
    """Write to `keys` the tokens that may have a link to a lattice node.

    Either all of `tokens` are emitting or none is. Non-emitting tokens are sorted by descending
    state, so that each follows its successors on the same frame, and are marked with -1 in
    `state_nodes`. Return the key count, and an upper bound on the number of their links.
    """
    key_count = 0
    max_link_count = 0
    previous_key_count = -1
    is_nonemitting = len(tokens) > 0 and tokens[0].state >= len(graph.pdf)
    # Selecting a non-emitting token can make others eligible, so repeat until nothing changes.
    while previous_key_count < 0 or (is_nonemitting and key_count > previous_key_count):
        previous_key_count = key_count
        for index in range(len(tokens) - 1, -1, -1):
            state = tokens[np.uint32(index)].state
            has_successor = np.int32(select_all)
            first_arc = np.uint32(graph.first_arc[state])
            end_arc = np.uint32(graph.first_arc[state + 1])
            for arc in range(first_arc, end_arc):
                has_successor |= state_nodes[np.uint32(graph.target[arc])]
            if not has_successor or tokens[index].cost == np.inf:
                continue
            if is_nonemitting and state_nodes[state]:
                continue
            key = np.int64(state) << 32 | index
            position = key_count
            if is_nonemitting:
                state_nodes[state] = -1
                while position and keys[position - 1] < key:
                    keys[position] = keys[position - 1]
                    position -= 1
            keys[position] = key
            key_count += 1
            max_link_count += int(end_arc - first_arc) + 1
    return key_count, max_link_count


@compile_inline
def _add_node(
    graph: Graph,
    token: Any,
    final_cost: float,
    max_cost: float,
    nodes: NodeArray,
    links: LinkArray,
    node_id: int,
    state_nodes: Int32Array,
) -> bool:
    """Write `token` as node `node_id`, with the links whose paths cost at most `max_cost`.

    Return whether it has any link. If not, the next node overwrites it.
    """
    state = token.state
    max_remaining_cost = max_cost - token.cost
    best_cost = np.inf
    link_end = nodes[node_id - 1].link_end
    if final_cost <= max_remaining_cost and final_cost < np.inf:
        link = links[link_end]
        link.target = 0
        link.word = 0
        link.graph_cost = final_cost
        link.acoustic_cost = 0.0
        best_cost = final_cost
        link_end += 1
    for arc in range(graph.first_arc[state], graph.first_arc[state + 1]):
        target = np.uint32(state_nodes[np.uint32(graph.target[arc])])
        if not target:
            continue
        remaining_cost = graph.cost[arc] + nodes[target].backward_cost
        if remaining_cost <= max_remaining_cost:
            link = links[link_end]
            link.target = target
            link.word = graph.word[arc]
            link.graph_cost = graph.cost[arc]
            link.acoustic_cost = nodes[target].acoustic_cost
            best_cost = min(best_cost, remaining_cost)
            link_end += 1
    has_link = best_cost < np.inf
    if state >= len(graph.pdf):
        state_nodes[state] = node_id if has_link else 0
    node = nodes[node_id]
    node.state = state
    node.link_end = link_end
    node.acoustic_cost = token.acoustic_cost
    node.backward_cost = best_cost + token.acoustic_cost
    return bool(has_link)
