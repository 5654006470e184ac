"""Forward-backward on a GPU. The CPU kernels in `senone.decoding` are its reference.

With labels on states, the backward pass is the forward pass over the reversed graph and frames. So
one kernel runs both, with one program for each sequence and direction, and loops over time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from senone.egs.loader import copy_to_device
from senone.graphs.denominator import DenominatorGraph
from senone.graphs.gpu_layout import (
    LOG_ZERO,
    BlockedGraphs,
    build_blocked_denominator,
    build_blocked_numerators,
)
from senone.graphs.numerator import NumeratorGraph
from senone.nnet.losses.forward_backward import ForwardBackward
from senone.nnet.masking import make_length_mask
from senone.utils.types import Array, Int64Array

_MIN_RELATIVE_SCORE = -1e9  # The floor of a score, relative to the maximum of its frame.
# The states in a block, by whether the values are logarithms (numerator) or not (denominator).
_BLOCK_SIZES = {True: 128, False: 512}


@triton.jit
def _forward_backward_kernel(  # type: ignore[no-untyped-def]
    scores, lengths, values, norms,
    state_order, first_rows, neighbors, arc_weights, pdf_ids, initial_weights, windows,
    leak, frame_count, pdf_count, state_count,
    IS_LOG: tl.constexpr, BLOCK: tl.constexpr, LOG_ZERO: tl.constexpr,
):  # fmt: skip
    """Fill the [sequences, 2, frames, states] `values` and the [sequences, 2, frames] `norms`.

    Each frame's values are scaled by the norm of the frame before. The arguments from
    `state_order` to `windows` are the fields of `BlockedGraphs`. With `IS_LOG`, each sequence has
    its own graph. Otherwise the values are probabilities, and all sequences share one leaky graph.
    """
    sequence = tl.program_id(0).to(tl.int64)
    direction = tl.program_id(1)  # 0 is forward, and 1 backward.
    graph = sequence if IS_LOG else sequence * 0
    directed_graph = 2 * graph + direction
    lane_offsets = tl.arange(0, BLOCK)
    length = tl.load(lengths + sequence)
    zeros = tl.full([BLOCK], LOG_ZERO if IS_LOG else 0, tl.float32)
    norm = tl.full([], 0 if IS_LOG else 1, tl.float32)
    leaked_mass = tl.full([], 1, tl.float32)
    step = 0
    while step < length:
        frame = step + direction * (length - 1 - 2 * step)
        frame_offset = (2 * sequence + direction) * frame_count + frame
        previous_values = values + (frame_offset - 1 + 2 * direction) * state_count
        lane_norms = zeros
        lane_leaks = zeros
        block_start = 0
        while block_start < state_count:
            slot = directed_graph * state_count + block_start
            states = tl.load(state_order + slot + lane_offsets)
            total = zeros
            row = tl.load(first_rows + slot // BLOCK)
            end_row = tl.load(first_rows + slot // BLOCK + 1)
            while (row < end_row) & (step > 0):
                value = tl.load(previous_values + tl.load(neighbors + row * BLOCK + lane_offsets))
                if IS_LOG:
                    value += tl.load(arc_weights + row * BLOCK + lane_offsets)
                    total = tl.maximum(total, value) + tl.log(1 + tl.exp(-tl.abs(total - value)))
                else:
                    total += value * tl.load(arc_weights + row * BLOCK + lane_offsets)
                row += 1
            initial_weight = tl.load(initial_weights + directed_graph * state_count + states)
            frame_scores = scores + (sequence * frame_count + frame) * pdf_count
            score = tl.load(frame_scores + tl.load(pdf_ids + graph * state_count + states))
            if IS_LOG:
                window_start = tl.load(windows + 2 * graph * state_count + states)
                window_end = tl.load(windows + (2 * graph + 1) * state_count + states)
                total = tl.where(step > 0, total - norm, initial_weight) + score
                is_in_window = (window_start <= frame) & (frame < window_end)
                total = tl.where(is_in_window, tl.maximum(total, LOG_ZERO), LOG_ZERO)
                lane_norms = tl.maximum(lane_norms, total)
            else:
                entering_mass = leak * leaked_mass + tl.where(step > 0, 0.0, 1.0)
                total = (total / norm + initial_weight * entering_mass) * score
                lane_norms += total
                final_weight = tl.load(initial_weights + (1 - direction) * state_count + states)
                lane_leaks += total * final_weight
            tl.store(values + frame_offset * state_count + states, total)
            block_start += BLOCK
        if IS_LOG:
            norm = tl.max(lane_norms)
        else:
            norm = tl.maximum(tl.sum(lane_norms), 1e-36)
            leaked_mass = tl.sum(lane_leaks) / norm
        tl.store(norms + frame_offset, norm)
        tl.debug_barrier()  # The next frame reads what all threads wrote.
        step += 1


@triton.jit
def _store_one(output):  # type: ignore[no-untyped-def]
    tl.store(output, 1.0)


def launch_test_kernel(device: torch.device) -> None:
    """Raise an exception if Triton cannot compile and launch kernels for `device`."""
    _store_one[(1,)](torch.zeros(1, device=device))


class _KernelOutputs(NamedTuple):
    """Both `alpha` and `beta` include the state's own score."""

    alpha: Tensor  # [sequences, frames, states]
    beta: Tensor
    alpha_norms: Tensor  # [sequences, frames], in float64
    state_scores: Tensor  # [sequences, frames, states]


class TritonForwardBackward(ForwardBackward):
    def __init__(
        self,
        denominator: DenominatorGraph | None,
        leaky_hmm_coefficient: float,
        device: torch.device,
    ) -> None:
        super().__init__(denominator, leaky_hmm_coefficient)
        self._device = device
        if denominator:
            blocked_graph = build_blocked_denominator(denominator, _BLOCK_SIZES[False])
            self._blocked_denominator = self._copy_graphs_to_device(blocked_graph)

    def compute_numerator(
        self, scores: Tensor, lengths: Int64Array, graphs: Sequence[NumeratorGraph]
    ) -> tuple[Tensor, Tensor]:
        blocked = self._copy_graphs_to_device(build_blocked_numerators(graphs, _BLOCK_SIZES[True]))
        device_lengths = copy_to_device(lengths, self._device)
        frame_maxima = scores.detach().amax(2, keepdim=True)
        relative_scores = (scores.detach() - frame_maxima).float().clamp_(min=_MIN_RELATIVE_SCORE)
        alpha, beta, norms, state_scores = self._launch_kernel(
            blocked, relative_scores, device_lengths, is_log=True
        )

        mask = make_length_mask(device_lengths, scores.shape[1])
        last_frames = torch.arange(len(graphs), device=self._device), mask.sum(1) - 1
        final_alpha = alpha[last_frames] + blocked.initial[:, 1]
        final_log_probs = final_alpha.double().logsumexp(1) - norms[last_frames]
        log_probs = ((norms + frame_maxima[:, :, 0]) * mask).sum(1) + final_log_probs
        has_path = (norms.amin(1) > LOG_ZERO / 2) & (final_log_probs > LOG_ZERO / 2)

        is_valid = mask & has_path[:, None]
        state_posteriors = (alpha - state_scores + beta).softmax(2) * is_valid[:, :, None]
        return log_probs.where(has_path, -math.inf), _sum_by_pdf(state_posteriors, blocked, scores)

    def _run_denominator(self, emissions: Tensor, lengths: Int64Array) -> tuple[Tensor, Tensor]:
        blocked = self._blocked_denominator
        device_lengths = copy_to_device(lengths, self._device)
        alpha, beta, norms, state_scores = self._launch_kernel(
            blocked, emissions, device_lengths, is_log=False
        )
        occupancies = _sum_by_pdf(alpha.div_(state_scores).mul_(beta), blocked, emissions)
        mask = make_length_mask(device_lengths, emissions.shape[1])
        log_probs = norms.log().where(mask, 0).sum(1) + math.log1p(self._leaky_hmm_coefficient)
        return log_probs, occupancies / occupancies.sum(2, keepdim=True).clamp(min=1e-36)

    def _launch_kernel(
        self, graphs: BlockedGraphs[Tensor], scores: Tensor, lengths: Tensor, is_log: bool
    ) -> _KernelOutputs:
        sequence_count, frame_count, pdf_count = scores.shape
        state_count = graphs.pdf.shape[1]
        values = scores.new_zeros(sequence_count, 2, frame_count, state_count)
        norms = scores.new_zeros(sequence_count, 2, frame_count)
        _forward_backward_kernel[sequence_count, 2](
            scores.contiguous(),
            lengths,
            values,
            norms,
            *graphs,
            self._leaky_hmm_coefficient,
            frame_count,
            pdf_count,
            state_count,
            is_log,
            _BLOCK_SIZES[is_log],
            LOG_ZERO,
        )
        pdf_ids = graphs.pdf[:, None].long().expand(sequence_count, frame_count, -1)
        state_scores = scores.gather(2, pdf_ids)
        return _KernelOutputs(values[:, 0], values[:, 1], norms[:, 0].double(), state_scores)

    def _copy_graphs_to_device(self, graphs: BlockedGraphs[Array]) -> BlockedGraphs[Tensor]:
        return BlockedGraphs(*(copy_to_device(array, self._device) for array in graphs))


def _sum_by_pdf(state_values: Tensor, graphs: BlockedGraphs[Tensor], scores: Tensor) -> Tensor:
    """Sum the values of the states of each pdf, into the shape and type of `scores`."""
    pdf_ids = graphs.pdf[:, None].long().expand_as(state_values)
    pdf_values = state_values.new_zeros(scores.shape).scatter_add_(2, pdf_ids, state_values)
    return pdf_values.to(scores.dtype)
