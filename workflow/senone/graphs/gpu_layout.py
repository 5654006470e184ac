"""Numerator and denominator graphs laid out for the GPU kernel, which takes blocks of states."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from senone.graphs.denominator import DenominatorGraph
from senone.graphs.numerator import NumeratorGraph
from senone.utils.jit import compile_kernel
from senone.utils.types import Array, Int64Array

LOG_ZERO = -1e30  # A finite substitute for ln 0.
_FORWARD, _BACKWARD = range(2)  # The indices of the direction axis.

ArrayType = TypeVar("ArrayType")  # A NumPy array, or a tensor on the GPU.


class BlockedGraphs(NamedTuple, Generic[ArrayType]):
    """A batch of graphs, each in both directions, padded to the same number of states.

    States are sorted by degree and divided into blocks. A block's arcs are stored as rows with
    one arc for each of its states, so one frame's update is a gather and a sum of rows.
    """

    state_order: ArrayType  # [graphs, 2, states]
    first_row: ArrayType  # [graphs * 2 * blocks + 1], each block's first row
    neighbor: ArrayType  # [rows, block size], the state at the arc's other end
    weight: ArrayType  # [rows, block size]
    pdf: ArrayType  # [graphs, states]
    initial: ArrayType  # [graphs, 2, states], the initial weights and the final weights
    window: ArrayType  # [graphs, 2, states], the begin frames and the end frames


def build_blocked_numerators(
    graphs: Sequence[NumeratorGraph], block_size: int
) -> BlockedGraphs[Array]:
    """Lay out a batch of numerator graphs. The weights are log probabilities."""
    concatenated = NumeratorGraph(*map(np.concatenate, zip(*graphs, strict=True)))
    state_counts = np.array([len(graph.pdf) for graph in graphs])
    return _build_blocked_graphs(concatenated, state_counts, block_size)


def build_blocked_denominator(graph: DenominatorGraph, block_size: int) -> BlockedGraphs[Array]:
    """Lay out a denominator graph. The weights are probabilities, and the windows are unused."""
    state_count = len(graph.pdf)
    arcs = graph.outgoing
    sources = arcs.state_order.repeat(np.diff(arcs.first_arc))
    arc_order = np.argsort(sources, kind="stable")
    first_arc = np.searchsorted(sources[arc_order], np.arange(state_count + 1))
    as_numerator = NumeratorGraph(
        pdf=graph.pdf.astype(np.int32),
        window=np.zeros((state_count, 2), np.int32),
        initial=-np.log(graph.initial),
        final=np.zeros(state_count, np.float32),
        first_arc=first_arc.astype(np.int32),
        target=arcs.neighbor[arc_order].astype(np.int32),
        cost=-np.log(arcs.weight[arc_order]),
    )
    blocked = build_blocked_numerators([as_numerator], block_size)
    return blocked._replace(weight=np.exp(blocked.weight), initial=np.exp(blocked.initial))


@compile_kernel
def _build_blocked_graphs(
    concatenated: NumeratorGraph, state_counts: Int64Array, block_size: int
) -> BlockedGraphs[Array]:
    """Lay out graphs whose fields are concatenated. `state_counts` has each graph's size.

    A flat index is an index into a flattened [graphs, 2, padded states] array.
    """
    graph_count = len(state_counts)
    padded_size = (state_counts.max() // block_size + 1) * block_size
    pdfs = np.zeros((graph_count, padded_size), np.int32)
    windows = np.zeros((graph_count, 2, padded_size), np.int32)
    initial = np.full((graph_count, 2, padded_size), LOG_ZERO, np.float32)
    # For each arc and direction, the flat index of the state that the arc updates.
    arc_heads = np.empty((len(concatenated.target), 2), np.int64)
    degrees = np.zeros(graph_count * 2 * padded_size, np.int64)
    state_row = 0
    arc = 0
    for graph in range(graph_count):
        forward_offset = (2 * graph + _FORWARD) * padded_size
        backward_offset = (2 * graph + _BACKWARD) * padded_size
        for state in range(state_counts[graph]):
            pdfs[graph, state] = concatenated.pdf[state_row]
            windows[graph, 0, state] = concatenated.window[state_row, 0]
            windows[graph, 1, state] = concatenated.window[state_row, 1]
            initial[graph, _FORWARD, state] = max(-concatenated.initial[state_row], LOG_ZERO)
            initial[graph, _BACKWARD, state] = max(-concatenated.final[state_row], LOG_ZERO)
            arc_row = state_row + graph  # Each graph's `first_arc` has one extra entry.
            for _ in range(concatenated.first_arc[arc_row + 1] - concatenated.first_arc[arc_row]):
                arc_heads[arc, _FORWARD] = forward_offset + concatenated.target[arc]
                arc_heads[arc, _BACKWARD] = backward_offset + state
                degrees[arc_heads[arc, _FORWARD]] += 1
                degrees[arc_heads[arc, _BACKWARD]] += 1
                arc += 1
            state_row += 1

    state_order = np.empty(len(degrees), np.int32)
    sorted_positions = np.empty(len(degrees), np.int64)
    first_row = np.zeros(len(degrees) // block_size + 1, np.int32)
    for offset in range(0, len(degrees), padded_size):
        states_by_degree = np.argsort(degrees[offset : offset + padded_size], kind="mergesort")
        for position, state in enumerate(states_by_degree, offset):
            state_order[position] = state
            sorted_positions[offset + state] = position
            # The last state of a block has its highest degree, which is its row count.
            block = position // block_size
            first_row[block + 1] = first_row[block] + degrees[offset + state]

    neighbors = np.zeros((first_row[-1] + 1, block_size), np.int32)
    weights = np.full(neighbors.shape, LOG_ZERO, np.float32)
    for arc in range(len(arc_heads)):
        for direction in range(2):
            head = arc_heads[arc, direction]
            degrees[head] -= 1
            row = first_row[sorted_positions[head] // block_size] + degrees[head]
            column = sorted_positions[head] % block_size
            neighbors[row, column] = arc_heads[arc, 1 - direction] % padded_size
            weights[row, column] = -concatenated.cost[arc]
    return BlockedGraphs(
        state_order.reshape(graph_count, 2, padded_size),
        first_row,
        neighbors,
        weights,
        pdfs,
        initial,
        windows,
    )
