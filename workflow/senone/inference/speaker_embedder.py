"""Speaker embeddings from audio. This module imports torch."""

from pathlib import Path
from typing import Unpack

import numpy as np

from senone.audio.reader import Waveform
from senone.corpus import Utterance
from senone.features.pipeline import FeaturePipeline, VectorExtractor
from senone.inference.model_directory import (
    BACKEND_FILENAME,
    SPEAKER_MODEL_FILENAME,
    require_model_file,
)
from senone.inference.options import Audio, InferenceOptions
from senone.inference.results import Result
from senone.inference.runner import InferenceRunner
from senone.speaker.backend import ScoringBackend
from senone.speaker.embedder import Embedder
from senone.speaker.model import SpeakerModel
from senone.utils.types import Float32Array


class SpeakerEmbedder:
    """The speaker network of a model directory. It can be reused for any number of calls."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._model = SpeakerModel.load(require_model_file(directory, SPEAKER_MODEL_FILENAME))
        self._pipeline = FeaturePipeline(self._model.feature_metadata)

    @property
    def network(self) -> Embedder:
        return self._model.network

    def embed(
        self, audio: Audio, sample_rate: float | None = None, **options: Unpack[InferenceOptions]
    ) -> list[Result]:
        """Return a result with the `embedding` of each utterance. Arrays need a `sample_rate`."""
        runner = InferenceRunner(audio, sample_rate, **options)
        embedding_dim = self._model.embedding_dim

        def embed_utterance(utterance: Utterance) -> Result:
            waveform = runner.input.read_waveform(utterance)
            result = runner.input.create_result(utterance.id)
            result.embedding = self._compute_backend_input(utterance, waveform)[:embedding_dim]
            return result

        return runner.process_utterances(embed_utterance)

    def create_vector_extractor(self) -> VectorExtractor:
        """Return the function that computes the x-vector that an acoustic model appends."""
        backend = ScoringBackend.load(require_model_file(self._directory, BACKEND_FILENAME))

        def extract_vector(utterance: Utterance, waveform: Waveform) -> Float32Array:
            backend_input = self._compute_backend_input(utterance, waveform)
            return np.asarray(backend.project_vectors(backend_input[None]), np.float32)

        return extract_vector

    def _compute_backend_input(self, utterance: Utterance, waveform: Waveform) -> Float32Array:
        """Return the embedding, followed by the GMM supervector."""
        return self._model.embed(self._pipeline.extract_features(utterance, waveform))
