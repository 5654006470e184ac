"""Speaker systems, run through the workflow."""

import shutil

import numpy as np
import pytest
import soundfile
import yaml

import senone
from outputs import read_error_rates, read_hypotheses
from senone.corpus import read_utterances
from senone.egs.ranges import read_ranges
from senone.formats import FrameStore, read_json, read_rejection_reasons, read_tsv
from senone.formats.kaldi import KaldiFeatures, archive_writer, encode_matrix, read_archive
from senone.formats.kaldi.nnet3 import read_example
from senone.nnet.model import NeuralModel
from senone.speaker.backend import ScoringBackend
from senone.utils.errors import InputError
from workspace import NO_SYSTEMS, XVECTOR, copy_workspace


def read_test_metrics(results_directory):
    """Return the test set's metrics, of an experiment whose only system is a speaker system."""
    rows = read_tsv(results_directory / "scores.tsv")
    return {row["metric"]: float(row["value"]) for row in rows if row["set"] == "test"}


def read_set(results_directory, set_name):
    utterances = read_utterances(results_directory / "corpus/utterances.tsv")
    return [utterance for utterance in utterances if utterance.set == set_name]


@pytest.fixture
def xvector_workspace_copy(xvector_workspace, tmp_path):
    with copy_workspace(xvector_workspace, tmp_path) as workspace:
        yield workspace


def test_speaker_system_is_trained_scored_and_exported(xvector_workspace, xvector_workspace_copy):
    system_directory = xvector_workspace.results / "x"
    test_ids = [utterance.id for utterance in read_set(xvector_workspace.results, "test")]
    metrics = read_test_metrics(xvector_workspace.results)
    assert metrics["eer"] < 25
    assert 0 <= metrics["min_dcf"] <= 1
    pair_count = len(test_ids) * (len(test_ids) - 1) / 2
    assert metrics["targets"] + metrics["nontargets"] == pair_count
    assert len((system_directory / "verify/test.txt").read_text().splitlines()) == pair_count

    store = FrameStore(*system_directory.glob("embed/*.frames"))
    numpy_export = np.load(system_directory / "export/numpy_embeddings/test.npz")
    kaldi_export = KaldiFeatures(system_directory / "export/kaldi_embeddings/test/xvector.scp")
    assert numpy_export["ids"].tolist() == list(kaldi_export) == test_ids
    for utterance_id, embedding in zip(test_ids, numpy_export["embeddings"], strict=True):
        assert (store[utterance_id][:, : XVECTOR["embedding"]] == embedding).all()
        assert (kaldi_export[utterance_id] == embedding).all()

    ranges = read_ranges(sorted(system_directory.glob("ranges/ranges.*")))
    exported_names = [
        name
        for path in system_directory.glob("export/chunks/*/egs.*.ark")
        for name, _ in read_archive(path, read_example, repeats=True)
    ]
    assert sorted(exported_names) == sorted(ranges.iter_chunk_names())
    assert any("@1.1@noisy1-" in name for name in exported_names)
    assert not xvector_workspace_copy.count_planned_jobs()


def test_model_depends_on_neither_test_speakers_nor_job_count(
    xvector_workspace, xvector_workspace_copy
):
    """Change the audio of the test speakers, including one utterance in the training set."""
    results = xvector_workspace.results
    utterances = read_utterances(results / "corpus/utterances.tsv")
    train_utterances = read_set(results, "train")
    test_speakers = {utterance.speaker for utterance in read_set(results, "test")}
    (leaked_id,) = [item.id for item in train_utterances if item.speaker in test_speakers]
    assert "in the test set" in read_rejection_reasons(results / "x/ranges/skipped.tsv")[leaked_id]

    for utterance in utterances:
        if utterance.speaker in test_speakers:
            path = xvector_workspace_copy.directory / "corpus" / utterance.audio
            samples, sample_rate = soundfile.read(path)
            soundfile.write(path, samples[::-1].repeat(2), sample_rate)
    xvector_workspace_copy.update_config({"name": "changed", "jobs": 3})
    xvector_workspace_copy.run()
    changed_results = xvector_workspace_copy.directory / "results/changed"
    for model_path in "x/model/speaker.safetensors", "x/model/backend.safetensors":
        assert (changed_results / model_path).read_bytes() == (results / model_path).read_bytes()
    assert read_test_metrics(changed_results) != read_test_metrics(results)

    train_speakers = {utterance.speaker for utterance in train_utterances} - test_speakers
    backend = ScoringBackend.load(results / "x/model/backend.safetensors")
    assert len(backend.cohort) == len(XVECTOR["speeds"]) * len(train_speakers)


def test_changing_trials_and_backend_does_not_retrain(xvector_workspace_copy):
    workspace = xvector_workspace_copy
    enrollment, *test_utterances = read_set(workspace.results, "test")
    trial_lines = [
        f"{int(utterance.speaker == enrollment.speaker)} {enrollment.audio} {utterance.audio}\n"
        for utterance in test_utterances
    ]
    (workspace.directory / "trials.txt").write_text("".join(trial_lines))
    changes = {"trials": "trials.txt", "backend": {"kind": "cosine"}}
    workspace.update_config({"systems": {"x": changes}})
    expected_jobs = {"trials:x", "backend:x", "verify:x", "scores", "report", "all"}
    assert set(workspace.count_planned_jobs()) == expected_jobs
    workspace.run()
    metrics = read_test_metrics(workspace.results)
    assert metrics["targets"] + metrics["nontargets"] == len(trial_lines)


def test_examples_from_user_ranges_match_kaldi(kaldi, workspace):
    rng = np.random.default_rng(0)
    data_directory = workspace.directory / "data"
    utterance_ids = [f"s{speaker}-{index}" for speaker in range(6) for index in range(4)]
    scp_lines = {}
    with archive_writer(data_directory / "train/feats.ark") as write_entry:
        for key in utterance_ids:
            location = write_entry(key, encode_matrix(rng.normal(size=(90, 4)).astype(np.float32)))
            scp_lines[key] = f"{key} {location}\n"
    for set_name, set_ids in ("train", utterance_ids[:16]), ("test", utterance_ids[16:]):
        set_directory = data_directory / set_name
        set_directory.mkdir(exist_ok=True)
        (set_directory / "feats.scp").write_text("".join(scp_lines[key] for key in set_ids))
        (set_directory / "utt2spk").write_text("".join(f"{key} {key[:2]}\n" for key in set_ids))
    range_lines = [f"{key} 0 1 {rng.integers(80)} 30 {key[1]}\n" for key in utterance_ids]
    (workspace.directory / "ranges.1").write_text("".join(range_lines))
    system = {
        "kind": "xvector",
        "ranges": "ranges.*",
        "speech": {"detect": False},
        "compress": False,
        "network": "tdnn",
        "loss": "softmax",
        "width": 8,
        "epochs": 1,
        "export": "kaldi_egs",
    }
    corpus = {"format": "kaldi", "path": "data"}
    workspace.update_config({"corpus": corpus, "systems": NO_SYSTEMS | {"x": system}})
    workspace.run()

    # The run held some of the 16 training utterances out as a dev set.
    train_ids = [utterance.id for utterance in read_set(workspace.results, "train")]
    (workspace.directory / "train.scp").write_text("".join(scp_lines[key] for key in train_ids))
    kaldi(
        "nnet3-xvector-get-egs --compress=false --num-pdfs=6 ranges.1 scp:train.scp ark:egs.ark",
        workspace.directory,
    )
    expected = dict(read_archive(workspace.directory / "egs.ark", read_example))
    actual = dict(read_archive(workspace.results / "x/export/chunks/1/egs.1.ark", read_example))
    np.testing.assert_equal(actual, expected)
    ignored_count = read_json(workspace.results / "x/ranges/counts.json")["ignored"]
    assert ignored_count == len(range_lines) - len(expected)
    assert ignored_count >= 8


@pytest.mark.long
def test_acoustic_network_appends_projected_embeddings(finished_workspace):
    finished_workspace.update_config({"systems": {"x": XVECTOR, "dnn": {"append": "x"}}})
    finished_workspace.run()
    results = finished_workspace.results
    backend = ScoringBackend.load(results / "x/model/backend.safetensors")
    embeddings = FrameStore(*results.glob("x/embed/*.frames"))
    for key, vector in FrameStore(results / "dnn/vectors.frames").items():
        assert vector == pytest.approx(backend.project_vectors(embeddings[key]), abs=1e-5)
    model = NeuralModel.load(results / "dnn/model/acoustic.safetensors")
    assert model.network.config.appended_dim == len(backend.lda)
    assert read_error_rates(results)["dnn"] < 40

    # The model directory suffices to compute the vectors of other audio.
    model_copy = shutil.copytree(results / "dnn/model", finished_workspace.directory / "model_copy")
    manifest_path = finished_workspace.directory / "corpus/all.tsv"
    hypotheses = {
        result.id: result.text.split() for result in senone.transcribe(model_copy, manifest_path)
    }
    assert read_hypotheses(results, "dnn").items() <= hypotheses.items()
    (model_copy / "speaker.safetensors").unlink()
    with pytest.raises(InputError, match="appends vectors from a file"):
        senone.transcribe(model_copy, manifest_path)


def test_run_with_one_speaker_fails_with_a_message(workspace):
    workspace.rewrite_corpus(lambda rows: [row | {"speaker": "one"} for row in rows])
    workspace.update_config({"systems": NO_SYSTEMS | {"x": XVECTOR}})
    assert "needs two training speakers" in workspace.run(succeeds=False)


@pytest.mark.recipe
def test_an4_eer_is_below_four_percent(an4, workspace):
    config = yaml.safe_load((workspace.directory / "config/an4_speakers.yaml").read_text())
    config["corpus"]["path"] = str(an4)
    (workspace.directory / "config.yaml").write_text(yaml.safe_dump(config))
    workspace.run()
    metrics = read_test_metrics(workspace.directory / "results/an4")
    assert (metrics["targets"], metrics["nontargets"]) == (780, 7605)
    assert metrics["eer"] < 4
