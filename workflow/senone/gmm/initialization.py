"""The alignment, feature transforms and single-Gaussian model that a training starts from."""

import numpy as np

from senone.features.deltas import splice_frames
from senone.gmm.estimation import (
    accumulate_group_stats,
    estimate_single_gaussians,
    find_best_gaussians,
)
from senone.gmm.model import Gaussians, Gmm
from senone.gmm.training_set import PDF_COLUMN, STATE_COLUMN, TrainingSet
from senone.gmm.transforms import FmllrEstimator, estimate_lda, estimate_mllt
from senone.gmm.tree_building import build_decision_tree, build_monophone_tree
from senone.graphs.phone_graph import PhoneGraph
from senone.hmm.model import Hmm
from senone.hmm.phones import FIRST_SPEECH_ID, MAX_STATES_PER_PHONE, SILENCE_ID, Phones
from senone.hmm.tree import CENTER, LEFT, RIGHT, find_contexts, find_pdfs
from senone.utils.errors import InputError
from senone.utils.jit import map_in_threads
from senone.utils.seeding import derive_seed
from senone.utils.types import BoolArray, Float64Array, Int32Array, Int64Array

_MAX_LDA_UTTERANCES = 4000
_LDA_PARTITION_COUNT = 16  # Fixed, so that the sums do not depend on the thread count.
_MAX_MLLT_FRAMES = 150_000
_SAT_MLLT_UPDATES = 3


def make_flat_start_alignment(training_set: TrainingSet, seed: int) -> Int32Array:
    """Return each frame's HMM state in an equal alignment.

    An utterance with fewer frames than states is -1 throughout.
    """
    states = np.full(len(training_set.frames), -1, np.int32)
    for key, frame_slice in training_set.frame_slices.items():
        phone_graph = training_set.phone_graphs[key]
        path = _sample_state_path(phone_graph, training_set.phones, derive_seed(seed, key))
        frame_count = frame_slice.stop - frame_slice.start
        if frame_count >= len(path):
            states[frame_slice] = path[np.arange(frame_count) * len(path) // frame_count]
    return states


def _sample_state_path(phone_graph: PhoneGraph, phones: Phones, seed: int) -> Int32Array:
    """Return the HMM states of random pronunciations, with silence only at both ends."""
    rng = np.random.default_rng(seed)
    node_phones = phone_graph.phone.tolist()
    successors: list[list[int]] = [[] for _ in node_phones]
    for source, target in phone_graph.arcs.tolist():
        successors[source].append(target)
    phone_ids = [SILENCE_ID]
    node = 0
    while successors[node]:
        non_silence = [target for target in successors[node] if node_phones[target] != SILENCE_ID]
        candidates = non_silence or successors[node]
        node = candidates[rng.integers(len(candidates))] if len(candidates) > 1 else candidates[0]
        phone_ids.append(node_phones[node] or SILENCE_ID)  # The final boundary's id is 0.
    states = [
        phone_id * MAX_STATES_PER_PHONE + state
        for phone_id in phone_ids
        for state in range(phones.state_counts[phone_id])
    ]
    return np.array(states, np.int32)


def _make_speech_mask(alignment: Int32Array) -> BoolArray:
    """Return which frames are aligned to a phone other than silence and noise."""
    return alignment[:, STATE_COLUMN] >= FIRST_SPEECH_ID * MAX_STATES_PER_PHONE


def initialize_lda(
    training_set: TrainingSet,
    alignment: Int32Array,
    context: int,
    output_dim: int,
    thread_count: int,
) -> None:
    """Set the projection of `training_set` to an LDA whose classes are the speech pdfs."""
    classes = np.where(_make_speech_mask(alignment), alignment[:, PDF_COLUMN], -1).astype(np.int64)
    class_count = int(classes.max()) + 1
    if not class_count:
        raise InputError(
            "The alignments contain no speech frames. Check the transcripts and the lexicon."
        )
    slices = list(training_set.frame_slices.values())
    sampled_slices = slices[:: len(slices) // _MAX_LDA_UTTERANCES + 1]

    def accumulate_partition(partition_index: int) -> tuple[Float64Array, Float64Array]:
        partition = sampled_slices[partition_index::_LDA_PARTITION_COUNT]
        utterances = [training_set.input_frames[frame_slice] for frame_slice in partition]
        frames = np.vstack([splice_frames(utterance, context) for utterance in utterances])
        frame_classes = np.concatenate([classes[frame_slice] for frame_slice in partition])
        speech_frames = frames[frame_classes >= 0].astype(float)
        stats = accumulate_group_stats(frames, frame_classes, class_count)
        return speech_frames.T @ speech_frames, stats[:, : 1 + frames.shape[1]]

    partition_count = min(_LDA_PARTITION_COUNT, len(sampled_slices))
    partition_stats = map_in_threads(accumulate_partition, range(partition_count), thread_count)
    scatters, class_stats = zip(*partition_stats, strict=True)
    lda = estimate_lda(np.sum(scatters, 0), np.sum(class_stats, 0), output_dim)
    training_set.set_projection(lda)


def update_mllt(
    training_set: TrainingSet, gaussians: Gaussians, alignment: Int32Array, thread_count: int
) -> Gaussians:
    """Compose a new MLLT with the projection, and return `gaussians` with transformed means."""
    speech_indices = np.flatnonzero(_make_speech_mask(alignment))
    sampled_indices = speech_indices[:: len(speech_indices) // _MAX_MLLT_FRAMES + 1]
    frames = training_set.frames[sampled_indices]
    pdfs = alignment[sampled_indices, PDF_COLUMN]
    gaussian_ids = find_best_gaussians(gaussians.to_mixtures(), frames, pdfs)
    mllt = estimate_mllt(gaussians, frames, gaussian_ids, thread_count)
    assert training_set.projection is not None
    training_set.set_projection(mllt @ training_set.projection)
    return gaussians._replace(mean=gaussians.mean @ mllt.T)


def initialize_fmllr(training_set: TrainingSet, alignment: Int32Array, thread_count: int) -> None:
    """Estimate an MLLT and the first fMLLR transforms, with one Gaussian per aligned pdf."""
    pdfs = alignment[:, PDF_COLUMN].astype(np.int64)
    pdf_count = int(pdfs.max()) + 1

    def estimate_gaussians() -> Gaussians:
        stats = accumulate_group_stats(training_set.frames, pdfs, pdf_count)
        return estimate_single_gaussians(stats)

    for _ in range(_SAT_MLLT_UPDATES):
        update_mllt(training_set, estimate_gaussians(), alignment, thread_count)
    speech_pdf_mask = np.bincount(pdfs[_make_speech_mask(alignment)], minlength=pdf_count) > 0
    estimator = FmllrEstimator(estimate_gaussians(), speech_pdf_mask)
    training_set.update_fmllr_transforms(estimator, alignment[:, PDF_COLUMN])


def initialize_model(
    training_set: TrainingSet, states: Int32Array, max_leaf_count: int | None
) -> tuple[Gmm, Int32Array]:
    """Return a model with one Gaussian per pdf, and the alignment of `states` under its tree.

    The tree is built from the frames' HMM `states`, or is monophone if `max_leaf_count` is None.
    """
    phones = training_set.phones
    contexts, context_ids = _index_contexts(training_set, states)
    context_stats = accumulate_group_stats(training_set.frames, context_ids, len(contexts))
    if max_leaf_count is None:
        tree = build_monophone_tree(phones)
    else:
        tree = build_decision_tree(phones, contexts, context_stats, max_leaf_count)

    context_pdfs = find_pdfs(tree, contexts)
    pdf_stats = np.zeros((tree.pdf_count, context_stats.shape[1]))
    np.add.at(pdf_stats, context_pdfs, context_stats)
    hmm = Hmm.create_untrained(phones, tree)
    model = Gmm(hmm, estimate_single_gaussians(pdf_stats), training_set.feature_metadata)
    pdfs = np.where(context_ids >= 0, context_pdfs[context_ids], np.int32(-1))
    return model, np.column_stack([states, pdfs])


def _index_contexts(training_set: TrainingSet, states: Int32Array) -> tuple[Int32Array, Int64Array]:
    """Return the distinct triphone states, and each frame's index among them, or -1."""
    phone_count = len(training_set.phones)
    shape = (phone_count, phone_count, phone_count, MAX_STATES_PER_PHONE)
    codes = np.full(len(states), -1)
    for frame_slice in training_set.frame_slices.values():
        if states[frame_slice.start] >= 0:
            frame_contexts = find_contexts(states[frame_slice])
            # Silence and noise are context-independent.
            is_non_speech = frame_contexts[:, CENTER] < FIRST_SPEECH_ID
            frame_contexts[is_non_speech, LEFT] = 0
            frame_contexts[is_non_speech, RIGHT] = 0
            codes[frame_slice] = np.ravel_multi_index(tuple(frame_contexts.T), shape)
    is_aligned = codes >= 0
    if not is_aligned.any():
        raise InputError("Every training transcript is too long for its audio. Check the corpus.")
    unique_codes = np.unique(codes[is_aligned])
    contexts = np.column_stack(np.unravel_index(unique_codes, shape)).astype(np.int32)
    return contexts, np.where(is_aligned, np.searchsorted(unique_codes, codes), -1)
