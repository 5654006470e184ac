"""The forward-backward algorithm on the CPU, for numerator and LF-MMI denominator graphs.

The denominator is computed with scaled probabilities. The numerator is computed in the log domain:
it has no leaky HMM, so in a long utterance the states that can still reach the end in time would
underflow any scaled probability.

Both limit their memory by checkpointing: the forward probabilities (alpha) are kept for one segment
of frames, and each earlier segment is recomputed from a checkpoint during the backward pass.
"""

import math

import numpy as np

from senone.graphs.denominator import AdjacencyList, DenominatorGraph
from senone.graphs.numerator import NumeratorGraph
from senone.utils.jit import compile_inline, compile_kernel, map_in_threads
from senone.utils.simd import (
    LANE_COUNT,
    broadcast_scalar,
    compute_vector_max,
    load_vector,
    store_vector,
)
from senone.utils.types import Array, Float32Array, Float64Array, Int64Array

# The floor of the denominator's log scores, relative to each frame's maximum. It keeps them above
# probability 0.
LOG_SCORE_FLOOR = -50.0

_MAX_ALPHA_BYTES = 1 << 22  # More would exceed the CPU cache, which costs as much as recomputing.
_MIN_NORMALIZER = 1e-36
_LOG_POSTERIOR_RANGE = 40  # Numerator states further below the frame's best get posterior 0.
_MIN_LOG_DIFFERENCE = -37  # The exponential of a lower value is below float64's precision.


def _compute_segment_length(frame_count: int, bytes_per_frame: int) -> int:
    """Return the number of frames between checkpoints, whose alphas stay in memory."""
    cached_frame_count = _MAX_ALPHA_BYTES // max(bytes_per_frame, 1)
    return min(frame_count, max(cached_frame_count, math.isqrt(frame_count)))


def run_numerator_forward_backward(
    graph: NumeratorGraph, log_scores: Array, posteriors: Array
) -> float:
    """Return the total log-likelihood of [frames, pdfs] `log_scores`, and add to `posteriors`.

    If the graph has no path, return minus infinity and leave `posteriors` unchanged.
    """
    segment_length = _compute_segment_length(len(log_scores), 8 * len(graph.pdf))
    return _run_numerator_kernel(graph, log_scores, segment_length, posteriors)


@compile_kernel
def _run_numerator_kernel(
    graph: NumeratorGraph, log_scores: Array, segment_length: int, posteriors: Array
) -> float:
    frame_count = len(log_scores)
    last_frame = frame_count - 1
    state_count = len(graph.pdf)
    segment_count = (frame_count + segment_length - 1) // segment_length
    alpha = np.empty((segment_length, state_count))
    checkpoints = np.empty((segment_count, state_count))  # The alphas before each segment.
    for segment in range(segment_count):
        checkpoints[segment] = alpha[segment_length - 1]  # Unused for the first segment.
        first_frame = segment * segment_length
        _compute_numerator_alphas(graph, log_scores, first_frame, checkpoints[segment], alpha)
    log_likelihood = -np.inf
    for state in range(state_count):
        final_alpha = alpha[last_frame % segment_length, state] - graph.final[state]
        log_likelihood = _add_logs(log_likelihood, final_alpha)
    if not log_likelihood > -np.inf:
        return log_likelihood

    # These two include their frame's score.
    next_betas = np.empty(state_count)
    betas = np.empty(state_count)
    occupancies = np.empty(state_count)
    for frame in range(last_frame, -1, -1):
        row = frame % segment_length
        if row == segment_length - 1 and frame < last_frame:
            checkpoint = checkpoints[frame // segment_length]
            _compute_numerator_alphas(graph, log_scores, frame - row, checkpoint, alpha)
        max_occupancy = -np.inf
        for state in range(state_count):
            beta = -np.inf
            if alpha[row, state] > -np.inf:
                if frame == last_frame:
                    beta = -np.float64(graph.final[state])
                else:
                    for arc in range(graph.first_arc[state], graph.first_arc[state + 1]):
                        beta = _add_logs(beta, next_betas[graph.target[arc]] - graph.cost[arc])
            betas[state] = beta + log_scores[frame, graph.pdf[state]]
            occupancies[state] = beta + alpha[row, state]
            max_occupancy = max(max_occupancy, occupancies[state])
        # Each frame is normalized separately, so rounding errors of extreme scores cannot overflow.
        normalizer = 0.0
        for state in range(state_count):
            if occupancies[state] > max_occupancy - _LOG_POSTERIOR_RANGE:
                occupancies[state] = np.exp(occupancies[state] - max_occupancy)
            else:
                # The best state gets here if the subtraction above is lost to rounding.
                occupancies[state] = occupancies[state] == max_occupancy
            normalizer += occupancies[state]
        for state in range(state_count):
            posteriors[frame, graph.pdf[state]] += occupancies[state] / normalizer
        next_betas, betas = betas, next_betas
    return log_likelihood


@compile_inline
def _compute_numerator_alphas(
    graph: NumeratorGraph,
    log_scores: Array,
    first_frame: int,
    checkpoint: Float64Array,
    alpha: Float64Array,
) -> None:
    """Fill `alpha` with the segment from `first_frame`. `checkpoint` has the previous frame's."""
    for frame in range(first_frame, min(first_frame + len(alpha), len(log_scores))):
        row = frame - first_frame
        previous = alpha[row - 1] if row > 0 else checkpoint
        current = alpha[row]
        for state in range(len(current)):
            current[state] = -np.inf if frame else -np.float64(graph.initial[state])
        # States are in topological order, so each is complete once its self-loop is added.
        for state in range(len(current)):
            if frame and previous[state] > -np.inf:
                for arc in range(graph.first_arc[state], graph.first_arc[state + 1]):
                    target = graph.target[arc]
                    current[target] = _add_logs(current[target], previous[state] - graph.cost[arc])
            if graph.window[state, 0] <= frame < graph.window[state, 1]:
                current[state] += log_scores[frame, graph.pdf[state]]
            else:
                current[state] = -np.inf


@compile_inline
def _add_logs(left: float, right: float) -> float:
    """Return ln(exp(left) + exp(right))."""
    larger = max(left, right)
    difference = -abs(left - right)
    if difference > _MIN_LOG_DIFFERENCE:
        return larger + math.log1p(math.exp(difference))
    return larger


def run_denominator_forward_backward(
    graph: DenominatorGraph,
    scores: Float32Array,
    lengths: Int64Array,
    leaky_hmm_coefficient: float,
    thread_count: int = 1,
) -> tuple[Float64Array, Float32Array]:
    """Return each sequence's total log-likelihood, and the posteriors, which are 0 on padding.

    `scores` are [sequences, frames, pdfs] probabilities of at most 1. On every frame,
    `leaky_hmm_coefficient` times the total forward probability moves to the initial distribution.
    """
    log_likelihoods = np.empty(len(scores))
    posteriors = np.zeros_like(scores)
    bytes_per_frame = 4 * LANE_COUNT * len(graph.pdf)

    def process_group(first_sequence: int) -> None:
        group = slice(first_sequence, first_sequence + LANE_COUNT)
        segment_length = _compute_segment_length(int(lengths[group].max()), bytes_per_frame)
        log_likelihoods[group] = _run_denominator_kernel(
            graph,
            scores[group],
            lengths[group],
            leaky_hmm_coefficient,
            segment_length,
            posteriors[group],
        )

    group_starts = range(0, len(scores), LANE_COUNT)
    map_in_threads(process_group, group_starts, min(thread_count, len(group_starts)))
    return log_likelihoods + math.log1p(leaky_hmm_coefficient), posteriors


@compile_kernel
def _run_denominator_kernel(
    graph: DenominatorGraph,
    scores: Float32Array,
    lengths: Int64Array,
    leaky_hmm_coefficient: float,
    segment_length: int,
    posteriors: Float32Array,
) -> Float64Array:
    """Process up to LANE_COUNT sequences, each in one SIMD lane."""
    sequence_count = len(scores)
    frame_count = lengths.max()
    state_count = len(graph.pdf)
    pdf_count = scores.shape[2]
    lane_scores = np.ones((frame_count, pdf_count, LANE_COUNT), np.float32)
    has_next_frame = np.zeros((frame_count, LANE_COUNT), np.float32)
    for lane in range(sequence_count):
        has_next_frame[: lengths[lane] - 1, lane] = 1
    for frame in range(frame_count):
        for lane in range(sequence_count):
            if frame < lengths[lane]:
                for pdf in range(pdf_count):
                    lane_scores[frame, pdf, lane] = scores[lane, frame, pdf]

    segment_count = (frame_count + segment_length - 1) // segment_length
    alpha = np.empty((segment_length + 1, state_count, LANE_COUNT), np.float32)
    checkpoints = np.zeros((segment_count, state_count, LANE_COUNT), np.float32)
    alpha_sums = np.ones((frame_count + 1, LANE_COUNT), np.float32)  # Frame t is in row t + 1.
    for segment in range(segment_count):
        if segment:
            checkpoints[segment] = alpha[segment_length]
        _compute_denominator_alphas(
            graph,
            lane_scores,
            leaky_hmm_coefficient,
            segment * segment_length,
            checkpoints[segment],
            alpha,
            alpha_sums,
        )

    next_betas, betas = np.zeros((2, state_count, LANE_COUNT), np.float32)
    beta_sums = np.ones((2, LANE_COUNT), np.float32)
    occupancies = np.empty((pdf_count + 1, LANE_COUNT), np.float32)
    for frame in range(frame_count - 1, -1, -1):
        row = frame % segment_length
        if row == segment_length - 1 and frame < frame_count - 1:
            _compute_denominator_alphas(
                graph,
                lane_scores,
                leaky_hmm_coefficient,
                frame - row,
                checkpoints[frame // segment_length],
                alpha,
                alpha_sums,
            )
        _compute_denominator_betas(
            graph,
            lane_scores[frame],
            leaky_hmm_coefficient,
            has_next_frame[frame],
            alpha[row + 1],
            next_betas,
            betas,
            beta_sums,
            occupancies,
        )
        next_betas, betas = betas, next_betas
        for lane in range(sequence_count):
            if frame < lengths[lane]:
                normalization_factor = occupancies[pdf_count, lane]
                for pdf in range(pdf_count):
                    posteriors[lane, frame, pdf] = occupancies[pdf, lane] * normalization_factor

    log_likelihoods = np.zeros(sequence_count)
    for lane in range(sequence_count):
        for frame in range(lengths[lane]):
            log_likelihoods[lane] += np.log(np.float64(alpha_sums[frame + 1, lane]))
    return log_likelihoods


@compile_inline
def _sum_over_arcs(arcs: AdjacencyList, position: int, values: Float32Array) -> Float32Array:
    """Return the weighted sum of `values` over the neighbors of `arcs.state_order[position]`."""
    total = broadcast_scalar(0)
    for arc in range(arcs.first_arc[position], arcs.first_arc[position + 1]):
        total = total + load_vector(values, arcs.neighbor[arc] * LANE_COUNT) * arcs.weight[arc]
    return total  # type: ignore[no-any-return]


@compile_inline
def _compute_denominator_alphas(
    graph: DenominatorGraph,
    lane_scores: Float32Array,
    leaky_hmm_coefficient: float,
    first_frame: int,
    checkpoint: Float32Array,
    alpha: Float32Array,
    alpha_sums: Float32Array,
) -> None:
    """Fill `alpha[1:]` with the segment from `first_frame`. `checkpoint` has the previous frame's.

    Each frame is divided by the previous frame's sum, and its own sum is written to `alpha_sums`.
    """
    for frame in range(first_frame, min(first_frame + len(alpha) - 1, len(lane_scores))):
        row = frame - first_frame
        previous = alpha[row] if row > 0 else checkpoint
        current = alpha[row + 1]
        frame_scores = lane_scores[frame]
        scale = broadcast_scalar(1) / load_vector(alpha_sums, frame * LANE_COUNT)
        initial_mass = np.float32(leaky_hmm_coefficient + (1 if frame == 0 else 0))
        total = broadcast_scalar(0)
        for position in range(len(graph.pdf)):
            state = graph.incoming.state_order[position]
            arc_sum = _sum_over_arcs(graph.incoming, position, previous)
            value = arc_sum * scale + graph.initial[state] * initial_mass
            value = value * load_vector(frame_scores, graph.pdf[state] * LANE_COUNT)
            store_vector(current, state * LANE_COUNT, value)
            total = total + value
        total = compute_vector_max(total, _MIN_NORMALIZER)
        store_vector(alpha_sums, (frame + 1) * LANE_COUNT, total)


@compile_inline
def _compute_denominator_betas(
    graph: DenominatorGraph,
    frame_scores: Float32Array,
    leaky_hmm_coefficient: float,
    has_next_frame: Float32Array,
    alpha: Float32Array,
    next_betas: Float32Array,
    betas: Float32Array,
    beta_sums: Float32Array,
    occupancies: Float32Array,
) -> None:
    """Run the backward pass for one frame.

    `betas` receives this frame's backward probabilities times its scores, and `next_betas` has
    the same for the next frame. `beta_sums` has two sums of those, plain and weighted by
    `graph.initial`, and is updated. `occupancies` receives a row for each pdf, and a last row
    with the factor that normalizes them to posteriors.
    """
    pdf_count = len(frame_scores)
    continuation_mask = load_vector(has_next_frame, 0)
    scale = continuation_mask / compute_vector_max(load_vector(beta_sums, 0), _MIN_NORMALIZER)
    leaky_beta = load_vector(beta_sums, LANE_COUNT) * scale * leaky_hmm_coefficient
    beta_offset = leaky_beta + (broadcast_scalar(1) - continuation_mask)  # 1 on the last frame.
    for pdf in range(pdf_count):
        store_vector(occupancies, pdf * LANE_COUNT, broadcast_scalar(0))

    beta_sum = broadcast_scalar(0)
    weighted_beta_sum = broadcast_scalar(0)
    for position in range(len(graph.pdf)):
        state = graph.outgoing.state_order[position]
        beta = _sum_over_arcs(graph.outgoing, position, next_betas) * scale + beta_offset
        pdf_offset = graph.pdf[state] * LANE_COUNT
        pdf_occupancy = load_vector(occupancies, pdf_offset)
        state_occupancy = load_vector(alpha, state * LANE_COUNT) * beta
        store_vector(occupancies, pdf_offset, pdf_occupancy + state_occupancy)
        scored_beta = beta * load_vector(frame_scores, pdf_offset)
        store_vector(betas, state * LANE_COUNT, scored_beta)
        beta_sum = beta_sum + scored_beta
        weighted_beta_sum = weighted_beta_sum + scored_beta * graph.initial[state]

    normalizer = broadcast_scalar(0)
    for pdf in range(pdf_count):
        normalizer = normalizer + load_vector(occupancies, pdf * LANE_COUNT)
    normalization_factor = broadcast_scalar(1) / compute_vector_max(normalizer, _MIN_NORMALIZER)
    store_vector(occupancies, pdf_count * LANE_COUNT, normalization_factor)
    store_vector(beta_sums, 0, beta_sum)
    store_vector(beta_sums, LANE_COUNT, weighted_beta_sum)
