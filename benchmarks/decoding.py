"""Decoding compared with gmm-decode-faster, at equal WER.

Both toolkits get the same triphone model, frames, lexicon and language model, and the LM weight
that was tuned on dev. Each builds its decoding graph. Kaldi reads finished features and finds one
path. senone's run of Snakemake also applies CMVN, adds deltas and finds the best words under its
whole grid of weights, but is scored only at Kaldi's weight.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from kaldi import Kaldi
from measure import Comparison, Experiment, Usage
from senone.config.base import merge_settings
from senone.corpus import read_transcripts
from senone.experiment.result_paths import fill_path
from senone.features import FeatureReader
from senone.formats.kaldi import archive_writer, encode_matrix
from senone.formats.model_metadata import DecodingMetadata
from senone.gmm import Gmm
from senone.inference.recognizer import Recognizer
from senone.scoring import GridHypotheses, make_weight_grid
from senone.text.lexicon import Lexicon
from senone.utils.types import Float32Array
from task import Task, compute_wer

Hypotheses = dict[str, list[str]]
DecodeFunction = Callable[[float], Hypotheses]  # Its argument is the beam.

_BEAMS = range(6, 25)
_KALDI_RECIPE_BEAM = 13


def compare_decoding(task: Task) -> Iterator[Comparison]:
    """The beams are tuned on the first copy of the corpus."""
    kaldi = Kaldi(task.directory / "decoding", task.binary_directory)
    yield from compare_graph_and_search(
        kaldi, task.stage_experiment, lambda utterance_id: utterance_id.startswith("0-")
    )


def compare_graph_and_search(
    kaldi: Kaldi, experiment: Experiment, is_tuning_utterance: Callable[[str], bool]
) -> Iterator[Comparison]:
    """Build the decoding graph of the system `tri`, and decode dev and test with it."""
    paths = experiment.paths
    senone_usage = experiment.measure_job(fill_path(paths.decoding_graph, system="tri"))
    gmm = Gmm.load(fill_path(paths.acoustic_model, system="tri"))
    lexicon = Lexicon.load(paths.lexicon)
    kaldi.prepare_language(lexicon, {})
    kaldi.convert_model(gmm, "tri")
    kaldi_usage = kaldi.measure_median(kaldi.make_graph, "tri", lexicon, Path(paths.language_model))
    yield Comparison("Decoding graph", 0, kaldi_usage, senone_usage)
    yield _compare_search(kaldi, experiment, gmm, is_tuning_utterance)


def _compare_search(
    kaldi: Kaldi, experiment: Experiment, gmm: Gmm, is_tuning_utterance: Callable[[str], bool]
) -> Comparison:
    """On the tuning utterances, Kaldi takes its narrowest beam whose WER is at most that of 13.

    senone takes its narrowest beam whose WER is at most Kaldi's.
    """
    paths = experiment.paths
    experiment.build_targets(fill_path(paths.recognition_scores, system="tri"))
    metadata = DecodingMetadata.load(fill_path(paths.decoding_config, system="tri"))
    acoustic_scale = 1 / metadata.lm_weight
    references = read_transcripts(
        fill_path(paths.transcripts, set="dev"), fill_path(paths.transcripts, set="test")
    )
    feature_directory = experiment.read_plan().feature_directories["tri"]
    reader = FeatureReader.for_model(
        [fill_path(paths.feature_shard, features=feature_directory, shard=1)],
        fill_path(paths.cmvn_stats, features=feature_directory),
        gmm.feature_metadata,
    )
    tuning_features = dict(reader.items(filter(is_tuning_utterance, references)))
    tuning_references = {utterance_id: references[utterance_id] for utterance_id in tuning_features}
    _write_kaldi_archive(kaldi.directory / "tuning", tuning_features.items())
    _write_kaldi_archive(kaldi.directory / "all", reader.items(references))

    def decode_with_kaldi(beam: float, archive_name: str = "tuning") -> Hypotheses:
        max_active = metadata.decode.max_active
        options = f"--acoustic-scale={acoustic_scale} --beam={beam} --max-active={max_active}"
        return kaldi.decode("tri", f"ark:{archive_name}", options)

    def decode_with_senone(beam: float) -> Hypotheses:
        recognizer = Recognizer(
            fill_path(paths.acoustic_model, system="tri"),
            graph_path=fill_path(paths.decoding_graph, system="tri"),
            decode_config=replace(metadata.decode, acoustic_scale=acoustic_scale, beam=beam),
        )
        texts = recognizer.decoder.decode(tuning_features, np.array([metadata.lm_weight, 0.0]))
        return {utterance_id: text.split() for utterance_id, (text,) in texts.items()}

    @cache
    def compute_tuning_wer(decode: DecodeFunction, beam: float) -> float:
        return compute_wer(tuning_references, decode(beam))

    def find_narrowest_beam(decode: DecodeFunction, kaldi_reference_beam: int) -> int:
        max_wer = compute_tuning_wer(decode_with_kaldi, kaldi_reference_beam)
        for beam in _BEAMS:
            if compute_tuning_wer(decode, beam) <= max_wer:
                return beam
        return _BEAMS[-1]

    kaldi_beam = find_narrowest_beam(decode_with_kaldi, _KALDI_RECIPE_BEAM)
    senone_beam = find_narrowest_beam(decode_with_senone, kaldi_beam)
    kaldi_hypotheses: Hypotheses = {}
    kaldi_usage = kaldi.measure_median(
        lambda: kaldi_hypotheses.update(decode_with_kaldi(kaldi_beam, "all"))
    )
    senone_usage = _measure_decoding_job(experiment, acoustic_scale, senone_beam)

    grid = make_weight_grid(metadata.decode.lm_weights, metadata.decode.word_penalties)
    grid_index = grid.reshape(-1, 2).tolist().index([metadata.lm_weight, 0])
    grid_hypotheses = GridHypotheses(fill_path(paths.shard_hypotheses, system="tri", shard=1))
    senone_hypotheses = {
        utterance_id: grid_hypotheses.get_words(utterance_id, grid_index)
        for utterance_id in references
    }
    kaldi_wer = compute_wer(references, kaldi_hypotheses)
    senone_wer = compute_wer(references, senone_hypotheses)
    accuracy = f"WER {kaldi_wer:.2f}% / {senone_wer:.2f}%"
    return Comparison("Decoding", 2, kaldi_usage, senone_usage, accuracy)


def _measure_decoding_job(experiment: Experiment, acoustic_scale: float, beam: int) -> Usage:
    """Decode with these settings, and then restore the config, which other stages share."""
    original_settings = experiment.settings
    changes = {"systems": {"tri": {"decode": {"acoustic_scale": acoustic_scale, "beam": beam}}}}
    experiment.write_config(merge_settings(original_settings, changes))
    hypothesis_path = fill_path(experiment.paths.shard_hypotheses, system="tri", shard=1)
    usage = experiment.measure_job(hypothesis_path)
    experiment.write_config(original_settings)
    return usage


def _write_kaldi_archive(path: Path, features: Iterable[tuple[str, Float32Array]]) -> None:
    with archive_writer(path) as write_object:
        for utterance_id, frames in features:
            write_object(utterance_id, encode_matrix(frames))
