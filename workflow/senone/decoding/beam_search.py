"""The token-passing Viterbi beam search, for both forced alignment and decoding.

The CPU cannot predict which tokens survive pruning. So each frame takes several short branchless
passes, which write every item and advance a counter only for the survivors. Indices are cast to
unsigned types, which removes Numba's check for negative indices.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from senone.decoding.emissions import Mixtures, score_frame_block
from senone.graphs.graph import Graph
from senone.utils.jit import compile_inline, compile_kernel
from senone.utils.simd import LANE_COUNT
from senone.utils.types import Array, Float32Array, Int32Array, Int64Array

# A token is the best path into one state on one frame. `previous` is the index of the preceding
# token, and `acoustic_cost` is that frame's part of `cost`.
TOKEN_DTYPE = np.dtype(
    [("state", "u4"), ("previous", "i4"), ("cost", "f4"), ("acoustic_cost", "f4")]
)
TokenArray = Array
# [states], the index of each state's token in the current list. It is never cleared, so a reader
# checks that the token at that index has that state.
TokenIndexArray = NDArray[np.uint32]

_HISTOGRAM_BIN_COUNT = 128
# When decoding, a token within this margin beyond the beam is still scored on the next frame.
_BEAM_DELTA = 0.5


class Trellis(NamedTuple):
    """The tokens that survived pruning. Each frame's costs are relative to its best token."""

    # After t frames: tokens[first_token[t] : first_token[t + 1]], with emitting states first.
    tokens: TokenArray
    first_token: Int64Array  # [frames + 2]
    cost_offset: float  # The sum of the amounts subtracted on all frames.


class _ScoreCache(NamedTuple):
    """The most recent block of GMM log-likelihoods of each pdf."""

    transposed_features: Float32Array  # [feature dim, frames + LANE_COUNT]
    gaussian_scores: Float32Array  # The work buffer of `score_frame_block`.
    log_likelihoods: Float32Array  # [pdfs, LANE_COUNT]
    first_frame: Int32Array  # [pdfs], the frame at which each pdf's block starts


@compile_kernel
def run_viterbi_search(
    graph: Graph,
    mixtures: Mixtures,
    frames: Float32Array,
    acoustic_scale: float,
    beam: float,
    max_active: int,
) -> Trellis:
    """Search one utterance in new buffers, keeping only the tokens that `find_best_path` needs."""
    tokens = np.empty(2**16 + 8 * len(frames), TOKEN_DTYPE)
    token_indices = np.empty(len(graph.final), np.uint32)
    keep_lattice = np.bool_(False)  # A literal would compile a second specialization.
    return run_beam_search(
        graph,
        mixtures,
        frames,
        acoustic_scale,
        beam,
        max_active,
        tokens,
        token_indices,
        keep_lattice,
    )


@compile_kernel
def run_beam_search(
    graph: Graph,
    mixtures: Mixtures,
    frames: Float32Array,
    acoustic_scale: float,
    beam: float,
    max_active: int,
    tokens: TokenArray,
    token_indices: TokenIndexArray,
    keep_lattice: bool | np.bool_,
) -> Trellis:
    """Search one utterance. The trellis uses the buffer `tokens`, or a larger one if necessary.

    `frames` holds features, or log-likelihoods if `mixtures` is PRECOMPUTED_SCORES. A pdf is
    scored only when a token needs it, and then for the next LANE_COUNT frames.

    With `keep_lattice`, tokens without successors stay in the trellis, and tokens beyond the beam
    by more than _BEAM_DELTA are dropped before their acoustic cost is computed.
    """
    frame_count = len(frames)
    pdf_count = max(len(mixtures.first_gaussian) - 1, 0)
    feature_dim = frames.shape[1] if pdf_count else 0
    transposed_features = np.zeros((feature_dim, frame_count + LANE_COUNT), np.float32)
    for frame in range(frame_count):
        for dim in range(feature_dim):
            transposed_features[dim, frame] = frames[frame, dim]
    cache = _ScoreCache(
        transposed_features,
        np.empty((len(mixtures.constant) + 1, LANE_COUNT), np.float32),
        np.empty((pdf_count, LANE_COUNT), np.float32),
        np.full(pdf_count, -LANE_COUNT, np.int32),
    )
    candidates = np.empty(1024, TOKEN_DTYPE)
    histogram = np.empty(_HISTOGRAM_BIN_COUNT + 1, np.int32)
    first_token = np.zeros(frame_count + 2, np.int64)

    start_state = len(graph.pdf)
    _write_token(tokens, 0, start_state, -1, 0.0)
    token_count = 1
    frame = 0
    cost_offset = 0.0
    adaptive_beam = beam
    cutoff = np.inf
    while True:
        if token_count + 2 * len(candidates) > len(tokens):
            if not keep_lattice:
                token_count = _remove_dead_tokens(tokens, first_token[: frame + 1], token_count)
            tokens = ensure_capacity(tokens, token_count, 2 * (token_count + 2 * len(candidates)))
        frame_end, candidate_count = _expand_arcs(
            graph,
            tokens,
            token_indices,
            candidates,
            first_token[frame],
            token_count,
            adaptive_beam,
            cutoff,
        )
        if candidate_count < 0:  # Repeat the frame with a larger buffer.
            candidates = np.empty(2 * len(candidates), TOKEN_DTYPE)
            continue
        if candidate_count == 0 and cutoff < np.inf:  # Repeat the frame without a cutoff.
            cutoff = np.inf
            continue
        first_token[frame + 1] = frame_end
        if frame == frame_count:
            return Trellis(tokens, first_token, cost_offset)

        new_count = _recombine_tokens(
            candidates[:candidate_count], token_indices, tokens[frame_end:]
        )
        new_tokens = tokens[frame_end : frame_end + new_count]
        best_cost = _add_acoustic_costs(
            new_tokens, graph.pdf, mixtures, cache, frames, frame, acoustic_scale
        )
        adaptive_beam = beam
        if len(new_tokens) > max_active:
            adaptive_beam = _compute_adaptive_beam(
                new_tokens, histogram, best_cost, beam, max_active
            )
        token_count = frame_end + _prune_tokens(new_tokens, best_cost, adaptive_beam)
        cutoff = adaptive_beam + _BEAM_DELTA if keep_lattice else np.inf
        cost_offset += best_cost
        frame += 1


@compile_kernel
def ensure_capacity(array: Array, used_count: int | np.int64, capacity: int | np.int64) -> Array:
    """Return `array` if it has `capacity` items, or a larger one with its first `used_count`."""
    if capacity <= len(array):
        return array
    larger_array = np.empty(max(capacity, 2 * len(array)), array.dtype)
    for index in range(used_count):
        larger_array[index] = array[index]
    return larger_array


@compile_inline
def _write_token(tokens: TokenArray, index: int, state: Any, previous: int, cost: float) -> None:
    token = tokens[np.uint32(index)]
    token.state = state
    token.previous = previous
    token.cost = cost
    token.acoustic_cost = 0.0


@compile_inline
def _expand_arcs(
    graph: Graph,
    tokens: TokenArray,
    token_indices: TokenIndexArray,
    candidates: TokenArray,
    begin: int,
    end: int,
    beam: float,
    cutoff: float,
) -> tuple[int, int]:
    """Follow the arcs of one frame's tokens, which are `tokens[begin:end]`.

    Tokens for non-emitting states within `beam` are appended to the frame and expanded in turn.
    Tokens for emitting states within `cutoff` go to `candidates`, for the next frame. Return the
    frame's new end and the candidate count, which is -1 if the buffer is too small.
    """
    index = begin
    nonemitting_begin = end
    candidate_count = 0
    while index < end:
        state = tokens[np.uint32(index)].state
        source_cost = tokens[np.uint32(index)].cost
        first_arc = np.uint32(graph.first_arc[state])
        end_arc = np.uint32(graph.first_arc[state + 1])
        used_count = max(candidate_count, end - nonemitting_begin)
        if used_count + np.int64(end_arc - first_arc) > len(candidates):
            return end, -1
        for arc in range(first_arc, end_arc):
            target = np.uint32(graph.target[arc])
            cost = source_cost + graph.cost[arc]
            if target < len(graph.pdf):
                _write_token(candidates, candidate_count, target, index, cost)
                candidate_count += cost <= np.float32(cutoff)
            elif cost <= beam:
                existing = np.int64(token_indices[target])
                if nonemitting_begin <= existing < end and tokens[existing].state == target:
                    if cost >= tokens[existing].cost:
                        continue
                    if existing > index:
                        _write_token(tokens, int(existing), target, index, cost)
                        continue
                    # The existing token is already expanded, so a new one must replace it.
                    tokens[existing].cost = np.inf
                token_indices[target] = end
                _write_token(tokens, end, target, index, cost)
                end += 1
        index += 1
    return end, candidate_count


@compile_inline
def _recombine_tokens(
    candidates: TokenArray, token_indices: TokenIndexArray, output_tokens: TokenArray
) -> int:
    """Copy the best candidate of each state to `output_tokens`, and return their count."""
    for index in range(len(candidates)):
        candidate = candidates[index]
        existing = min(token_indices[candidate.state], np.uint32(index))
        has_same_state = candidates[existing].state == candidate.state
        keep_existing = has_same_state & (candidates[existing].cost <= candidate.cost)
        # A branchless form of `existing if keep_existing else index`.
        token_indices[candidate.state] = index + keep_existing * (existing - index)
    token_count = 0
    for index in range(len(candidates)):
        output_tokens[np.uint32(token_count)] = candidates[index]
        token_count += token_indices[candidates[index].state] == index
    return token_count


@compile_inline
def _add_acoustic_costs(
    tokens: TokenArray,
    state_pdfs: Int32Array,
    mixtures: Mixtures,
    cache: _ScoreCache,
    frames: Float32Array,
    frame: int,
    acoustic_scale: float,
) -> float:
    """Add the acoustic costs of `frame` to its tokens, and return the lowest total cost."""
    best_cost = np.inf
    for token in tokens:
        pdf = np.uint32(state_pdfs[token.state])
        if len(cache.log_likelihoods):
            if frame >= cache.first_frame[pdf] + LANE_COUNT:
                score_frame_block(
                    mixtures,
                    int(pdf),
                    cache.transposed_features,
                    frame,
                    cache.gaussian_scores,
                    cache.log_likelihoods,
                    int(pdf),
                )
                cache.first_frame[pdf] = frame
            lane = np.uint32(frame - cache.first_frame[pdf])
            token.acoustic_cost = -acoustic_scale * cache.log_likelihoods[pdf, lane]
        else:
            token.acoustic_cost = -acoustic_scale * frames[frame, pdf]
        token.cost += token.acoustic_cost
        best_cost = min(best_cost, token.cost)
    return best_cost


@compile_inline
def _compute_adaptive_beam(
    tokens: TokenArray, histogram: Int32Array, best_cost: float, beam: float, max_active: int
) -> float:
    """Return a beam of at most `beam` that keeps about `max_active` tokens (histogram pruning)."""
    histogram[:] = 0
    for token in tokens:
        bin_index = (token.cost - best_cost) * (_HISTOGRAM_BIN_COUNT / beam)
        # The last bin counts all tokens beyond `beam`, and those whose cost is NaN.
        bin_index = bin_index if bin_index < _HISTOGRAM_BIN_COUNT else _HISTOGRAM_BIN_COUNT
        histogram[np.uint32(bin_index)] += 1
    bin_count = 1
    active_count = histogram[0]
    while bin_count < _HISTOGRAM_BIN_COUNT and active_count + histogram[bin_count] <= max_active:
        active_count += histogram[bin_count]
        bin_count += 1
    return beam * bin_count / _HISTOGRAM_BIN_COUNT


@compile_inline
def _prune_tokens(tokens: TokenArray, best_cost: float, beam: float) -> int:
    """Subtract `best_cost`, move the tokens within `beam` to the front, and return their count."""
    token_count = 0
    for token in tokens:
        cost = token.cost - np.float32(best_cost)
        acoustic_cost = token.acoustic_cost - np.float32(best_cost)
        _write_token(tokens, token_count, token.state, token.previous, cost)
        tokens[np.uint32(token_count)].acoustic_cost = acoustic_cost
        token_count += cost <= beam
    return token_count


@compile_kernel
def _remove_dead_tokens(tokens: TokenArray, first_token: Int64Array, token_count: int) -> int:
    """Keep only the last frame's tokens and their predecessors, and return the new token count.

    `tokens` is compacted and `first_token` is updated, both in place.
    """
    is_live = np.zeros(token_count, np.bool_)
    for index in range(token_count - 1, 0, -1):
        if is_live[index] or index >= first_token[-1]:
            is_live[index] = True
            is_live[tokens[index].previous] = True
    new_indices = np.empty(token_count, np.int32)
    new_indices[0] = 0  # The start token always stays.
    live_count = 1
    for index in range(1, token_count):
        new_indices[index] = live_count
        if is_live[index]:
            new_previous = new_indices[tokens[index].previous]
            tokens[live_count] = tokens[index]
            tokens[live_count].previous = new_previous
            live_count += 1
    for frame in range(len(first_token)):
        if first_token[frame] < token_count:
            first_token[frame] = new_indices[first_token[frame]]
        else:
            first_token[frame] = live_count
    return live_count


@compile_kernel
def find_best_path(graph: Graph, trellis: Trellis) -> tuple[Int32Array, float]:
    """Return each frame's state on the best path, and that path's cost.

    The cost is infinite if no token reached a final state.
    """
    tokens = trellis.tokens
    first_token = trellis.first_token
    best_cost = np.inf
    index = -1
    for last_index in range(first_token[-2], first_token[-1]):
        cost = tokens[last_index].cost + graph.final[tokens[last_index].state]
        if cost < best_cost:
            best_cost = cost
            index = last_index
    path = np.zeros(len(first_token) - 2, np.int32)
    frame = len(path)
    while index >= 0:
        if tokens[index].state < len(graph.pdf):
            frame -= 1
            path[frame] = tokens[index].state
        index = tokens[index].previous
    if best_cost < np.inf:
        return path, best_cost + trellis.cost_offset
    return path, np.inf
