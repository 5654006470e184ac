"""Forward-backward over a minibatch's numerator and denominator graphs, for tensors."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from senone.decoding.forward_backward import (
    LOG_SCORE_FLOOR,
    run_denominator_forward_backward,
    run_numerator_forward_backward,
)
from senone.egs.loader import copy_to_device
from senone.graphs.denominator import DenominatorGraph
from senone.graphs.numerator import NumeratorGraph
from senone.nnet.masking import make_length_mask
from senone.utils.jit import map_in_threads
from senone.utils.torch_install import TRITON_FALLBACK_MESSAGE, find_missing_triton_requirement
from senone.utils.types import Int64Array

log = logging.getLogger(__name__)


class ForwardBackward:
    """Each method takes [examples, frames, pdfs] log scores, and each example's valid frames.

    It returns each example's total log probability in float64, and the gradient of that: the pdf
    posteriors, which are 0 on padding. The kernels run on the CPU, so scores on a GPU are copied
    to the host and back.
    """

    def __init__(
        self, denominator: DenominatorGraph | None = None, leaky_hmm_coefficient: float = 0
    ) -> None:
        self._denominator = denominator
        self._leaky_hmm_coefficient = leaky_hmm_coefficient

    def compute_numerator(
        self, scores: Tensor, lengths: Int64Array, graphs: Sequence[NumeratorGraph]
    ) -> tuple[Tensor, Tensor]:
        """An example without a path has a log probability of -inf, and zero posteriors."""
        host_scores = scores.detach().cpu().contiguous().numpy()
        posteriors = torch.zeros(scores.shape, dtype=scores.dtype)
        posterior_array = posteriors.numpy()

        def process_example(index: int) -> float:
            valid_scores = host_scores[index, : lengths[index]]
            return run_numerator_forward_backward(
                graphs[index], valid_scores, posterior_array[index]
            )

        totals = map_in_threads(process_example, range(len(graphs)), torch.get_num_threads())
        log_probs = torch.tensor(totals, dtype=torch.float64)
        return log_probs.to(scores.device), posteriors.to(scores.device)

    def compute_denominator(self, scores: Tensor, lengths: Int64Array) -> tuple[Tensor, Tensor]:
        frame_maxima = scores.detach().amax(2, keepdim=True)
        emissions = (scores.detach() - frame_maxima).float().clamp_(min=LOG_SCORE_FLOOR).exp_()
        log_probs, posteriors = self._run_denominator(emissions, lengths)
        mask = make_length_mask(copy_to_device(lengths, scores.device), scores.shape[1])
        return log_probs + (frame_maxima[:, :, 0].double() * mask).sum(1), posteriors

    def _run_denominator(self, emissions: Tensor, lengths: Int64Array) -> tuple[Tensor, Tensor]:
        """`emissions` are probabilities, scaled to a maximum of 1 in each frame."""
        assert self._denominator
        log_probs, posteriors = run_denominator_forward_backward(
            self._denominator,
            np.ascontiguousarray(emissions.cpu()),
            lengths,
            self._leaky_hmm_coefficient,
            torch.get_num_threads(),
        )
        device = emissions.device
        return torch.from_numpy(log_probs).to(device), torch.from_numpy(posteriors).to(device)


def create_forward_backward(
    device: torch.device, denominator: DenominatorGraph | None, leaky_hmm_coefficient: float
) -> ForwardBackward:
    """Return the fastest implementation that works on `device`."""
    if device.type == "cpu":
        return ForwardBackward(denominator, leaky_hmm_coefficient)
    problem = find_missing_triton_requirement()
    if problem is None:
        try:
            from senone.nnet.losses.triton_kernels import TritonForwardBackward, launch_test_kernel

            launch_test_kernel(device)
        except Exception as error:  # Triton reports build failures with many exception types.
            problem = f"Triton cannot build a kernel ({error!r})"
        else:
            return TritonForwardBackward(denominator, leaky_hmm_coefficient, device)
    log.warning("Warning: %s, so %s.", problem, TRITON_FALLBACK_MESSAGE)
    return ForwardBackward(denominator, leaky_hmm_coefficient)
