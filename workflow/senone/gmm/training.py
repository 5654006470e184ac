"""Viterbi training: realign, re-estimate and split Gaussians, for a fixed number of iterations."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from senone.config.gmm import (
    GmmTrainingConfig,
    LdaTrainingConfig,
    SatTrainingConfig,
    TriphoneTrainingConfig,
)
from senone.decoding.viterbi import NoPathError, ViterbiAligner
from senone.formats import FrameSource
from senone.formats.checkpoint import Checkpoint
from senone.gmm.estimation import (
    accumulate_group_stats,
    accumulate_stats,
    find_best_gaussians,
    group_frames_by_pdf,
    split_gaussians,
    update_gaussians,
)
from senone.gmm.initialization import (
    initialize_fmllr,
    initialize_lda,
    initialize_model,
    make_flat_start_alignment,
    update_mllt,
)
from senone.gmm.model import Gaussians, Gmm
from senone.gmm.training_set import PDF_COLUMN, STATE_COLUMN, TrainingSet
from senone.gmm.transforms import FmllrEstimator
from senone.graphs.phone_graph import estimate_pronunciation_probabilities
from senone.hmm.model import count_transitions
from senone.utils.errors import InputError
from senone.utils.jit import map_in_threads
from senone.utils.job_logs import log_progress
from senone.utils.seeding import derive_seed
from senone.utils.types import Int32Array

log = logging.getLogger(__name__)


def train_gmm(
    training_set: TrainingSet,
    alignments: FrameSource | None,
    config: GmmTrainingConfig,
    checkpoint: Checkpoint,
    thread_count: int = 1,
) -> Gmm:
    """Train a triphone model from another model's `alignments`, or a monophone one without any.

    The result depends neither on `thread_count` nor on resuming from `checkpoint`.
    """
    if saved_state := checkpoint.load():
        header, arrays = saved_state
        model = Gmm.deserialize(header, arrays)
        alignment = arrays["labels"]
        first_iteration = header["passes"] + 1
        training_set.restore_transforms(arrays)
    else:
        model, alignment = _initialize_training(training_set, alignments, config, thread_count)
        first_iteration = 1

    pdf_count = model.hmm.pdf_count
    max_gaussian_count = _resolve_gaussian_count(config, training_set.hours)
    split_iteration_count = config.iteration_count * 3 // 4
    realign_iterations = {n for n in config.realign_iterations if n <= config.iteration_count}
    for iteration in range(first_iteration, config.iteration_count + 1):
        should_realign = iteration in realign_iterations
        if should_realign:
            is_last_alignment = iteration == max(realign_iterations)
            learn_pronunciations = config.learn_pronunciations and is_last_alignment
            model, alignment = _realign_utterances(
                model, training_set, config.beams, learn_pronunciations, thread_count
            )
        if isinstance(config, LdaTrainingConfig) and iteration in config.transform_iterations:
            model = _update_transforms(model, training_set, alignment, config, thread_count)
        if should_realign or iteration == 1:
            model = _update_transitions(model, training_set, alignment)
        if should_realign or iteration == first_iteration:
            frames_by_pdf = group_frames_by_pdf(alignment[:, PDF_COLUMN].copy(), pdf_count)

        stats, log_likelihood = accumulate_stats(
            model.gaussians, training_set.frames, frames_by_pdf, thread_count
        )
        pdf_occupancies = np.bincount(model.gaussians.pdf, stats[:, 0])
        gaussians = update_gaussians(model.gaussians, stats, config.variance_smoothing)
        if iteration <= split_iteration_count:
            added_count = (max_gaussian_count - pdf_count) * iteration // split_iteration_count
            rng = np.random.default_rng(derive_seed(config.seed, "split", iteration))
            gaussians = split_gaussians(gaussians, pdf_occupancies, pdf_count + added_count, rng)
        model = replace(model, gaussians=gaussians)

        frame_count = pdf_occupancies.sum()
        log_progress(
            f"Pass {iteration} of {config.iteration_count}: "
            f"log-likelihood {log_likelihood / frame_count:.3f} over {frame_count:.0f} frames, "
            f"{pdf_count} pdfs, {len(gaussians.pdf)} Gaussians"
        )
        if checkpoint.is_due():
            header, arrays = model.serialize()
            arrays |= training_set.serialize_transforms()
            checkpoint.save(header | {"passes": iteration}, arrays | {"labels": alignment})

    if isinstance(config, SatTrainingConfig):
        unadapted = _estimate_unadapted_gaussians(model.gaussians, training_set, alignment, config)
        model = replace(model, unadapted=unadapted)
    return replace(model, projection=training_set.projection)


def _resolve_leaf_count(config: TriphoneTrainingConfig, hours: float) -> int:
    """Return the maximum leaf count. For large corpora, `auto` follows Kaldi's recipes."""
    if config.leaf_count != "auto":
        return config.leaf_count
    leaf_count: float = min(600 * hours, 1700 * hours**0.2) + 100
    return round(leaf_count)


def _resolve_gaussian_count(config: GmmTrainingConfig, hours: float) -> int:
    """Return the maximum Gaussian count. For large corpora, `auto` follows Kaldi's recipes."""
    if config.gaussian_count != "auto":
        return config.gaussian_count
    limit: float = 7000 * hours**0.4 if isinstance(config, TriphoneTrainingConfig) else 2000
    return round(min(4000 * hours + 500, limit))


def _initialize_training(
    training_set: TrainingSet,
    alignments: FrameSource | None,
    config: GmmTrainingConfig,
    thread_count: int,
) -> tuple[Gmm, Int32Array]:
    """Estimate the first feature transforms, and return the first model and alignment."""
    if not isinstance(config, TriphoneTrainingConfig):
        states = make_flat_start_alignment(training_set, config.seed)
        return initialize_model(training_set, states, max_leaf_count=None)
    if alignments is None:
        raise ValueError(f"kind {config.kind!r} requires alignments, got None")
    alignment = training_set.read_alignment(alignments)
    if isinstance(config, LdaTrainingConfig):
        initialize_lda(training_set, alignment, config.splice, config.lda_dim, thread_count)
    if isinstance(config, SatTrainingConfig):
        initialize_fmllr(training_set, alignment, thread_count)
    max_leaf_count = _resolve_leaf_count(config, training_set.hours)
    return initialize_model(training_set, alignment[:, STATE_COLUMN].copy(), max_leaf_count)


def _realign_utterances(
    model: Gmm,
    training_set: TrainingSet,
    beams: Sequence[float],
    learn_pronunciations: bool,
    thread_count: int,
) -> tuple[Gmm, Int32Array]:
    """Return the model, with new pronunciation probabilities if requested, and its alignment."""
    aligner = ViterbiAligner(model.hmm, beams)
    mixtures = model.gaussians.to_mixtures()
    alignment = training_set.make_empty_alignment()

    def align_utterance(key: str) -> list[str | None] | None:
        """Fill `alignment`. Return the aligned pronunciation variants, or None on failure."""
        frame_slice = training_set.frame_slices[key]
        phone_graph = training_set.phone_graphs[key]
        try:
            path = aligner(phone_graph, mixtures, training_set.frames[frame_slice])
        except NoPathError:
            return None
        alignment[frame_slice] = path[:, :2]
        if not learn_pronunciations:
            return []
        words = training_set.transcripts[key]
        return training_set.graph_compiler.get_aligned_variants(words, phone_graph, path[:, 2])

    keys = list(training_set.frame_slices)
    results = map_in_threads(align_utterance, keys, thread_count)
    failed_ids = [key for key, variants in zip(keys, results, strict=True) if variants is None]
    if len(failed_ids) == len(keys):
        raise InputError(
            f"No utterance could be aligned with beams {list(beams)}. "
            "Check the transcripts, or increase `beams`."
        )
    if failed_ids:
        log.info("Not aligned, and skipped until the next alignment: %s", " ".join(failed_ids))
    if aligned_variants := [variants for variants in results if variants]:
        probabilities = estimate_pronunciation_probabilities(aligned_variants)
        model = replace(model, hmm=replace(model.hmm, pronunciation_probabilities=probabilities))
    return model, alignment


def _update_transforms(
    model: Gmm,
    training_set: TrainingSet,
    alignment: Int32Array,
    config: LdaTrainingConfig,
    thread_count: int,
) -> Gmm:
    """Re-estimate the fMLLR transforms for SAT, and otherwise the MLLT."""
    if isinstance(config, SatTrainingConfig):
        estimator = FmllrEstimator(model.gaussians, model.hmm.get_speech_pdf_mask())
        training_set.update_fmllr_transforms(estimator, alignment[:, PDF_COLUMN])
        return model
    gaussians = update_mllt(training_set, model.gaussians, alignment, thread_count)
    return replace(model, gaussians=gaussians)


def _update_transitions(model: Gmm, training_set: TrainingSet, alignment: Int32Array) -> Gmm:
    counts = np.zeros_like(model.hmm.transitions)
    states = alignment[:, STATE_COLUMN].copy()
    for frame_slice in training_set.frame_slices.values():
        if states[frame_slice.start] >= 0:
            count_transitions(states[frame_slice], counts)
    return replace(model, hmm=model.hmm.reestimate_transitions(counts))


def _estimate_unadapted_gaussians(
    gaussians: Gaussians,
    training_set: TrainingSet,
    alignment: Int32Array,
    config: SatTrainingConfig,
) -> Gaussians:
    """Estimate the speaker-independent model for the first pass over a new speaker.

    Each frame's Gaussian is selected with fMLLR, and estimated without it. This discards the
    fMLLR transforms of `training_set`.
    """
    pdfs = alignment[:, PDF_COLUMN].copy()
    gaussian_ids = find_best_gaussians(gaussians.to_mixtures(), training_set.frames, pdfs)
    training_set.set_projection(training_set.projection)
    stats = accumulate_group_stats(training_set.frames, gaussian_ids, len(gaussians.pdf))
    return update_gaussians(gaussians, stats, config.variance_smoothing)
