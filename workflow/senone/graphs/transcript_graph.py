"""Expand a phone graph into a graph of context-dependent HMM states.

Building a transcript's graph takes less time than searching it, so alignment stores none.
"""

import numpy as np

from senone.graphs.graph import Graph
from senone.graphs.phone_graph import PhoneGraph
from senone.hmm.model import EXIT, Hmm
from senone.hmm.phones import MAX_STATES_PER_PHONE
from senone.hmm.tree import DecisionTree, find_pdf
from senone.utils.jit import compile_kernel
from senone.utils.types import Float32Array, Int32Array, Int64Array


class TranscriptGraphCompiler:
    """Expands phone graphs with one HMM. It is thread-safe."""

    def __init__(self, hmm: Hmm) -> None:
        self._tree = hmm.tree
        self._state_counts = hmm.phones.state_counts
        self._transition_costs = hmm.compute_transition_costs()

    def build_graph(self, phone_graph: PhoneGraph) -> tuple[Graph, Int32Array]:
        """Return the graph, and the node of `phone_graph` that each emitting state belongs to.

        The only non-emitting state is the start state, which is therefore the last state.
        """
        return _expand_phone_graph(
            phone_graph, self._tree, self._state_counts, self._transition_costs
        )


@compile_kernel
def _expand_phone_graph(
    phone_graph: PhoneGraph,
    tree: DecisionTree,
    state_counts: Int32Array,
    transition_costs: Float32Array,
) -> tuple[Graph, Int32Array]:
    """Replace each node by a copy of its HMM for each pair of left and right context classes.

    A context class is a set of neighboring phones for which the tree gives the same pdfs.
    """
    # Numba cannot type an empty list, so each one here is an empty slice of a typed list.
    phones = phone_graph.phone
    phone_arcs = phone_graph.arcs
    final_node = len(phones) - 1
    first_outgoing = np.zeros(len(phones) + 1, np.int64)
    incoming_by_node = [[0][:0] for _ in phones]
    for arc in range(len(phone_arcs)):
        first_outgoing[phone_arcs[arc, 0] + 1] = arc + 1
        incoming_by_node[phone_arcs[arc, 1]].append(arc)

    # Each arc's class as its target's left context, and as its source's right context.
    arc_left_class = np.zeros(len(phone_arcs), np.int64)
    arc_right_class = np.zeros(len(phone_arcs), np.int64)
    first_state = np.zeros(len(phones), np.int64)
    right_class_counts = np.ones(len(phones), np.int64)
    pdfs = [0][:0]
    states = [(0, 0, 0)][:0]  # Each state's node, right context class and index in its HMM.
    for node in range(1, final_node):
        phone = phones[node]
        incoming = incoming_by_node[node]
        first_arc_out = first_outgoing[node]
        outgoing_count = max(first_outgoing[node + 1] - first_arc_out, 0)
        pdf_table = np.empty((len(incoming), outgoing_count, state_counts[phone]), np.int64)
        for left, right, state_index in np.ndindex(pdf_table.shape):
            left_phone = phones[phone_arcs[incoming[left], 0]]
            right_phone = phones[phone_arcs[first_arc_out + right, 1]]
            pdf_table[left, right, state_index] = find_pdf(
                tree, left_phone, phone, right_phone, state_index
            )
        left_classes, left_representatives = _group_equal_slices(pdf_table, 0)
        right_classes, right_representatives = _group_equal_slices(pdf_table, 1)
        for left in range(len(incoming)):
            arc_left_class[incoming[left]] = left_classes[left]
        for right in range(outgoing_count):
            arc_right_class[first_arc_out + right] = right_classes[right]
        first_state[node] = len(pdfs)
        right_class_counts[node] = len(right_representatives)
        for left in left_representatives:
            for right_class, right in enumerate(right_representatives):
                for state_index in range(pdf_table.shape[2]):
                    pdfs.append(pdf_table[left, right, state_index])
                    states.append((node, right_class, state_index))
    states.append((0, 0, 0))  # The start state, which has only outgoing arcs.

    final_costs = np.full(len(states), np.inf, np.float32)
    first_arc = [0]
    targets = [0][:0]
    arc_costs = [0.0][:0]
    for state, (node, right_class, state_index) in enumerate(states):
        phone = phones[node]
        for next_index in range(state_counts[phone]):
            if transition_costs[phone, state_index, next_index] < np.inf:
                targets.append(state - state_index + next_index)
                arc_costs.append(transition_costs[phone, state_index, next_index])
        exit_cost = transition_costs[phone, state_index, EXIT] if node else 0.0
        for arc in range(first_outgoing[node], first_outgoing[node + 1]):
            if exit_cost == np.inf or arc_right_class[arc] != right_class:
                continue
            next_node = phone_arcs[arc, 1]
            cost = exit_cost + phone_graph.cost[arc]
            if next_node == final_node:
                final_costs[state] = cost
                continue
            first_copy = arc_left_class[arc] * right_class_counts[next_node]
            for copy in range(first_copy, first_copy + right_class_counts[next_node]):
                targets.append(first_state[next_node] + copy * state_counts[phones[next_node]])
                arc_costs.append(cost)
        first_arc.append(len(targets))

    emitting_states = states[:-1]
    hmm_states = [phones[node] * MAX_STATES_PER_PHONE + index for node, _, index in emitting_states]
    graph = Graph(
        np.array(pdfs, np.int32),
        np.array(hmm_states, np.int32),
        final_costs,
        np.array(first_arc, np.int32),
        np.array(targets, np.int32),
        np.array(arc_costs, np.float32),
        np.zeros(len(targets), np.int32),
    )
    return graph, np.array([node for node, _, _ in emitting_states], np.int32)


@compile_kernel
def _group_equal_slices(table: Int64Array, axis: int) -> tuple[list[int], list[int]]:
    """Group the equal slices of a 3-D table along axis 0 or 1.

    Return each slice's class, and the index of each class's first slice.
    """
    classes = [0][:0]
    representatives = [0][:0]
    for index in range(table.shape[axis]):
        slice_class = len(representatives)
        for candidate_class, representative in enumerate(representatives):
            is_equal = True
            for row, column in np.ndindex(table.shape[1 - axis], table.shape[2]):
                if axis == 0:
                    is_equal &= table[index, row, column] == table[representative, row, column]
                else:
                    is_equal &= table[row, index, column] == table[row, representative, column]
            if is_equal:
                slice_class = candidate_class
        if slice_class == len(representatives):
            representatives.append(index)
        classes.append(slice_class)
    return classes, representatives
