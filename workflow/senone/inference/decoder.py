"""Decode one speaker's features, with unsupervised fMLLR adaptation where the model uses it."""

import threading
from collections.abc import Iterable, Sequence

import numpy as np

from senone.alignment.acoustic_model import AcousticModel, FeaturesByUtterance
from senone.config.decoding import DecodeConfig
from senone.decoding.beam_search import find_best_path, run_beam_search
from senone.decoding.emissions import Mixtures
from senone.decoding.lattice import BeamSearchConfig, DecoderBuffers, decode_utterance
from senone.decoding.viterbi import FrameMatrix
from senone.graphs.graph import Graph
from senone.utils.jit import map_in_threads
from senone.utils.types import Float32Array, Float64Array, Int32Array

# The decoding graph, its words, and the graph of the adaptation passes, which may be the same.
SearchGraphs = tuple[Graph, list[str], Graph]

_MAX_SEGMENT_SECONDS = 60
_PAUSE_SECONDS = 0.31
_ADAPTATION_MAX_ACTIVE_DIVISOR = 3


class Decoder:
    """A beam search with lattice rescoring. Threads may share an instance."""

    def __init__(self, model: AcousticModel, graphs: SearchGraphs, config: DecodeConfig) -> None:
        self._model = model
        self._graph, self._words, self._adaptation_graph = graphs
        self._config = config
        self._search_config = BeamSearchConfig(
            acoustic_scale=config.acoustic_scale,
            beam=config.beam,
            max_active=config.max_active,
            lattice_beam=config.lattice_beam,
        )
        self._thread_state = threading.local()

    def decode(
        self, features: FeaturesByUtterance, weights: Float64Array, thread_count: int = 1
    ) -> dict[str, list[str]]:
        """Return each utterance's best text for each pair in `weights`.

        The last axis of `weights` holds a language model weight and a word penalty.
        """
        weight_pairs = weights.reshape(-1, 2)
        segments, segment_ids_by_utterance = self._split_utterances(features)
        mixtures, search_inputs = self._model.prepare_search_inputs(
            segments, self._decode_pdfs, self._config.adaptation_passes, thread_count
        )

        def decode_segment(frames: FrameMatrix) -> Sequence[Iterable[int]]:
            buffers = self._get_buffers()
            return decode_utterance(
                self._graph, mixtures, frames[:], self._search_config, weight_pairs, buffers
            )

        segment_hypotheses = map_in_threads(
            decode_segment, list(search_inputs.values()), thread_count
        )
        hypotheses_by_segment = dict(zip(search_inputs, segment_hypotheses, strict=True))
        texts = {}
        for utterance_id, segment_ids in segment_ids_by_utterance.items():
            hypotheses: list[list[str]] = [[] for _ in weight_pairs]
            for segment_id in segment_ids:
                word_id_sequences = hypotheses_by_segment[segment_id]
                for words, word_ids in zip(hypotheses, word_id_sequences, strict=True):
                    words.extend(self._words[word_id] for word_id in word_ids)
            texts[utterance_id] = [" ".join(words) for words in hypotheses]
        return texts

    def adapt_features(
        self, features: FeaturesByUtterance, thread_count: int = 1
    ) -> tuple[Mixtures, dict[str, Float32Array]]:
        """Return the GMM's mixtures and the adapted features that `decode` would search with."""
        segments, segment_ids_by_utterance = self._split_utterances(features)
        mixtures, adapted_segments = self._model.adapt_features(
            segments, self._decode_pdfs, self._config.adaptation_passes, thread_count
        )
        adapted_features = {
            utterance_id: np.vstack([adapted_segments[segment_id] for segment_id in segment_ids])
            for utterance_id, segment_ids in segment_ids_by_utterance.items()
        }
        return mixtures, adapted_features

    def _get_buffers(self) -> DecoderBuffers:
        """Return the calling thread's search buffers."""
        if not hasattr(self._thread_state, "buffers"):
            self._thread_state.buffers = DecoderBuffers(self._graph, self._adaptation_graph)
        buffers: DecoderBuffers = self._thread_state.buffers
        return buffers

    def _split_utterances(
        self, features: FeaturesByUtterance
    ) -> tuple[dict[str, Float32Array], dict[str, list[str]]]:
        """Return the features of each segment, and each utterance's segment ids.

        Long utterances are split, because a search's memory grows with its length.
        """
        segments: dict[str, Float32Array] = {}
        segment_ids_by_utterance = {}
        for utterance_id, frames in features.items():
            split_frames = np.split(frames, self._find_split_points(frames))
            segment_ids = [f"{utterance_id} {index}" for index in range(len(split_frames))]
            segments.update(zip(segment_ids, split_frames, strict=True))
            segment_ids_by_utterance[utterance_id] = segment_ids
        return segments, segment_ids_by_utterance

    def _find_split_points(self, frames: Float32Array) -> list[int]:
        """Return the frames of lowest smoothed energy that keep each segment within the limit."""
        feature_metadata = self._model.metadata.features
        max_segment_frames = round(_MAX_SEGMENT_SECONDS / feature_metadata.frame_shift)
        if len(frames) <= max_segment_frames:
            return []
        extractor_config = feature_metadata.extractor_config
        if extractor_config is not None and extractor_config.kind == "fbank":
            energy = self._model.get_static_features(frames).mean(1)
        else:
            energy = frames[:, 0]
        pause_frames = max(round(_PAUSE_SECONDS / feature_metadata.frame_shift), 1)
        smoothed_energy = np.convolve(energy, np.ones(pause_frames), "same")
        min_segment_frames = max_segment_frames // 2
        split_points = []
        segment_start = 0
        while len(frames) - segment_start > max_segment_frames:
            earliest_split = segment_start + min_segment_frames
            candidates = smoothed_energy[earliest_split:-pause_frames][:min_segment_frames]
            segment_start = earliest_split + int(candidates.argmin())
            split_points.append(segment_start)
        return split_points

    def _decode_pdfs(
        self, _segment_id: str, mixtures: Mixtures, frames: Float32Array
    ) -> Int32Array | None:
        """Return the pdfs on the best path of an adaptation pass, or None if there is no path."""
        graph = self._adaptation_graph
        if graph is self._graph:
            acoustic_scale = self._config.acoustic_scale
        else:  # A sequence model's acoustic scale does not suit the GMM that adapts for it.
            acoustic_scale = self._model.adaptation_hmm.self_loop_scale
        buffers = self._get_buffers()
        search_result = run_beam_search(
            graph,
            mixtures,
            frames,
            float(acoustic_scale),
            float(self._config.adaptation_beam),
            self._config.max_active // _ADAPTATION_MAX_ACTIVE_DIVISOR,
            buffers.tokens,
            buffers.token_indices,
            True,
        )
        path, cost = find_best_path(graph, search_result)
        return graph.pdf[path] if cost < np.inf else None
