"""The recognizer that the workflow's jobs, the commands and Python calls all use."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from senone.alignment.acoustic_model import AcousticModel, FeaturesByUtterance
from senone.alignment.forced_aligner import ForcedAligner
from senone.alignment.intervals import Tiers, build_tiers
from senone.config.decoding import AlignmentConfig, DecodeConfig
from senone.corpus import Utterance
from senone.decoding.emissions import Mixtures, compute_log_likelihoods
from senone.features import FeatureReader
from senone.formats import PathLike
from senone.formats.model_metadata import DecodingMetadata
from senone.graphs.graph import load_graph
from senone.inference.decoder import Decoder, SearchGraphs
from senone.inference.model_directory import (
    DECODING_FILENAME,
    GRAPH_FILENAME,
    LEXICON_FILENAME,
    LM_FILENAME,
    SPEAKER_MODEL_FILENAME,
    require_model_file,
)
from senone.inference.options import Audio, InferenceOptions, Transcripts
from senone.inference.results import Result
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError
from senone.utils.types import Float32Array

if TYPE_CHECKING:
    from senone.features.pipeline import FeaturePipeline
    from senone.inference.runner import InferenceRunner
    from senone.nnet.network import Network

_TOO_SHORT_MESSAGE = "The audio is too short for its transcript. Correct the transcript."


class Recognizer:
    """An acoustic model with its lexicon, decoding graph and search settings.

    `transcribe`, `align` and `compute_posteriors` take files, or arrays and their `sample_rate`.
    They return a `Result` for each utterance, and an unusable utterance fails only its own.
    The other methods, `decoder` and `aligner` take the features of one speaker group.

    Each keyword argument replaces a file of the directory of `model_path`. A `lexicon` or an
    `lm_path` without a `graph_path` builds a new graph. Every part is loaded on first use and
    then kept, so a job reads and imports only what it needs.
    """

    def __init__(
        self,
        model_path: PathLike,
        *,
        lexicon: Lexicon | None = None,
        lm_path: PathLike | None = None,
        graph_path: PathLike | None = None,
        decode_config: DecodeConfig | None = None,
        alignment_config: AlignmentConfig | None = None,
    ) -> None:
        self.acoustic_model = AcousticModel(model_path)
        self.metadata = self.acoustic_model.metadata
        self._model_path = model_path
        self._directory = Path(model_path).parent
        self._custom_lexicon = lexicon
        self._lm_path = lm_path
        self._graph_path = graph_path
        self._decode_config = decode_config
        self._alignment_config = alignment_config

    @property
    def network(self) -> "Network[Any] | None":
        """The torch module of a neural model, or None for a GMM."""
        neural_model = self.acoustic_model.neural_model
        return None if neural_model is None else neural_model.network

    @property
    def output_frame_shift(self) -> float:
        """The time between consecutive rows of posteriors, in seconds."""
        return self.metadata.features.frame_shift * self.metadata.subsampling

    def transcribe(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        times: bool = False,
        **options: Unpack[InferenceOptions],
    ) -> list[Result]:
        """Return each utterance's `text`, and with `times` its `words`, `phones` and `flags`."""
        runner = _create_runner(audio, sample_rate, options)
        pipeline = self._feature_pipeline
        decoder = self.decoder
        aligner = self._hypothesis_aligner if times else None
        decoding = self._decoding_metadata
        weights = np.array([decoding.lm_weight, decoding.word_penalty])

        def transcribe_group(features: FeaturesByUtterance, thread_count: int) -> list[Result]:
            results = []
            for utterance_id, (text,) in decoder.decode(features, weights, thread_count).items():
                result = runner.input.create_result(utterance_id)
                result.text = text
                results.append(result)
            if aligner is not None:
                self._add_times(results, features, aligner)
            return results

        return runner.process_speaker_groups(pipeline, transcribe_group)

    def align(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        text: Transcripts | None = None,
        **options: Unpack[InferenceOptions],
    ) -> list[Result]:
        """Return each utterance's `words`, `phones` and `flags`.

        The transcripts are those of the corpus, except for any that `text` gives.
        """
        runner = _create_runner(audio, sample_rate, options)
        runner.input.require_transcripts(text)
        utterances = runner.input.utterances.values()
        tokens = (token for utterance in utterances for token in utterance.text.split())
        aligner = self._create_aligner(self._lexicon.extend_graphemic(tokens))

        def align_group(features: FeaturesByUtterance, _thread_count: int) -> list[Result]:
            results = [runner.input.create_result(utterance_id) for utterance_id in features]
            for result in results:
                result.text = result.utterance.text
            self._add_times(results, features, aligner)
            return [
                result
                if result.phones
                else Result(result.id, result.audio, result.utterance, _TOO_SHORT_MESSAGE)
                for result in results
            ]

        return runner.process_speaker_groups(self._feature_pipeline, align_group)

    def compute_posteriors(
        self, audio: Audio, sample_rate: float | None = None, **options: Unpack[InferenceOptions]
    ) -> list[Result]:
        """Return each utterance's `posteriors`, with a row every `output_frame_shift` seconds.

        A network's are those of its first output block. A GMM's assume equal priors for its pdfs.
        """
        runner = _create_runner(audio, sample_rate, options)
        pipeline = self._feature_pipeline
        if self.acoustic_model.uses_fmllr:
            _ = self.decoder  # Loaded once, before the threads start.

        def process_group(features: FeaturesByUtterance, thread_count: int) -> list[Result]:
            mixtures, adapted_features = self.adapt_features(features, thread_count)
            results = []
            for utterance_id, frames in adapted_features.items():
                result = runner.input.create_result(utterance_id)
                result.posteriors = self._compute_frame_posteriors(mixtures, frames)
                results.append(result)
            return results

        return runner.process_speaker_groups(pipeline, process_group)

    def open_features(
        self,
        feature_paths: Sequence[PathLike],
        cmvn_stats_path: PathLike,
        vector_paths: Sequence[PathLike] = (),
    ) -> FeatureReader:
        """Open the workflow's stored features as this model's input."""
        return FeatureReader.for_model(
            feature_paths, cmvn_stats_path, self.metadata.features, vector_paths
        )

    def adapt_features(
        self, features: FeaturesByUtterance, thread_count: int = 1
    ) -> tuple[Mixtures, dict[str, Float32Array]]:
        """Apply any LDA and fMLLR transforms, as `AcousticModel.adapt_features` does.

        The fMLLR transform is estimated by decoding, so it needs no transcripts.
        """
        if self.acoustic_model.uses_fmllr:
            return self.decoder.adapt_features(features, thread_count)
        return self.acoustic_model.adapt_features(features, lambda *_: None, pass_count=0)

    def align_tiers(
        self, features: FeaturesByUtterance, utterances: Mapping[str, Utterance]
    ) -> dict[str, Tiers]:
        """Align each utterance of `features` with its `Utterance.text`, and return its tiers."""
        return self._align_tiers(features, utterances, self.aligner)

    @cached_property
    def decoder(self) -> Decoder:
        _ = self.acoustic_model.hmm  # For a frame classifier, this raises a clearer error.
        config = self._decode_config or self._decoding_metadata.decode
        if self._needs_new_graph:
            graphs, _ = self._new_graphs_and_lexicon
        else:
            graphs = self._load_graphs(self._graph_path or self._require_file(GRAPH_FILENAME))
        return Decoder(self.acoustic_model, graphs, config)

    @cached_property
    def aligner(self) -> ForcedAligner:
        return self._create_aligner(self._lexicon)

    @cached_property
    def _hypothesis_aligner(self) -> ForcedAligner:
        """The aligner whose lexicon has every word of the decoding graph."""
        if not self._needs_new_graph:
            return self.aligner
        _, lexicon = self._new_graphs_and_lexicon
        return self._create_aligner(lexicon)

    @cached_property
    def _lexicon(self) -> Lexicon:
        if self._custom_lexicon is not None:
            return self._custom_lexicon
        _ = self.acoustic_model.hmm  # For a frame classifier, this raises a clearer error.
        return Lexicon.load(self._require_file(LEXICON_FILENAME))

    @cached_property
    def _decoding_metadata(self) -> DecodingMetadata:
        return DecodingMetadata.load(self._require_file(DECODING_FILENAME))

    @property
    def _needs_new_graph(self) -> bool:
        is_customized = self._custom_lexicon is not None or self._lm_path is not None
        return is_customized and self._graph_path is None

    @cached_property
    def _new_graphs_and_lexicon(self) -> tuple[SearchGraphs, Lexicon]:
        """Words that a custom lexicon adds to the model's own n-gram get its lowest probability."""
        from senone.inference.graph_builder import build_model_graphs  # This imports OpenFst.
        from senone.lm.arpa import read_arpa

        ngrams = read_arpa(self._lm_path or self._require_file(LM_FILENAME))
        if self._lm_path is None:
            model_lexicon = Lexicon.load(self._require_file(LEXICON_FILENAME))
            words = self._lexicon.list_speech_words()
            added_words = (word for word in words if not model_lexicon.find_word(word))
            ngrams = ngrams.add_unigrams(added_words)
        lexicon = self._lexicon.extend_graphemic(ngrams.words)
        return build_model_graphs(self._model_path, lexicon, ngrams), lexicon

    @cached_property
    def _feature_pipeline(self) -> "FeaturePipeline":
        from senone.features.pipeline import FeaturePipeline

        if not self.metadata.appended_dim:
            return FeaturePipeline(self.metadata.features)
        if not (self._directory / SPEAKER_MODEL_FILENAME).is_file():
            raise InputError(
                f"{self._directory}: this network appends vectors from a file, which senone cannot "
                "compute from audio. Use it in its own experiment, or specify another model."
            )
        from senone.inference.speaker_embedder import SpeakerEmbedder

        extract_vector = SpeakerEmbedder(self._directory).create_vector_extractor()
        return FeaturePipeline(self.metadata.features, extract_vector)

    def _load_graphs(self, path: PathLike) -> SearchGraphs:
        """Load the graphs, and refuse pdfs that the search would look up outside the model."""
        graph, words, adaptation_graph = load_graph(path)
        graph_hmm_pairs = [(graph, self.acoustic_model.hmm)]
        if self.acoustic_model.uses_fmllr:
            graph_hmm_pairs.append((adaptation_graph, self.acoustic_model.adaptation_hmm))
        for checked_graph, hmm in graph_hmm_pairs:
            max_pdf = checked_graph.pdf.max(initial=0)
            if max_pdf >= hmm.pdf_count:
                raise InputError(
                    f"{path}: the graph uses pdf {max_pdf}, but {self._model_path} has only "
                    f"{hmm.pdf_count} pdfs, so they are from different trainings. Finish the run, "
                    "and copy the whole model directory."
                )
        return graph, words, adaptation_graph

    def _require_file(self, filename: str) -> Path:
        return require_model_file(self._directory, filename)

    def _create_aligner(self, lexicon: Lexicon) -> ForcedAligner:
        if self._alignment_config is not None:
            config = self._alignment_config
        elif (self._directory / DECODING_FILENAME).is_file():
            config = self._decoding_metadata.alignment
        else:  # The system has not been scored.
            config = AlignmentConfig()
        return ForcedAligner(self.acoustic_model, lexicon, config)

    def _align_tiers(
        self,
        features: FeaturesByUtterance,
        utterances: Mapping[str, Utterance],
        aligner: ForcedAligner,
    ) -> dict[str, Tiers]:
        transcripts = {key: utterances[key].text.split() for key in features}
        alignments = aligner.align_phones(features, transcripts)
        frame_shift = self.metadata.features.frame_shift
        tiers_by_utterance = {}
        for utterance_id in features:
            phone_table = alignments[utterance_id].phones if utterance_id in alignments else None
            tiers_by_utterance[utterance_id] = build_tiers(
                utterances[utterance_id], phone_table, aligner.lexicon, aligner.phones, frame_shift
            )
        return tiers_by_utterance

    def _add_times(
        self, results: Sequence[Result], features: FeaturesByUtterance, aligner: ForcedAligner
    ) -> None:
        """Align each result's `text`, and set its `words`, `phones` and `flags`."""
        utterances = {result.id: result.utterance._replace(text=result.text) for result in results}
        tiers_by_utterance = self._align_tiers(features, utterances, aligner)
        for result in results:
            tiers = tiers_by_utterance[result.id]
            result.words = tiers.words
            result.phones = tiers.phones
            result.flags = tiers.flags

    def _compute_frame_posteriors(self, mixtures: Mixtures, frames: Float32Array) -> Float32Array:
        neural_model = self.acoustic_model.neural_model
        if neural_model is not None:
            return neural_model.compute_posteriors(frames)[:, : neural_model.blocks[0].output_dim]
        log_likelihoods = compute_log_likelihoods(mixtures, frames)
        likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        return np.asarray(likelihoods / likelihoods.sum(axis=1, keepdims=True), np.float32)


def _create_runner(
    audio: Audio, sample_rate: float | None, options: InferenceOptions
) -> "InferenceRunner":
    from senone.inference.runner import InferenceRunner  # Jobs need no audio libraries.

    return InferenceRunner(audio, sample_rate, **options)
