"""Forced alignment of one speaker at a time, with a goodness-of-fit score for each transcript."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from senone.alignment.acoustic_model import AcousticModel, FeaturesByUtterance, LazyFrameScores
from senone.alignment.boundary_refinement import refine_boundaries
from senone.alignment.phone_table import END_FRAME_COLUMN, START_FRAME_COLUMN
from senone.config.decoding import AlignmentConfig
from senone.decoding.emissions import PRECOMPUTED_SCORES, Mixtures, compute_log_likelihoods
from senone.decoding.viterbi import WINDOW_FRAMES, FrameMatrix, NoPathError, ViterbiAligner
from senone.graphs.phone_graph import NO_WORD, PhoneGraph, PhoneGraphCompiler
from senone.hmm.phones import MAX_STATES_PER_PHONE, NOISE_ID, SILENCE_ID, Phones
from senone.text.lexicon import Lexicon
from senone.utils.types import Array, Float32Array, Int32Array, WordsByUtterance

STATE_ALIGNMENT_COLUMN_COUNT = 2  # The HMM state and the pdf.

# The columns of a Viterbi path.
_STATE_COLUMN = 0
_PDF_COLUMN = 1
_NODE_COLUMN = 2  # The node of the phone graph.

# The garbage model matches any speech. Its score for a frame is that of the speech pdf at a fixed
# rank, where 0 is the best: this fraction of the speech pdf count, but at least the minimum.
_GARBAGE_RANK_FRACTION = 0.015
_MIN_GARBAGE_RANK = 4
_MIN_GARBAGE_LOSS = 1e-3
_PHONE_ALIGNMENT_BEAMS = (60, 600)
_DEFAULT_CONFIG = AlignmentConfig()


class PhoneAlignment(NamedTuple):
    phones: Float32Array  # A phone table; see `senone.alignment.phone_table`.
    # 1 if the path takes each frame's best pdf, and 0 if it scores as the garbage model does.
    score: float


class ForcedAligner:
    """Aligns transcripts with features. Threads may share an instance."""

    def __init__(
        self, model: AcousticModel, lexicon: Lexicon, config: AlignmentConfig = _DEFAULT_CONFIG
    ) -> None:
        hmm = model.hmm
        self.phones = hmm.phones
        self.lexicon = lexicon
        self._model = model
        self._graph_compiler = PhoneGraphCompiler(
            lexicon, hmm.phones, hmm.pronunciation_probabilities
        )
        self._state_aligner = ViterbiAligner(hmm, config.beams)
        self._phone_aligner = ViterbiAligner(hmm, _PHONE_ALIGNMENT_BEAMS)
        adaptation_hmm = model.adaptation_hmm
        self._adaptation_graph_compiler = PhoneGraphCompiler(
            lexicon, adaptation_hmm.phones, adaptation_hmm.pronunciation_probabilities
        )
        self._adaptation_aligner = ViterbiAligner(adaptation_hmm, config.beams)
        self._speech_pdf_mask = hmm.get_speech_pdf_mask()
        self._noise_pdfs = hmm.get_nonspeech_pdfs(NOISE_ID)
        self._silence_pdfs = hmm.get_nonspeech_pdfs(SILENCE_ID)
        self._unseen_pdfs = model.find_unseen_pdfs()
        self._gmm_state_counts = Phones(hmm.phones.names).state_counts

    def align_states(
        self, features: FeaturesByUtterance, transcripts: WordsByUtterance
    ) -> tuple[dict[str, Int32Array], dict[str, str]]:
        """Return [frames, 2] rows of HMM state and pdf, and the reason for each failure."""
        mixtures, search_inputs = self._prepare_search_inputs(features, transcripts)
        alignments = {}
        failure_reasons = {}
        for utterance_id, frames in search_inputs.items():
            if mixtures is PRECOMPUTED_SCORES:
                # An OOV word maps to noise, on which a network may never have been trained.
                frames = LazyFrameScores(partial(self._compute_scores, mixtures), frames)
            try:
                phone_graph = self._graph_compiler(transcripts[utterance_id])
                path = self._state_aligner(phone_graph, mixtures, frames)
            except NoPathError as error:
                failure_reasons[utterance_id] = str(error)
                continue
            path = self._convert_to_gmm_topology(path, len(features[utterance_id]))
            alignments[utterance_id] = path[:, :STATE_ALIGNMENT_COLUMN_COUNT]
        return alignments, failure_reasons

    def align_phones(
        self, features: FeaturesByUtterance, transcripts: WordsByUtterance
    ) -> dict[str, PhoneAlignment]:
        """Return each utterance's phone boundaries, in input frames.

        The garbage model matches OOV words and untranscribed speech between words. An utterance
        that is too short for its transcript is absent from the result.
        """
        mixtures, search_inputs = self._prepare_search_inputs(features, transcripts)
        alignments = {}
        for utterance_id, frames in search_inputs.items():
            phone_graph = self._graph_compiler(transcripts[utterance_id], allow_untranscribed=True)
            scores: FrameMatrix = LazyFrameScores(partial(self._compute_scores, mixtures), frames)
            if len(scores) <= WINDOW_FRAMES:
                scores = scores[:]  # Computed once, for both the search and the fit.
            try:
                path = self._phone_aligner(phone_graph, PRECOMPUTED_SCORES, scores)
            except NoPathError:
                continue
            alignment = self._build_phone_alignment(phone_graph, path, scores)
            for column in START_FRAME_COLUMN, END_FRAME_COLUMN:
                alignment.phones[:, column] = self._convert_to_input_frames(
                    alignment.phones[:, column], len(features[utterance_id])
                )
            alignments[utterance_id] = alignment
        if alignments:
            refine_boundaries(
                {key: alignment.phones for key, alignment in alignments.items()},
                {key: self._model.get_static_features(features[key]) for key in alignments},
                frame_shift=self._model.metadata.features.frame_shift,
                max_speech_shift=1 if self._model.uses_spliced_frames else 0,
            )
        return alignments

    def _prepare_search_inputs(
        self, features: FeaturesByUtterance, transcripts: WordsByUtterance
    ) -> tuple[Mixtures, Mapping[str, FrameMatrix]]:
        def align_pdfs(
            utterance_id: str, mixtures: Mixtures, frames: Float32Array
        ) -> Int32Array | None:
            try:
                phone_graph = self._adaptation_graph_compiler(transcripts[utterance_id])
                return self._adaptation_aligner(phone_graph, mixtures, frames)[:, _PDF_COLUMN]
            except NoPathError:
                return None

        return self._model.prepare_search_inputs(features, align_pdfs)

    def _convert_to_input_frames(self, boundaries: Array, frame_count: int) -> Array:
        """Convert boundaries from output frames, each of which is centered on its input frames."""
        subsampling = self._model.metadata.subsampling
        input_boundaries = boundaries * subsampling
        centered_boundaries = (input_boundaries - subsampling // 2).clip(0)
        return np.where(input_boundaries < frame_count, centered_boundaries, frame_count)

    def _convert_to_gmm_topology(self, path: Int32Array, frame_count: int) -> Int32Array:
        """Convert a sequence model's path, so that other systems can train on it.

        The result has a row per input frame, and divides each phone evenly among a GMM's states.
        """
        has_gmm_topology = self.phones.state_counts.max() == MAX_STATES_PER_PHONE
        if has_gmm_topology:
            return path
        boundaries = self._convert_to_input_frames(np.arange(len(path) + 1), frame_count)
        path = path.repeat(np.diff(boundaries), axis=0)
        phone_starts = np.flatnonzero(np.diff(path[:, _NODE_COLUMN], prepend=-1))
        phone_lengths = np.diff(phone_starts, append=frame_count)
        frame_offsets = np.arange(frame_count) - phone_starts.repeat(phone_lengths)
        relative_positions = frame_offsets / phone_lengths.repeat(phone_lengths)
        phone_ids = path[:, _STATE_COLUMN] // MAX_STATES_PER_PHONE
        state_indices = (relative_positions * self._gmm_state_counts[phone_ids]).astype(int)
        path[:, _STATE_COLUMN] = phone_ids * MAX_STATES_PER_PHONE + state_indices
        return path

    def _compute_scores(self, mixtures: Mixtures, frames: Float32Array) -> Float32Array:
        """Return all pdfs' log-likelihoods, with the garbage model's for noise and unseen pdfs."""
        if mixtures is PRECOMPUTED_SCORES:
            scores = frames
        else:
            scores = compute_log_likelihoods(mixtures, frames)
        speech_scores = scores.compress(self._speech_pdf_mask, axis=1)
        speech_pdf_count = speech_scores.shape[1]
        rank = max(round(_GARBAGE_RANK_FRACTION * speech_pdf_count), _MIN_GARBAGE_RANK)
        garbage_index = max(speech_pdf_count - 1 - rank, 0)  # In ascending order.
        speech_scores.partition(garbage_index)
        garbage_scores = speech_scores[:, garbage_index, None]
        scores[:, self._noise_pdfs] = garbage_scores
        scores[:, self._unseen_pdfs] = garbage_scores
        return scores

    def _build_phone_alignment(
        self, phone_graph: PhoneGraph, path: Int32Array, scores: FrameMatrix
    ) -> PhoneAlignment:
        """Segment `path` into phones, and score each phone and the whole utterance.

        A frame's loss is the log-likelihood of its best pdf minus that of the path's pdf. A score
        is 1 minus the mean loss, in units of the garbage model's mean loss.
        """
        window_statistics = []
        for start in range(0, len(path), WINDOW_FRAMES):
            window = scores[start : start + WINDOW_FRAMES]
            pdfs = path[start : start + WINDOW_FRAMES, _PDF_COLUMN]
            best_scores = window.max(1)
            path_scores = window[np.arange(len(pdfs)), pdfs]
            garbage_scores = window[:, self._noise_pdfs[0]]
            outscores_silence = best_scores > window[:, self._silence_pdfs].max(1)
            window_statistics.append(
                [best_scores - path_scores, best_scores - garbage_scores, outscores_silence]
            )
        path_losses, garbage_losses, speech_indicators = np.hstack(window_statistics)

        nodes = path[:, _NODE_COLUMN]
        phone_ids = phone_graph.phone[nodes]
        word_indices = phone_graph.word_index[nodes]
        is_oov = (phone_ids == NOISE_ID) & (word_indices != NO_WORD)
        # Silence that is aligned as silence says nothing about the transcript.
        is_scored = ~is_oov & ((phone_ids != SILENCE_ID) | (speech_indicators > 0))
        mean_garbage_loss: float = 1
        if is_scored.any():
            mean_garbage_loss = max(garbage_losses[is_scored].mean(), _MIN_GARBAGE_LOSS)

        starts = np.flatnonzero(np.diff(nodes, prepend=-1))
        ends = np.append(starts[1:], len(nodes))
        phone_losses = np.add.reduceat(path_losses * is_scored, starts) / (ends - starts)
        phone_fits = 1 - phone_losses / mean_garbage_loss
        phone_table = np.column_stack(
            [starts, ends, phone_ids[starts], word_indices[starts], phone_fits]
        )
        mean_loss = path_losses[is_scored].sum() / max(is_scored.sum(), 1)
        score = 1 - mean_loss / mean_garbage_loss
        return PhoneAlignment(phone_table.astype(np.float32), float(score))
