"""Viterbi alignment of frames with a transcript's phone graph."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from senone.decoding.beam_search import find_best_path, run_viterbi_search
from senone.decoding.emissions import Mixtures
from senone.graphs.graph import Graph
from senone.graphs.phone_graph import PhoneGraph
from senone.graphs.transcript_graph import TranscriptGraphCompiler
from senone.hmm.model import Hmm
from senone.utils.jit import compile_kernel
from senone.utils.types import Float32Array, Int32Array

# A long recording is aligned in overlapping windows. The path in the overlap is discarded, and
# the next window searches those frames again.
WINDOW_FRAMES = 6000
_OVERLAP_FRAMES = 1500


class NoPathError(Exception):
    """No path through the transcript's graph reaches a final state within the beam."""


class FrameMatrix(Protocol):
    """A matrix of features or log-likelihoods whose rows may be computed on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Float32Array: ...


class ViterbiAligner:
    """Finds each frame's HMM state and pdf, trying each of `beams` in turn. It is thread-safe."""

    def __init__(self, hmm: Hmm, beams: Sequence[float]) -> None:
        self._graph_compiler = TranscriptGraphCompiler(hmm)
        self._acoustic_scale = hmm.self_loop_scale
        self._beams = beams

    def __call__(
        self, phone_graph: PhoneGraph, mixtures: Mixtures, frames: FrameMatrix
    ) -> Int32Array:
        """Return [frames, 3] rows of HMM state id, pdf and node of `phone_graph`.

        Raise `NoPathError` if the search fails with every beam.
        """
        graph, state_nodes = self._graph_compiler.build_graph(phone_graph)
        for beam in self._beams:
            path = _align_in_windows(graph, mixtures, frames, self._acoustic_scale, float(beam))
            if len(path):
                return _get_frame_labels(graph, state_nodes, path)
        raise NoPathError(
            f"no path through its {len(frames)} frames within a beam of {self._beams[-1]:g}; "
            "check that the transcript matches the audio"
        )


def _align_in_windows(
    graph: Graph, mixtures: Mixtures, frames: FrameMatrix, acoustic_scale: float, beam: float
) -> Int32Array:
    """Return each frame's state in `graph`, or an empty array if there is no path."""
    window_paths = []
    first_frame = 0
    window_graph = graph
    while len(frames) - first_frame > WINDOW_FRAMES:
        all_final_graph = window_graph._replace(final=np.zeros_like(graph.final))
        window = frames[first_frame : first_frame + WINDOW_FRAMES]
        path = _align_window(all_final_graph, mixtures, window, acoustic_scale, beam)
        if not len(path):
            return path
        kept_path = path[:-_OVERLAP_FRAMES]
        window_paths.append(kept_path)
        first_frame += len(kept_path)
        window_graph = _move_start_state(graph, kept_path[-1])
    path = _align_window(window_graph, mixtures, frames[first_frame:], acoustic_scale, beam)
    if window_paths and len(path):
        return np.concatenate([*window_paths, path])
    return path


def _move_start_state(graph: Graph, state: int) -> Graph:
    """Return a transcript graph whose start state, which is the last, has the arcs of `state`."""
    emitting_arcs = np.arange(graph.first_arc[-2])
    start_arcs = np.arange(graph.first_arc[state], graph.first_arc[state + 1])
    arcs = np.concatenate([emitting_arcs, start_arcs])
    first_arc = np.append(graph.first_arc[:-1], np.int32(len(arcs)))
    return graph._replace(first_arc=first_arc, target=graph.target[arcs], cost=graph.cost[arcs])


@compile_kernel
def _align_window(
    graph: Graph, mixtures: Mixtures, frames: Float32Array, acoustic_scale: float, beam: float
) -> Int32Array:
    """Return each frame's state in `graph`, or an empty array if there is no path."""
    max_active = len(graph.final)  # No limit.
    trellis = run_viterbi_search(graph, mixtures, frames, acoustic_scale, beam, max_active)
    path, cost = find_best_path(graph, trellis)
    return path if cost < np.inf else path[:0]


@compile_kernel
def _get_frame_labels(graph: Graph, state_nodes: Int32Array, path: Int32Array) -> Int32Array:
    labels = np.empty((len(path), 3), np.int32)
    for frame, state in enumerate(path):
        labels[frame, 0] = graph.hmm_state[state]
        labels[frame, 1] = graph.pdf[state]
        labels[frame, 2] = state_nodes[state]
    return labels
