"""`senone.load_model`: the reusable recognizer and speaker embedder, on files and on arrays."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

import senone
from outputs import read_hypotheses
from recognition import copy_test_set, read_test_speakers, read_test_utterances
from senone.alignment import forced_aligner
from senone.formats import FrameStore
from senone.formats.kaldi import KaldiFeatures
from senone.formats.model_metadata import AcousticModelMetadata
from senone.scoring import count_errors
from senone.utils.errors import InputError
from workspace import ROOT

SAMPLE_RATE = 8000
STORED = ROOT / "tests/stored"
NOISE = np.random.default_rng(0).uniform(-0.1, 0.1, SAMPLE_RATE)


@pytest.fixture(scope="module")
def recognizer():
    return senone.load_model(STORED / "2/sat")


@pytest.mark.parametrize(
    ("system", "kind", "is_adapted"),
    [
        ("1/tri", "gmm", None),
        ("1/dnn", "frame", False),
        ("2/fmllr", "frame", True),
        ("3/chain", "sequence", True),
    ],
)
def test_model_metadata_describes_earlier_formats(system, kind, is_adapted):
    metadata = AcousticModelMetadata.load(STORED / system / "model/acoustic.safetensors")
    assert metadata.kind == kind
    assert (metadata.network and metadata.network.is_adapted) == is_adapted
    assert metadata.features.frame_shift == 0.01


def test_model_metadata_loads_without_torch_or_numba():
    program = (
        "import pathlib, sys; from senone.inference.model_directory import read_portable_metadata; "
        "read_portable_metadata(pathlib.Path(sys.argv[1])); "
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, STORED / "3/chain/model"], check=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int32"])
def test_arrays_give_the_same_results_as_files(recognizer, reference_workspace, tmp_path, dtype):
    utterances = {
        utterance.id: utterance for utterance in copy_test_set(reference_workspace, tmp_path)
    }
    arrays, sample_rate = next(read_test_speakers(reference_workspace, dtype))
    texts = [utterances[utterance_id].text for utterance_id in arrays]
    speaker_directory = tmp_path / utterances[next(iter(arrays))].speaker

    def get_contents(results):
        return [(result.id, result.text, result.words, result.phones) for result in results]

    expected = recognizer.transcribe(speaker_directory, times=True, one_speaker=True)
    actual = recognizer.transcribe(arrays, sample_rate, times=True, one_speaker=True)
    assert all(result.words for result in expected)
    assert get_contents(actual) == get_contents(expected)
    expected = recognizer.align(speaker_directory, one_speaker=True)
    actual = recognizer.align(arrays, sample_rate, text=texts, one_speaker=True)
    assert all(result.words for result in expected)
    assert get_contents(actual) == get_contents(expected)


def test_transcribe_takes_one_array_a_tensor_or_channels(recognizer, reference_workspace):
    arrays, sample_rate = next(read_test_speakers(reference_workspace))
    samples = np.concatenate(list(arrays.values()))
    original_samples = samples.copy()
    (expected,) = recognizer.transcribe(samples, sample_rate)
    assert (expected.id, expected.audio, expected.error) == ("0", None, "")
    assert expected.text
    for audio in torch.from_numpy(samples), np.column_stack([samples, samples]), [samples]:
        assert recognizer.transcribe(audio, sample_rate) == [expected]
    np.testing.assert_array_equal(samples, original_samples)


def test_unusable_array_does_not_affect_other_results(recognizer):
    arrays = [NOISE, NOISE * 0, NOISE[:10], NOISE * np.nan, NOISE * 32768, NOISE]
    results = recognizer.align(arrays, SAMPLE_RATE, text=["ONE"] * 5 + [""])
    assert results[0].error == ""
    assert results[0].words
    messages = ["silent", "0.05", "NaN", "from -1 to 1", "transcript"]
    for result, message in zip(results[1:], messages, strict=True):
        assert message in result.error
        assert not result.words
    (result,) = recognizer.align(NOISE, SAMPLE_RATE, text="ONE " * 100)
    assert "too short" in result.error


@pytest.mark.parametrize(
    ("audio", "options", "message"),
    [
        (NOISE, {}, "arrays need their rate"),
        (NOISE, {"sample_rate": 0}, "a number of Hz"),
        ("a.wav", {"sample_rate": 8000}, "only to arrays"),
        ("a.wav", {"layout": "wav"}, "layout: expected one of"),
        ([NOISE, "a.wav"], {"sample_rate": 8000}, "either arrays or paths"),
        (np.stack([NOISE, NOISE]), {"sample_rate": 8000}, "Transpose"),
        (NOISE, {"sample_rate": 8}, "a number of Hz from 1000"),
        (NOISE, {"sample_rate": "8000"}, "a number of Hz"),
        (None, {}, "expected paths or arrays"),
        (NOISE, {"sample_rate": 8000, "text": [["ONE"]]}, "expected a string"),
        (NOISE.astype(np.int64), {"sample_rate": 8000}, "got int64"),
        ([], {}, "at least one"),
        (NOISE, {"sample_rate": 8000, "text": ["ONE", "TWO"]}, "expected 1 transcripts"),
        (NOISE, {"sample_rate": 8000, "text": {"a": "ONE"}}, "no utterance 'a'"),
    ],
)
def test_align_rejects_invalid_arguments(recognizer, audio, options, message):
    with pytest.raises(InputError, match=message):
        recognizer.align(audio, **options)


@pytest.mark.parametrize("system", ["1/tri", "1/dnn", "2/sat", "2/fmllr", "3/chain"])
def test_posteriors_are_a_distribution_over_pdfs_for_each_frame(reference_workspace, system):
    recognizer = senone.load_model(STORED / system)
    assert isinstance(recognizer.network, torch.nn.Module) == (recognizer.metadata.kind != "gmm")
    arrays, sample_rate = next(read_test_speakers(reference_workspace))
    results = recognizer.compute_posteriors(arrays, sample_rate, one_speaker=True)
    assert [result.id for result in results] == list(arrays)
    for result in results:
        frame_count, pdf_count = result.posteriors.shape
        assert pdf_count == recognizer.acoustic_model.hmm.pdf_count
        duration = len(arrays[result.id]) / sample_rate
        assert frame_count * recognizer.output_frame_shift == pytest.approx(duration, abs=0.03)
        np.testing.assert_allclose(result.posteriors.sum(1), 1, atol=1e-4)


def test_recognizer_needs_no_files_after_its_first_call(tmp_path):
    model = shutil.copytree(STORED / "2/sat/model", tmp_path / "model")
    recognizer = senone.load_model(model)
    expected = recognizer.transcribe(NOISE, SAMPLE_RATE, times=True)
    shutil.rmtree(model)
    assert recognizer.transcribe(NOISE, SAMPLE_RATE, times=True) == expected


def test_align_uses_the_beams_of_the_model_unless_overridden(tmp_path, monkeypatch):
    model = shutil.copytree(STORED / "2/sat/model", tmp_path / "model")
    decoding = json.loads((model / "decoding.json").read_text())
    (model / "decoding.json").write_text(json.dumps(decoding | {"beams": [3.0, 7.0]}))
    used_beams = []
    aligner_class = forced_aligner.ViterbiAligner

    def create_recording_aligner(hmm, beams):
        used_beams.append(beams)
        return aligner_class(hmm, beams)

    monkeypatch.setattr(forced_aligner, "ViterbiAligner", create_recording_aligner)
    senone.align(model, NOISE, sample_rate=SAMPLE_RATE, text="ONE")
    assert used_beams[-1] == (3, 7)
    senone.load_model(model, beams=[5]).align(NOISE, SAMPLE_RATE, text="ONE")
    assert used_beams[-1] == (5,)


def test_long_recording_is_decoded_in_segments(reference_workspace, tmp_path):
    arrays, sample_rate = next(read_test_speakers(reference_workspace))
    texts = {
        utterance.id: utterance.text for utterance in read_test_utterances(reference_workspace)
    }
    soundfile.write(tmp_path / "long.wav", np.concatenate(list(arrays.values()) * 25), sample_rate)
    recognizer = senone.load_model(reference_workspace.results / "tri")
    (result,) = recognizer.transcribe(tmp_path / "long.wav", jobs=3)
    assert recognizer.transcribe(tmp_path / "long.wav", jobs=1) == [result]
    reference = [word for utterance_id in arrays for word in texts[utterance_id].split()] * 25
    assert result.utterance.duration > 130
    assert sum(count_errors(reference, result.text.split())) < len(reference) / 4


def test_speaker_model_embeds_arrays_as_the_workflow_does(xvector_workspace):
    system_directory = xvector_workspace.results / "x"
    embedder = senone.load_model(system_directory)
    assert isinstance(embedder.network, torch.nn.Module)
    arrays, sample_rate = next(read_test_speakers(xvector_workspace))
    *results, silent_result = embedder.embed(arrays | {"silent": NOISE * 0}, sample_rate)
    assert "is silent" in silent_result.error
    store = FrameStore(*system_directory.glob("embed/*.frames"))
    assert [result.id for result in results] == list(arrays)
    for result in results:
        assert result.embedding == pytest.approx(store[result.id][0, :16], abs=1e-4)
    with pytest.raises(InputError, match="takes no lexicon"):
        senone.load_model(system_directory, lm="lm.arpa")


def test_export_after_sat_uses_adapted_features_and_retrains_nothing(sat_workspace):
    workspace = sat_workspace
    system = workspace.read_system_config("dnn") | {"align_with": "sat", "epochs": 2}
    system.pop("features", None)
    workspace.update_config({"systems": {"fmllr": system | {"bottleneck": 8}}})
    workspace.run()
    model_path = workspace.results / "fmllr/model/acoustic.safetensors"
    model_mtime = model_path.stat().st_mtime_ns
    exports = ["kaldi_posteriors", "kaldi_bottleneck"]
    workspace.update_config({"systems": {"fmllr": {"export": exports}}})
    workspace.run()
    assert model_path.stat().st_mtime_ns == model_mtime

    recognizer = senone.load_model(model_path)
    assert recognizer.metadata.network.is_adapted
    export_directory = workspace.results / "fmllr/export"
    posteriors = KaldiFeatures(export_directory / "kaldi_posteriors/test/feats.scp")
    assert set(posteriors) == set(read_hypotheses(workspace.results, "fmllr"))
    for arrays, sample_rate in read_test_speakers(workspace):
        for result in recognizer.compute_posteriors(arrays, sample_rate, one_speaker=True):
            np.testing.assert_allclose(posteriors[result.id], result.posteriors, atol=1e-5)
    bottleneck_features = KaldiFeatures(export_directory / "kaldi_bottleneck/train/feats.scp")
    assert bottleneck_features.column_count == 8


def test_forward_pass_through_the_network_changes_no_later_result():
    recognizer = senone.load_model(STORED / "3/chain")
    network = recognizer.network
    initial_state = {name: values.clone() for name, values in network.state_dict().items()}
    network(torch.randn(2, 200, network.config.input_transform.feature_dim))
    torch.testing.assert_close(network.state_dict(), initial_state, rtol=0, atol=0)


def test_recognizer_works_after_a_change_of_directory(recognizer, tmp_path, monkeypatch):
    monkeypatch.chdir(STORED)
    relative_recognizer = senone.load_model("2/sat", beams=200)
    monkeypatch.chdir(tmp_path)
    path = ROOT / "demo/corpus/test/man/bg/8744a.wav"
    assert relative_recognizer.transcribe(path) == recognizer.transcribe(path)


def test_mono_tensor_with_gradients_equals_its_array(recognizer):
    samples, sample_rate = soundfile.read(ROOT / "demo/corpus/test/man/bg/8744a.wav")
    tensor = torch.tensor(samples[None], requires_grad=True)
    expected, actual = recognizer.compute_posteriors([samples, tensor], sample_rate)
    np.testing.assert_allclose(actual.posteriors.argmax(1), expected.posteriors.argmax(1))


@pytest.mark.parametrize(
    ("samples", "message"),
    [(NOISE[:0], "has no samples."), ((NOISE * 32768).astype(np.int32), "Convert them to int16.")],
)
def test_unusable_array_fails_with_its_cause(recognizer, samples, message):
    (result,) = recognizer.transcribe(samples, SAMPLE_RATE)
    assert result.error.endswith(message)
