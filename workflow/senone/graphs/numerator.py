"""Numerator graphs for sequence training: their stored tables, and their division into chunks."""

from typing import NamedTuple

import numpy as np

from senone.graphs.graph import Graph
from senone.utils.jit import compile_kernel
from senone.utils.types import BoolArray, Float32Array, Int32Array, Int64Array

# An utterance's graph is stored as a table, with a row per state and then a row per arc.
TABLE_COLUMN_COUNT = 6
PDF_COLUMN = 0  # -1 in an arc's row.
# A state's row has the range of input frames that it may cover, and three costs.
_BEGIN_FRAME_COLUMN = 1
_END_FRAME_COLUMN = 2
_CHUNK_START_COST_COLUMN = 3  # For a chunk that starts in this state in mid-utterance.
_START_COST_COLUMN = 4
_FINAL_COST_COLUMN = 5
# The arcs' rows are sorted by source.
_SOURCE_COLUMN = 1
_TARGET_COLUMN = 2
_ARC_COST_COLUMN = 3

_UNREACHABLE_FRAME = 1 << 40


class NumeratorGraph(NamedTuple):
    """The part of an utterance's graph that one example can use.

    All states are emitting, and each arc leads to its source or to a higher state id.
    """

    pdf: Int32Array  # [states]
    window: Int32Array  # [states, 2], the [begin, end) of the example's frames that it may cover
    initial: Float32Array  # [states], costs
    final: Float32Array  # [states], costs
    first_arc: Int32Array  # [states + 1]
    target: Int32Array  # [arcs]
    cost: Float32Array  # [arcs]


def encode_numerator_table(
    graph: Graph, frame_ranges: Int32Array, entry_costs: Float32Array | None = None
) -> Float32Array:
    """Return the stored table of a transcript graph.

    `frame_ranges` has each emitting state's [begin, end) in input frames. `entry_costs` has the
    cost of starting a chunk in each, which is 0 by default. If it is given, it also replaces the
    costs of the start state's arcs.
    """
    state_count = len(graph.pdf)
    arc_count = graph.first_arc[-2]  # The arcs of the start state, which is last, get no rows.
    table = np.zeros((state_count + arc_count, TABLE_COLUMN_COUNT), np.float32)

    state_rows = table[:state_count]
    state_rows[:, PDF_COLUMN] = graph.pdf
    state_rows[:, _BEGIN_FRAME_COLUMN : _END_FRAME_COLUMN + 1] = frame_ranges
    state_rows[:, _FINAL_COST_COLUMN] = graph.final[:-1]
    state_rows[:, _START_COST_COLUMN] = np.inf
    initial_states = graph.target[arc_count:]
    if entry_costs is None:
        state_rows[initial_states, _START_COST_COLUMN] = graph.cost[arc_count:]
    else:
        state_rows[initial_states, _START_COST_COLUMN] = entry_costs[initial_states]
        state_rows[:, _CHUNK_START_COST_COLUMN] = entry_costs

    arc_rows = table[state_count:]
    arc_rows[:, PDF_COLUMN] = -1
    arc_rows[:, _SOURCE_COLUMN] = np.repeat(np.arange(state_count), np.diff(graph.first_arc[:-1]))
    arc_rows[:, _TARGET_COLUMN] = graph.target[:arc_count]
    arc_rows[:, _ARC_COST_COLUMN] = graph.cost[:arc_count]
    return table


def intersect_with_denominator(graph: Graph, denominator: Graph) -> tuple[Graph, Int32Array]:
    """Intersect a transcript graph with a deterministic denominator graph.

    The result has the denominator's arc costs. Also return an [emitting states, 2] array with
    each state's ids in `graph` and in `denominator`.
    """
    state_pairs, arcs = _find_state_pairs(graph, denominator)
    sources, targets, denominator_arcs = arcs.T
    emitting_pairs = state_pairs[:-1]
    is_final = graph.final[state_pairs[:, 0]] < np.inf
    intersection = Graph(
        pdf=graph.pdf[emitting_pairs[:, 0]],
        hmm_state=graph.hmm_state[emitting_pairs[:, 0]],
        final=np.where(is_final, 0, np.inf).astype(np.float32),
        first_arc=np.searchsorted(sources, np.arange(len(state_pairs) + 1)).astype(np.int32),
        target=targets,
        cost=denominator.cost[denominator_arcs],
        word=np.zeros_like(targets),
    )
    return intersection, emitting_pairs


@compile_kernel
def _find_state_pairs(graph: Graph, denominator: Graph) -> tuple[Int32Array, Int32Array]:
    """Return the reachable pairs of states, with the start pair last, and the arcs between them.

    An arc is a row of source pair, target pair and denominator arc. Arcs are sorted by source.
    """
    # Numba cannot type an empty list, so each one here is an empty slice of a typed list.
    start_state = len(graph.pdf)
    state_count = start_state + 1
    paired_states = [[0][:0] for _ in range(state_count)]  # Denominator states, by `graph` state.
    paired_states[start_state].append(len(denominator.pdf))
    # Each end of an arc is a state of `graph` and an index into its `paired_states`.
    pair_arcs = [(0, 0, 0, 0, 0)][:0]
    for position in range(-1, start_state):
        state = position % state_count  # The start state first, then in topological order.
        for source_index, denominator_state in enumerate(paired_states[state]):
            first_arc = denominator.first_arc[denominator_state]
            end_arc = denominator.first_arc[denominator_state + 1]
            for target in graph.target[graph.first_arc[state] : graph.first_arc[state + 1]]:
                for arc in range(first_arc, end_arc):
                    denominator_target = np.int64(denominator.target[arc])
                    if denominator.hmm_state[denominator_target] != graph.hmm_state[target]:
                        continue
                    if denominator_target not in paired_states[target]:
                        paired_states[target].append(denominator_target)
                    target_index = paired_states[target].index(denominator_target)
                    pair_arcs.append((state, source_index, target, target_index, arc))

    first_pair = np.cumsum(np.array([0] + [len(states) for states in paired_states]))
    arcs = np.empty((len(pair_arcs), 3), np.int32)
    for row, (state, source_index, target, target_index, arc) in enumerate(pair_arcs):
        arcs[row, 0] = first_pair[state] + source_index
        arcs[row, 1] = first_pair[target] + target_index
        arcs[row, 2] = arc
    pairs = [(state, paired) for state in range(state_count) for paired in paired_states[state]]
    return np.array(pairs, np.int32), arcs[np.argsort(arcs[:, 0], kind="mergesort")]


@compile_kernel
def extract_numerator_chunk(
    table: Float32Array,
    subsampling: float,
    tolerance: int,
    output_count: int,
    chunk_begin: int,
    chunk_end: int,
) -> NumeratorGraph:
    """Return the graph for the output frames [`chunk_begin`, `chunk_end`) of a stored table.

    The utterance has `output_count` output frames, which are `subsampling` input frames apart.
    A state may exceed its stored frame range by `tolerance` input frames. If no path fits the
    utterance, the graph has no states.
    """
    state_count = int((table[:, PDF_COLUMN] >= 0).sum())
    state_rows = table[:state_count]
    arc_rows = table[state_count:]
    is_initial = state_rows[:, _START_COST_COLUMN] < np.inf
    is_final = state_rows[:, _FINAL_COST_COLUMN] < np.inf
    sources = arc_rows[:, _SOURCE_COLUMN].astype(np.int32)
    targets = arc_rows[:, _TARGET_COLUMN].astype(np.int32)

    # Each state's range of output frames, narrowed to those on a complete path.
    input_begin = state_rows[:, _BEGIN_FRAME_COLUMN] - tolerance
    input_end = state_rows[:, _END_FRAME_COLUMN] + tolerance
    allowed_begin = np.ceil(input_begin / subsampling).astype(np.int64)
    allowed_end = np.minimum(np.ceil(input_end / subsampling).astype(np.int64), output_count)
    allowed_end[is_final] = output_count
    forward_begin, forward_end = _find_reachable_frames(
        sources, targets, is_initial, allowed_begin, allowed_end
    )
    reversed_begin, reversed_end = _find_reachable_frames(
        targets[::-1].copy(),
        sources[::-1].copy(),
        is_final,
        output_count - allowed_end,
        output_count - np.maximum(allowed_begin, 0),
    )
    begin = np.maximum(forward_begin, output_count - reversed_end)
    end = np.minimum(forward_end, output_count - reversed_begin)

    kept_states = np.flatnonzero((begin < end) & (begin < chunk_end) & (end > chunk_begin))
    new_state_ids = np.full(state_count, -1, np.int32)
    windows = np.empty((len(kept_states), 2), np.int32)
    initial_costs = np.empty(len(kept_states), np.float32)
    final_costs = np.zeros(len(kept_states), np.float32)
    initial_cost_column = _CHUNK_START_COST_COLUMN if chunk_begin else _START_COST_COLUMN
    for new_state, state in enumerate(kept_states):
        new_state_ids[state] = new_state
        windows[new_state, 0] = max(begin[state], chunk_begin) - chunk_begin
        windows[new_state, 1] = min(end[state], chunk_end) - chunk_begin
        initial_costs[new_state] = state_rows[state, initial_cost_column]
        if chunk_end == output_count:
            final_costs[new_state] = state_rows[state, _FINAL_COST_COLUMN]

    arc_counts = np.zeros(len(kept_states) + 1, np.int32)  # Of state s, at index s + 1.
    new_targets = np.empty(len(arc_rows), np.int32)
    arc_costs = np.empty(len(arc_rows), np.float32)
    arc_count = 0
    for arc in range(len(arc_rows)):
        new_source = new_state_ids[sources[arc]]
        new_target = new_state_ids[targets[arc]]
        if new_source >= 0 and new_target >= 0:
            new_targets[arc_count] = new_target
            arc_costs[arc_count] = arc_rows[arc, _ARC_COST_COLUMN]
            arc_counts[new_source + 1] += 1
            arc_count += 1
    return NumeratorGraph(
        state_rows[kept_states, PDF_COLUMN].astype(np.int32),
        windows,
        initial_costs,
        final_costs,
        np.cumsum(arc_counts).astype(np.int32),
        new_targets[:arc_count],
        arc_costs[:arc_count],
    )


@compile_kernel
def _find_reachable_frames(
    sources: Int32Array,
    targets: Int32Array,
    is_initial: BoolArray,
    allowed_begin: Int64Array,
    allowed_end: Int64Array,
) -> tuple[Int64Array, Int64Array]:
    """Return the [begin, end) of the frames in which a path from the start can be in each state.

    The arcs are in topological order, and each state is limited to its allowed range.
    """
    begin = np.where(is_initial & (allowed_begin <= 0), 0, _UNREACHABLE_FRAME)
    end = np.ones(len(is_initial), np.int64)
    for source, target in zip(sources, targets):  # noqa: B905  # Numba does not support `strict`.
        if source == target:
            end[source] = allowed_end[source]
    for source, target in zip(sources, targets):  # noqa: B905
        entry_begin = max(begin[source] + 1, allowed_begin[target])
        entry_end = min(end[source] + 1, allowed_end[target])
        if entry_begin < entry_end:
            begin[target] = min(begin[target], entry_begin)
            end[target] = max(end[target], entry_end)
    return begin, end
