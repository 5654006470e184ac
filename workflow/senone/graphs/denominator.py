"""The denominator graph of lattice-free MMI (LF-MMI), laid out for the forward-backward."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from senone.graphs.graph import Graph
from senone.utils.types import Float32Array, Float64Array, Int32Array

_INITIAL_PROBABILITY_STEPS = 100
_MIN_INITIAL_PROBABILITY = 1e-10


class AdjacencyList(NamedTuple):
    """Each state's incoming arcs, or each state's outgoing arcs, with states sorted by degree."""

    state_order: NDArray[np.uint32]  # [states]
    first_arc: NDArray[np.uint32]  # [states + 1], indexed like `state_order`
    neighbor: NDArray[np.uint32]  # [arcs], the state at the arc's other end
    weight: Float32Array  # [arcs], probabilities

    @classmethod
    def from_arcs(
        cls, states: Int32Array, neighbors: Int32Array, weights: Float32Array, state_count: int
    ) -> "AdjacencyList":
        """Group arcs by their entry in `states`. The three arrays have one entry per arc."""
        degrees = np.bincount(states, minlength=state_count)
        state_order = np.argsort(degrees, kind="stable")
        arc_order = np.lexsort((states, degrees[states]))
        first_arc = np.cumsum(np.pad(degrees[state_order], (1, 0)))
        return cls(
            state_order=state_order.astype(np.uint32),
            first_arc=first_arc.astype(np.uint32),
            neighbor=neighbors[arc_order].astype(np.uint32),
            weight=weights[arc_order],
        )


class DenominatorGraph(NamedTuple):
    """The emitting states of a phone LM's graph. Every state is final."""

    pdf: NDArray[np.uint32]  # [states]
    initial: Float32Array  # [states], the weights on the first frame, and those of the leaky HMM
    incoming: AdjacencyList
    outgoing: AdjacencyList

    @classmethod
    def from_graph(cls, graph: Graph) -> "DenominatorGraph":
        """Convert a graph whose only non-emitting state is the start state.

        A chunk can start anywhere in an utterance, so the initial weights are those one arc after
        the average state distribution of the graph's first frames.
        """
        state_count = len(graph.pdf)
        sources = np.repeat(np.arange(state_count + 1, dtype=np.int32), np.diff(graph.first_arc))
        weights = np.exp(-graph.cost)
        occupancy = _compute_average_occupancy(sources, graph.target, weights, state_count)
        initial = np.bincount(graph.target, occupancy[sources] * weights, state_count)

        has_emitting_source = sources < state_count
        sources = sources[has_emitting_source]
        targets = graph.target[has_emitting_source]
        weights = weights[has_emitting_source]
        return cls(
            pdf=graph.pdf.astype(np.uint32),
            initial=np.maximum(initial, _MIN_INITIAL_PROBABILITY).astype(np.float32),
            incoming=AdjacencyList.from_arcs(targets, sources, weights, state_count),
            outgoing=AdjacencyList.from_arcs(sources, targets, weights, state_count),
        )


def _compute_average_occupancy(
    sources: Int32Array, targets: Int32Array, weights: Float32Array, start_state: int
) -> Float64Array:
    """Return the state distribution, averaged over the first steps from `start_state`.

    `start_state` must be the highest state id.
    """
    state_count = start_state + 1
    arc_probabilities = weights / np.bincount(sources, weights)[sources]
    distribution: NDArray[Any] = np.zeros(state_count)
    distribution[start_state] = 1
    average = np.zeros(state_count)
    for _ in range(_INITIAL_PROBABILITY_STEPS):
        average += distribution / _INITIAL_PROBABILITY_STEPS
        distribution = np.bincount(targets, distribution[sources] * arc_probabilities, state_count)
        distribution = distribution / distribution.sum()
    return average
