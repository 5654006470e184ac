"""Replace the phones of a deterministic CLG graph by their HMMs, and share equivalent states.

The phones that leave a CLG state form a prefix tree of units, with costs pushed towards its root.
A unit is one state of a left-to-right HMM, or the whole of any other HMM. Each tree is built from
its leaves, and reuses any existing unit with the same pdfs and arcs. This does the work of
composing with H, determinizing and minimizing, in one pass and with little more memory than the
result takes.
"""

from typing import NamedTuple

import numpy as np

from senone.graphs.graph import Graph
from senone.hmm.model import EXIT, Hmm
from senone.hmm.phones import MAX_STATES_PER_PHONE
from senone.hmm.tree import CENTER, find_pdfs
from senone.lm.ngram import find_unique_rows
from senone.utils.jit import compile_inline, compile_kernel
from senone.utils.types import Array, BoolArray, Float32Array, Int32Array, Int64Array

# Record arrays, as `openfst.convert_fst_to_arrays` returns them.
StateRecords = Array
ArcRecords = Array

# The columns of a unit type: its phone, its range of HMM states, and the pdfs by state index.
_PHONE_COLUMN, _FIRST_STATE_COLUMN, _STATE_COUNT_COLUMN, _FIRST_PDF_COLUMN = range(4)
# A CLG state with at most this many arcs is bypassed: its predecessors get copies of the arcs.
_MAX_BYPASSED_ARCS = 3
_COST_QUANTIZATION = 1024  # Costs are rounded to multiples of its inverse, so more units are equal.


class _UnitGraph(NamedTuple):
    """A graph whose first nodes are the CLG states. The other nodes are units."""

    unit_type: Int32Array  # [nodes], 0 for a CLG state
    arc_range: Int32Array  # [nodes, 2], the first arc and the end
    arcs: ArcRecords


def expand_hmms(
    hmm: Hmm,
    context_windows: list[list[int]],
    states: StateRecords,
    arcs: ArcRecords,
    start_state: int,
) -> Graph:
    """Return the HCLG graph for the `states` and `arcs` of CLG. `arcs` is overwritten.

    An arc's input label is an index into `context_windows`. A window of three phones is a
    triphone. Any other is epsilon or a disambiguation symbol, and consumes no frame.
    """
    clg_state_count = len(states)
    unit_types, unit_sequences, window_sequence_ids = _build_unit_sequences(hmm, context_windows)
    arcs["input"] = window_sequence_ids[arcs["input"]]
    _sort_arcs_by_input(states, arcs, len(unit_sequences))
    unit_graph = _build_unit_graph(states, arcs, unit_sequences)
    nonemitting_nodes = _select_nonemitting_nodes(states, arcs, unit_graph, start_state)

    unit_sizes = unit_types[unit_graph.unit_type[clg_state_count:], _STATE_COUNT_COLUMN]
    emitting_count = int(unit_sizes.sum())
    first_state = np.full(len(unit_graph.unit_type), -1, np.int32)
    first_state[clg_state_count:] = np.cumsum(unit_sizes) - unit_sizes
    first_state[nonemitting_nodes] = emitting_count + np.arange(len(nonemitting_nodes))
    final_costs = np.pad(
        states["final"][nonemitting_nodes], (emitting_count, 0), constant_values=np.inf
    )
    node_order = np.concatenate(
        [np.arange(clg_state_count, len(first_state)), nonemitting_nodes], dtype=np.int32
    )
    transition_costs = hmm.compute_transition_costs()

    def build_graph(arc_capacity: int) -> Graph:
        graph = Graph(
            pdf=np.zeros(emitting_count, np.int32),
            hmm_state=np.zeros(emitting_count, np.int32),
            final=final_costs,
            first_arc=np.zeros(len(final_costs) + 1, np.int32),
            target=np.zeros(arc_capacity, np.int32),
            cost=np.empty(arc_capacity, np.float32),
            word=np.zeros(arc_capacity, np.int32),
        )
        _fill_graph(
            unit_graph,
            node_order,
            first_state,
            unit_types,
            transition_costs,
            hmm.phones.state_counts,
            graph,
        )
        return graph

    arc_count = int(build_graph(arc_capacity=0).first_arc[-1])
    return build_graph(arc_count)


def _build_unit_sequences(
    hmm: Hmm, context_windows: list[list[int]]
) -> tuple[Int32Array, Int32Array, Int64Array]:
    """Split each context window's HMM into units.

    Return the table of unit types, the sorted unique sequences of unit types, and the index of
    each window's sequence. Type 0 has no states, and pads the sequences. Sequence 0 is empty.
    """
    # The extra first window ensures that the empty sequence exists.
    triphones = np.array(
        [window if len(window) == 3 else [0, 0, 0] for window in [[], *context_windows]], np.int32
    )
    phones = triphones[:, CENTER]
    state_counts = hmm.phones.state_counts[phones]
    all_state_indices = np.arange(MAX_STATES_PER_PHONE)
    window_indices, state_indices = np.nonzero(all_state_indices < state_counts[:, None])
    contexts = np.column_stack([triphones[window_indices], state_indices]).astype(np.int32)
    pdfs = np.zeros((len(triphones), MAX_STATES_PER_PHONE), np.int32)
    pdfs[window_indices, state_indices] = find_pdfs(hmm.tree, contexts)

    # In a left-to-right HMM, each state has exactly one transition besides its self-loop.
    is_self_loop = np.eye(MAX_STATES_PER_PHONE, MAX_STATES_PER_PHONE + 1, dtype=bool)
    forward_transition_counts = ((hmm.transitions > 0) & ~is_self_loop).sum(axis=(1, 2))
    is_left_to_right = (forward_transition_counts == hmm.phones.state_counts)[phones]

    starts_unit = is_left_to_right[window_indices] | (state_indices == 0)
    window_indices = window_indices[starts_unit]
    state_indices = state_indices[starts_unit]
    is_single_state = is_left_to_right[window_indices]
    is_state_in_unit = ~is_single_state[:, None] | (all_state_indices == state_indices[:, None])
    units = np.zeros((len(state_indices) + 1, _FIRST_PDF_COLUMN + MAX_STATES_PER_PHONE), np.int32)
    units[1:, _PHONE_COLUMN] = phones[window_indices]
    units[1:, _FIRST_STATE_COLUMN] = state_indices
    units[1:, _STATE_COUNT_COLUMN] = np.where(is_single_state, 1, state_counts[window_indices])
    units[1:, _FIRST_PDF_COLUMN:] = pdfs[window_indices] * is_state_in_unit
    unit_types, unit_type_ids = find_unique_rows(units)

    window_sequences = np.zeros((len(triphones), MAX_STATES_PER_PHONE), np.int32)
    window_sequences[window_indices, state_indices] = unit_type_ids[1:]
    unit_sequences, window_sequence_ids = find_unique_rows(window_sequences)
    return unit_types, unit_sequences, window_sequence_ids[1:]


def _sort_arcs_by_input(states: StateRecords, arcs: ArcRecords, label_count: int) -> None:
    """Sort each state's arcs by input label, in place."""
    sources = np.repeat(np.arange(len(states)), states["arc_count"])
    arcs[:] = arcs[np.argsort(sources * label_count + arcs["input"], kind="stable")]


@compile_kernel
def _build_unit_graph(
    states: StateRecords, arcs: ArcRecords, unit_sequences: Int32Array
) -> _UnitGraph:
    """Build each state's prefix tree. Its arcs are sorted by input, which is a sequence index."""
    max_unit_count = 1
    max_depth = 0
    for arc_index in range(len(arcs)):
        for depth in range(MAX_STATES_PER_PHONE):
            if unit_sequences[arcs[arc_index].input, depth]:
                max_unit_count += 1
                max_depth = max(max_depth, depth)
    # These sizes are upper bounds. Pages that are never written take no memory.
    unit_type = np.empty(len(states) + max_unit_count, np.int32)
    arc_range = np.empty((len(states) + max_unit_count, 2), np.int32)
    unit_arcs = np.empty(len(arcs) + max_unit_count, arcs.dtype)
    unit_graph = _UnitGraph(unit_type, arc_range, unit_arcs)
    hash_table = np.zeros(max_unit_count + max_unit_count // 4, np.int32)
    node_count = len(states)
    arc_count = 0
    for state in range(len(states)):
        first_arc = states[state].first_arc
        branches = arcs[first_arc : first_arc + states[state].arc_count].copy()
        for depth in range(max_depth, -1, -1):
            # Each group of branches with a common prefix becomes a unit and one branch to it.
            branch_count = 0
            begin = 0
            while begin < len(branches):
                sequence = unit_sequences[branches[begin].input]
                end = begin + 1
                if sequence[depth]:
                    while end < len(branches) and _has_same_prefix(
                        sequence, unit_sequences[branches[end].input], depth
                    ):
                        end += 1
                    group_cost = _push_costs(branches[begin:end], unit_arcs[arc_count:])
                    unit_type[node_count] = sequence[depth]
                    arc_range[node_count, 0] = arc_count
                    arc_range[node_count, 1] = arc_count + end - begin
                    branch = branches[begin]
                    branch.target = _intern_unit(unit_graph, hash_table, node_count)
                    branch.cost = group_cost
                    branch.output = 0
                    if branch.target == node_count:
                        node_count += 1
                        arc_count += end - begin
                branches[branch_count] = branches[begin]
                branch_count += 1
                begin = end
            branches = branches[:branch_count]
        unit_type[state] = 0
        arc_range[state, 0] = arc_count
        arc_range[state, 1] = arc_count + len(branches)
        for branch in branches:
            unit_arcs[arc_count] = branch
            arc_count += 1
    return _UnitGraph(unit_type[:node_count], arc_range[:node_count], unit_arcs[:arc_count])


@compile_inline
def _has_same_prefix(sequence: Int32Array, other_sequence: Int32Array, depth: int) -> bool:
    """Return whether the sequences are equal up to and including index `depth`."""
    is_equal = True
    for index in range(depth + 1):
        is_equal &= sequence[index] == other_sequence[index]
    return is_equal


@compile_inline
def _push_costs(branches: ArcRecords, output_arcs: ArcRecords) -> float:
    """Return the branches' total cost in the log semiring, and copy them with it subtracted."""
    min_cost = np.inf
    for branch in branches:
        min_cost = min(min_cost, branch.cost)
    probability_sum = 0.0
    for branch in branches:
        probability_sum += np.exp(min_cost - branch.cost)
    total_cost = min_cost - np.log(probability_sum)
    for index in range(len(branches)):
        residual_cost = branches[index].cost - total_cost
        output_arcs[index] = branches[index]
        output_arcs[index].cost = np.rint(residual_cost * _COST_QUANTIZATION) / _COST_QUANTIZATION
    return float(total_cost)


@compile_inline
def _intern_unit(unit_graph: _UnitGraph, hash_table: Int32Array, node: int) -> int:
    """Return an existing unit that equals `node`, or insert `node` and return it.

    The table uses linear probing, and 0 marks an empty slot.
    """
    arc_range = unit_graph.arc_range
    arcs = unit_graph.arcs[arc_range[node, 0] : arc_range[node, 1]]
    hash_value = np.int64(unit_graph.unit_type[node])
    for arc in arcs:
        arc_hash = arc.target + 7919 * arc.output + int(arc.cost * _COST_QUANTIZATION)
        hash_value = (hash_value * 1_000_003 + arc_hash) % 2**40
    slot = hash_value * 1_000_003 % len(hash_table)
    while hash_table[slot]:
        candidate = np.int64(hash_table[slot])
        candidate_arcs = unit_graph.arcs[arc_range[candidate, 0] : arc_range[candidate, 1]]
        has_same_type = unit_graph.unit_type[candidate] == unit_graph.unit_type[node]
        if has_same_type and len(candidate_arcs) == len(arcs):
            is_equal = True
            for index in range(len(arcs)):
                is_equal &= (
                    arcs[index].target == candidate_arcs[index].target
                    and arcs[index].output == candidate_arcs[index].output
                    and arcs[index].cost == candidate_arcs[index].cost
                )
            if is_equal:
                return int(candidate)
        slot = (slot + 1) % len(hash_table)
    hash_table[slot] = node
    return node


def _select_nonemitting_nodes(
    states: StateRecords, arcs: ArcRecords, unit_graph: _UnitGraph, start_state: int
) -> Int64Array:
    """Return the CLG states that are not bypassed, in the order that `Graph` requires."""
    is_epsilon = arcs["input"] == 0
    epsilon_sources = np.repeat(np.arange(len(states), dtype=np.int32), states["arc_count"])
    epsilon_sources = epsilon_sources[is_epsilon]
    epsilon_arcs = arcs[is_epsilon]
    arc_counts = np.diff(unit_graph.arc_range[: len(states)])[:, 0]
    is_kept = (arc_counts > _MAX_BYPASSED_ARCS) | (states["final"] < np.inf)
    is_kept[start_state] = True
    # Bypassing a state must not put two words on one arc, nor lead to another bypassed state.
    is_kept[epsilon_sources[epsilon_arcs["output"] > 0]] = True
    is_kept[epsilon_arcs["target"]] = True
    return _sort_topologically(is_kept, start_state, epsilon_sources, epsilon_arcs["target"])


def _sort_topologically(
    is_kept: BoolArray, start_state: int, sources: Int32Array, targets: Int32Array
) -> Int64Array:
    """Return the kept states, with `start_state` first and each arc's source before its target."""
    depths = np.ones(len(is_kept), np.int32)
    depths[start_state] = 0
    while (depths[targets] <= depths[sources]).any():
        np.maximum.at(depths, targets, depths[sources] + 1)
    return np.flatnonzero(is_kept)[np.argsort(depths[is_kept], kind="stable")]


@compile_kernel
def _fill_graph(
    unit_graph: _UnitGraph,
    node_order: Int32Array,
    first_state: Int32Array,
    unit_types: Int32Array,
    transition_costs: Float32Array,
    state_counts: Int32Array,
    graph: Graph,
) -> None:
    """Write the states and arcs of `graph`. If its arc arrays are empty, only count the arcs.

    `first_state` has each node's first state in `graph`, or -1 for a bypassed node.
    """
    arcs = unit_graph.arcs
    arc_range = unit_graph.arc_range
    arc_count = 0
    for node in node_order:
        unit_type = unit_types[unit_graph.unit_type[node]]
        phone = unit_type[_PHONE_COLUMN]
        first_index = unit_type[_FIRST_STATE_COLUMN]
        end_index = first_index + unit_type[_STATE_COUNT_COLUMN]
        # A CLG state has no HMM states, and becomes one non-emitting state.
        for state_index in range(first_index, max(end_index, 1)):
            state = first_state[node] + state_index - first_index
            exit_cost = 0.0
            if end_index:
                graph.pdf[state] = unit_type[_FIRST_PDF_COLUMN + state_index]
                graph.hmm_state[state] = phone * MAX_STATES_PER_PHONE + state_index
                destination = end_index if end_index < state_counts[phone] else EXIT
                exit_cost = transition_costs[phone, state_index, destination]
            for next_index in range(first_index, end_index):
                next_state = state + next_index - state_index
                transition_cost = transition_costs[phone, state_index, next_index]
                arc_count = _append_arc(graph, arc_count, next_state, transition_cost, 0)
            for arc in arcs[arc_range[node, 0] : arc_range[node, 1]]:
                cost = exit_cost + arc.cost
                target = first_state[arc.target]
                if target >= 0:
                    arc_count = _append_arc(graph, arc_count, target, cost, arc.output)
                    continue
                for next_arc in arcs[arc_range[arc.target, 0] : arc_range[arc.target, 1]]:
                    target = first_state[next_arc.target]
                    bypass_cost = cost + next_arc.cost
                    arc_count = _append_arc(graph, arc_count, target, bypass_cost, arc.output)
            graph.first_arc[state + 1] = arc_count


@compile_inline
def _append_arc(graph: Graph, arc_count: int, target: int, cost: float, word: int) -> int:
    """Append an arc unless its cost is infinite, and return the new arc count."""
    if not cost < np.inf:
        return arc_count
    if len(graph.target):
        graph.target[arc_count] = target
        graph.cost[arc_count] = cost
        graph.word[arc_count] = word
    return arc_count + 1
