"""The losses of a `sequence` system: maximum likelihood and LF-MMI, over each utterance's graph."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from senone.config.training import SequenceTrainingConfig
from senone.egs.loader import Batch, copy_to_device
from senone.egs.speed_perturbation import parse_perturbed_id
from senone.egs.supervision import ChainSupervision
from senone.formats import FrameSource
from senone.graphs.numerator import PDF_COLUMN, NumeratorGraph, extract_numerator_chunk
from senone.hmm.model import Hmm
from senone.nnet.losses.forward_backward import ForwardBackward, create_forward_backward
from senone.nnet.losses.interface import LossOutput
from senone.nnet.output_blocks import OutputBlock
from senone.utils.types import Float64Array, Int64Array

# As in Kaldi, LF-MMI penalises outputs beyond this magnitude.
_OUTPUT_RANGE = 30
_OUT_OF_RANGE_PENALTY = 0.01
# The cross-entropy block in decoding. After a flat start, a score weight of 1 is better.
_ALIGNED_CROSS_ENTROPY_SCORE_WEIGHT = 0.15
_CROSS_ENTROPY_PRIOR_SCALE = 0.5
_FRAMES_PER_UTTERANCE_WEIGHT = 100  # Scales the objective if utterances have equal weights.
_PRIOR_BATCH_COUNT = 100
_PRIOR_SMOOTHING_COUNT = 0.1
_MAX_UTTERANCE_FRAMES = 90_000  # A whole utterance takes time quadratic in its length.
_UNLIMITED_FRAMES = 1 << 30
_UNLIMITED_TOLERANCE = 1 << 32


class SequenceLoss:
    """An `AcousticLoss`. `numerator_tables` has each utterance's stored numerator graph."""

    class_names: list[str] | None = None
    starts_from_zero_outputs = True  # All paths are then equally likely.

    def __init__(
        self,
        supervision: ChainSupervision,
        numerator_tables: FrameSource,
        config: SequenceTrainingConfig,
        device: torch.device,
    ) -> None:
        self.hmm: Hmm | None = supervision.hmm
        self.subsampling = config.chunks.subsampling
        self._pdf_count = supervision.hmm.pdf_count
        self.blocks = _create_output_blocks(config, self._pdf_count)
        self._numerator_tables = numerator_tables
        self._config = config
        self._forward_backward = create_forward_backward(
            device, supervision.denominator, config.leaky_hmm_coefficient
        )
        self._is_pdf_in_graphs = np.zeros(self._pdf_count, bool)

    def find_unusable_utterances(
        self, features: FrameSource, utterance_ids: Sequence[str]
    ) -> dict[str, str]:
        reasons = {}
        for utterance_id in utterance_ids:
            reason = self._explain_unusable_utterance(utterance_id, features.rows(utterance_id))
            if reason:
                reasons[utterance_id] = reason
        return reasons

    def _explain_unusable_utterance(self, perturbed_id: str, frame_count: int) -> str | None:
        if not self._config.align_with and frame_count > _MAX_UTTERANCE_FRAMES:
            return (
                f"it has {frame_count} frames, and a flat start allows {_MAX_UTTERANCE_FRAMES}. "
                "Segment it, or train with `align_with`."
            )
        utterance_id, speed = parse_perturbed_id(perturbed_id)
        table = self._numerator_tables[utterance_id]

        def has_path(output_count: int, tolerance: int) -> bool:
            graph = extract_numerator_chunk(
                table, self.subsampling * speed, tolerance, output_count, 0, output_count
            )
            return len(graph.pdf) > 0

        output_count = -(-frame_count // self.subsampling)
        if has_path(output_count, self._config.alignment_tolerance):
            return None
        if has_path(_UNLIMITED_FRAMES, _UNLIMITED_TOLERANCE):
            return f"its {output_count} output frames are too few for its phones."
        return "no training utterance has its sequence of phones."

    def scan_targets(self, utterance_ids: Iterable[str]) -> None:
        """Record which pdfs occur in the numerator graphs."""
        for _, table in self._numerator_tables.items(utterance_ids):
            pdf_ids = table[:, PDF_COLUMN]
            self._is_pdf_in_graphs[pdf_ids[pdf_ids >= 0].astype(int)] = True

    def estimate_class_counts(self, samples: Iterable[tuple[Tensor, Batch]]) -> Float64Array:
        """Sum the numerator posteriors. Every pdf in a training graph gets a positive count."""
        counts = _PRIOR_SMOOTHING_COUNT * self._is_pdf_in_graphs
        for outputs, batch in islice(samples, _PRIOR_BATCH_COUNT):
            scores = outputs[:, :, : self._pdf_count].to(batch.weights.dtype)
            scores = _subtract_log_priors(scores, batch.weights, self._config.prior_scale)
            lengths, graphs = self._extract_numerators(batch)
            _, posteriors = self._forward_backward.compute_numerator(scores, lengths, graphs)
            counts += posteriors.sum((0, 1)).cpu().numpy()
        return counts

    def __call__(self, outputs: Tensor, batch: Batch) -> LossOutput:
        lengths, graphs = self._extract_numerators(batch)
        return compute_sequence_loss(
            outputs.to(batch.weights.dtype),
            batch.weights,
            lengths,
            graphs,
            self._forward_backward,
            self._config,
        )

    def _extract_numerators(self, batch: Batch) -> tuple[Int64Array, list[NumeratorGraph]]:
        """Return each example's count of valid output frames, and its numerator graph."""
        output_counts = -(-batch.utterance_lengths // self.subsampling)
        starts = batch.start_frames // self.subsampling
        ends = np.minimum(starts + len(batch.output_times), output_counts)
        sources = [parse_perturbed_id(perturbed_id) for perturbed_id in batch.utterances]
        tables = dict(self._numerator_tables.items({utterance_id for utterance_id, _ in sources}))
        tolerance = self._config.alignment_tolerance
        graphs = [
            extract_numerator_chunk(
                tables[utterance_id], self.subsampling * speed, tolerance, output_count, start, end
            )
            for (utterance_id, speed), output_count, start, end in zip(
                sources, output_counts.tolist(), starts.tolist(), ends.tolist(), strict=True
            )
        ]
        return ends - starts, graphs


def compute_sequence_loss(
    outputs: Tensor,
    weights: Tensor,
    lengths: Int64Array,
    graphs: Sequence[NumeratorGraph],
    forward_backward: ForwardBackward,
    config: SequenceTrainingConfig,
) -> LossOutput:
    """Return the loss of [examples, frames, output_dim] `outputs`, whose `lengths` are valid.

    The [examples, frames] `weights` scale the gradient. An example whose numerator graph has no
    path gets no gradient.
    """
    is_mmi = config.loss == "mmi"
    penalty = config.output_penalty
    scores = outputs
    cross_entropy_logits = None
    if is_mmi and config.cross_entropy_weight:
        scores, cross_entropy_logits = outputs.chunk(2, 2)
    if not is_mmi and not penalty:
        scores = scores.log_softmax(2)
    scores = _subtract_log_priors(scores, weights, config.prior_scale)

    # The denominator comes first, so that a GPU runs it while the host lays out the numerators.
    denominator_log_probs: Tensor | int = 0
    denominator_posteriors: Tensor | int = 0
    if is_mmi:
        denominator_log_probs, denominator_posteriors = forward_backward.compute_denominator(
            scores, lengths
        )
    numerator_log_probs, posteriors = forward_backward.compute_numerator(scores, lengths, graphs)

    has_path = numerator_log_probs > -math.inf
    frame_counts = copy_to_device(lengths, scores.device)
    weights = weights * has_path[:, None]
    weight_sums = weights.sum(1)  # Less than `frame_counts` where chunks overlap.
    losses = (denominator_log_probs - numerator_log_probs).where(has_path, 0).to(scores.dtype)
    losses = losses * weight_sums / frame_counts

    # These terms are 0 and have the gradient of `losses`. The regularisers are added to them.
    terms = (scores - scores.detach()) * (denominator_posteriors - posteriors)
    if is_mmi:
        excess = nn.functional.softshrink(scores, _OUTPUT_RANGE)
        terms = terms.addcmul(excess, excess, value=_OUT_OF_RANGE_PENALTY / 2)
        if penalty:
            terms = terms.addcmul(scores, scores, value=penalty / 2)
    if cross_entropy_logits is not None:
        log_posteriors = cross_entropy_logits.log_softmax(2)
        terms = terms.addcmul(posteriors, log_posteriors, value=-config.cross_entropy_weight)
    objectives = losses + (terms.sum(2) * weights).sum(1)

    if penalty and not is_mmi:  # The Idiap recipe's loss, in which utterances have equal weights.
        penalties = penalty * (outputs.clamp(max=_OUTPUT_RANGE).exp().sum(2) * weights).sum(1)
        objectives = _FRAMES_PER_UTTERANCE_WEIGHT * (objectives / frame_counts + penalties)
        losses = losses + penalties * frame_counts

    with torch.no_grad():
        logits = scores if cross_entropy_logits is None else cross_entropy_logits
        best_pdf_posteriors = posteriors.gather(2, logits.argmax(2, keepdim=True))[:, :, 0]
        correct_counts = (best_pdf_posteriors * weights).sum(1)
        statistics = torch.stack([losses, weight_sums, correct_counts, weight_sums]).sum(1)
    return LossOutput(objectives.sum(), statistics)


def _subtract_log_priors(scores: Tensor, weights: Tensor, scale: float) -> Tensor:
    """Subtract the minibatch's detached log priors, so that silence does not dominate the paths."""
    if not scale:
        return scores
    counts = (scores.detach().softmax(2) * weights[:, :, None]).sum((0, 1)) + _PRIOR_SMOOTHING_COUNT
    return scores - scale * (counts / counts.sum()).log()


def _create_output_blocks(config: SequenceTrainingConfig, pdf_count: int) -> list[OutputBlock]:
    blocks = [OutputBlock(pdf_count, config.loss, prior_scale=config.prior_scale)]
    if config.loss == "mmi" and config.cross_entropy_weight:
        cross_entropy_block = OutputBlock(
            pdf_count,
            "cross_entropy",
            loss_weight=config.cross_entropy_weight,
            prior_scale=_CROSS_ENTROPY_PRIOR_SCALE,
            score_weight=_ALIGNED_CROSS_ENTROPY_SCORE_WEIGHT if config.align_with else 1,
        )
        blocks.append(cross_entropy_block)
    return blocks
