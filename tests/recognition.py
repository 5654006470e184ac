"""Recognize a workspace's audio outside the workflow."""

import shutil

import soundfile

import senone
from senone.config.features import FeatureConfig
from senone.corpus import read_utterances
from senone.corpus.sharding import read_speaker_groups
from senone.features import SpectralExtractor

FEATURE_EXTRACTOR = SpectralExtractor(FeatureConfig(sample_rate=8000))


def read_test_utterances(workspace):
    utterances = read_utterances(workspace.results / "corpus/utterances.tsv")
    return [utterance for utterance in utterances if utterance.set == "test"]


def read_test_speakers(workspace, dtype="float32"):
    """Yield each test speaker's arrays by utterance id, and their sample rate."""
    utterances = {utterance.id: utterance for utterance in read_test_utterances(workspace)}
    table_path = workspace.results / "corpus/utterances.tsv"
    for utterance_ids in read_speaker_groups(table_path, utterances):
        arrays = {}
        for utterance_id in utterance_ids:
            path = workspace.directory / "corpus" / utterances[utterance_id].audio
            arrays[utterance_id], sample_rate = soundfile.read(path, dtype=dtype)
        yield arrays, sample_rate


def decode_test_set(model_directory, workspace):
    """Return each test utterance's words, using nothing but a model directory and the samples."""
    recognizer = senone.load_model(model_directory)
    hypotheses = {}
    for arrays, sample_rate in read_test_speakers(workspace):
        for result in recognizer.transcribe(arrays, sample_rate, one_speaker=True, jobs=1):
            hypotheses[result.id] = result.text.split()
    return hypotheses


def copy_test_set(workspace, directory):
    """Copy the test audio and transcripts to a directory per speaker. Return the utterances."""
    utterances = read_test_utterances(workspace)
    for utterance in utterances:
        speaker_directory = directory / utterance.speaker
        speaker_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(workspace.directory / "corpus" / utterance.audio, speaker_directory)
        (speaker_directory / f"{utterance.id}.lab").write_text(utterance.text)
    return utterances
