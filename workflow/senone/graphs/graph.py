"""The graph type that every search takes, and its stored form."""

from typing import NamedTuple

import numpy as np

from senone.formats import PathLike, load_arrays, save_arrays
from senone.formats.arrays import (
    ArrayDict,
    add_key_prefix,
    make_corrupt_file_error,
    strip_key_prefix,
)
from senone.utils.types import Float32Array, Int32Array

_ADAPTATION_GRAPH_PREFIX = "first"


class Graph(NamedTuple):
    """A weighted, state-labelled graph in flat arrays. Costs are negative natural logarithms.

    The first `len(pdf)` states are emitting: entering one consumes a frame. The others are
    non-emitting. The first non-emitting state is the start state, and an arc between two
    non-emitting states leads to a higher id. Self-loops are ordinary arcs.
    """

    pdf: Int32Array  # [emitting states]
    hmm_state: Int32Array  # [emitting states], phone * MAX_STATES_PER_PHONE + state index
    final: Float32Array  # [states], the final cost, which is infinite for a non-final state
    first_arc: Int32Array  # [states + 1]: state s has the arcs first_arc[s] to first_arc[s + 1]
    target: Int32Array  # [arcs]
    cost: Float32Array  # [arcs]
    word: Int32Array  # [arcs], the word id, or 0 for none


def is_valid_graph(graph: Graph, word_count: int) -> bool:
    """Return whether `graph` has the invariants that the kernels assume without checking."""
    index_arrays = graph.pdf, graph.hmm_state, graph.first_arc, graph.target, graph.word
    cost_arrays = graph.final, graph.cost
    emitting_count = graph.pdf.size
    state_count = graph.final.size
    arc_count = graph.target.size
    has_valid_layout = (
        all(array.ndim == 1 for array in graph)
        and all(array.dtype == np.int32 for array in index_arrays)
        and all(array.dtype == np.float32 for array in cost_arrays)
        and graph.hmm_state.size == emitting_count < state_count
        and graph.first_arc.size == state_count + 1
        and graph.cost.size == graph.word.size == arc_count
    )
    if not has_valid_layout:
        return False
    arc_counts = np.diff(graph.first_arc)
    has_valid_values = (
        all(array.min(initial=0) == 0 for array in index_arrays)
        and all(array.min(initial=0) > -np.inf for array in cost_arrays)  # False for NaN too.
        and (graph.first_arc[0], graph.first_arc[-1]) == (0, arc_count)
        and arc_counts.min() >= 0
        and graph.target.max(initial=0) < state_count
        and graph.word.max(initial=0) < word_count
    )
    if not has_valid_values:
        return False
    non_emitting_states = np.arange(emitting_count, state_count, dtype=np.int32)
    sources = non_emitting_states.repeat(arc_counts[emitting_count:])
    targets = graph.target[graph.first_arc[emitting_count] :]
    return bool(((targets < emitting_count) | (targets > sources)).all())


def serialize_graph(graph: Graph) -> ArrayDict:
    """Return the graph's arrays under their stored keys."""
    return {
        "pdf": graph.pdf,
        "hmm_state": graph.hmm_state,
        "final": graph.final,
        "first_arc": graph.first_arc,
        "target": graph.target,
        "cost": graph.cost,
        "word": graph.word,
    }


def deserialize_graph(arrays: ArrayDict) -> Graph:
    """Read the keys that `serialize_graph` writes, and ignore all others."""
    return Graph(
        pdf=arrays["pdf"],
        hmm_state=arrays["hmm_state"],
        final=arrays["final"],
        first_arc=arrays["first_arc"],
        target=arrays["target"],
        cost=arrays["cost"],
        word=arrays["word"],
    )


def save_graph(
    path: PathLike, graph: Graph, words: list[str], adaptation_graph: Graph | None = None
) -> None:
    """Write a decoding graph and its word table.

    `adaptation_graph` is for the fMLLR passes, if they use another HMM than the final pass.
    """
    arrays = serialize_graph(graph)
    if adaptation_graph:
        arrays |= add_key_prefix(_ADAPTATION_GRAPH_PREFIX, serialize_graph(adaptation_graph))
    save_arrays(path, "graph", {"words": words}, arrays)


def load_graph(path: PathLike) -> tuple[Graph, list[str], Graph]:
    """Return the decoding graph, its word table, and the graph for the fMLLR passes.

    The last is the same object as the first, unless the file has a separate adaptation graph.
    """
    header, arrays = load_arrays(path, "graph")
    # NumPy allocates large arrays in huge pages, which speeds up the search's random accesses.
    for key in arrays:
        arrays[key] = arrays[key].copy()
    adaptation_arrays = strip_key_prefix(_ADAPTATION_GRAPH_PREFIX, arrays)
    try:
        words = header["words"]
        graph = deserialize_graph(arrays)
        adaptation_graph = deserialize_graph(adaptation_arrays) if adaptation_arrays else graph
    except KeyError:
        raise make_corrupt_file_error(path) from None
    if not is_valid_graph(graph, len(words)):
        raise make_corrupt_file_error(path)
    if adaptation_graph is not graph and not is_valid_graph(adaptation_graph, len(words)):
        raise make_corrupt_file_error(path)
    return graph, words, adaptation_graph
