"""Systems that depend on each other, and on models of other experiments."""

import shutil

import numpy as np
import pytest

from outputs import read_error_rates, read_hypotheses
from recognition import decode_test_set
from senone.formats import FrameStore, read_tsv
from senone.gmm import Gmm
from senone.hmm.alignment_store import AlignmentStore
from senone.hmm.model import Hmm
from senone.hmm.phones import MAX_STATES_PER_PHONE, Phones
from senone.nnet.model import NeuralModel
from workspace import NO_SYSTEMS

NETWORK = {"kind": "frame", "epochs": 2, "width": 64}


def get_model_directory(workspace, system):
    return workspace.results / system / "model"


def get_model_path(workspace, system):
    return get_model_directory(workspace, system) / "acoustic.safetensors"


def list_graph_jobs(workspace):
    return sorted(job for job in workspace.count_planned_jobs() if job.startswith("graph"))


def list_phone_names(labels, phones):
    return [phones.get_name(phone_id) for phone_id in labels[:, 0] // MAX_STATES_PER_PHONE]


def test_sat_model_and_its_speaker_scores(sat_reference_workspace):
    results = sat_reference_workspace.results
    model = Gmm.load(get_model_path(sat_reference_workspace, "sat"))
    wer = read_error_rates(results)["sat"]
    assert model.projection.shape == (40, 117)
    assert model.unadapted
    assert model.hmm.pronunciation_probabilities.entries["ONE W AH N"][0] > 9
    assert wer < 15

    rows = [row for row in read_tsv(results / "sat/decode/speakers.tsv") if row["set"] == "test"]
    weighted_wer_sum = sum(float(row["wer"]) * int(row["words"]) for row in rows)
    word_count = sum(int(row["words"]) for row in rows)
    assert weighted_wer_sum / word_count == pytest.approx(wer, abs=0.01)


@pytest.mark.long
def test_job_count_changes_no_sat_result(sat_reference_workspace, workspace):
    shutil.copy(sat_reference_workspace.directory / "config.yaml", workspace.directory)
    workspace.update_config({"jobs": 3, "systems": {"dnn": None}})
    workspace.run("results/small/sat/decode/test.txt")
    actual = workspace.hash_results()
    expected = sat_reference_workspace.hash_results()
    for name in "model/acoustic.safetensors", "decode/test.txt", "decode/dev.txt":
        assert actual[f"sat/{name}"] == expected[f"sat/{name}"]


@pytest.mark.long
def test_networks_align_convert_trees_and_take_fmllr_features(sat_workspace):
    results = sat_workspace.results
    systems = {
        "realigned": {"kind": "tri", "align_with": "dnn", "gaussians": 300, "passes": 8},
        "mono_tree": NETWORK | {"align_with": "dnn", "tree": "mono"},
        "fmllr": NETWORK | {"align_with": "sat"},
    }
    sat_workspace.update_config({"systems": systems})
    assert list_graph_jobs(sat_workspace) == ["graph:realigned"]
    sat_workspace.run()
    wers = read_error_rates(results)
    assert wers["realigned"] < 10
    assert wers["fmllr"] < wers["dnn"]
    assert wers["mono_tree"] < 25

    alignments = FrameStore(results / "dnn/align/dev.frames")
    converted_labels = FrameStore(*results.glob("egs/dnn-*/dev.labels"))
    monophones = Hmm.load(get_model_path(sat_workspace, "mono")).phones
    for utterance_id, labels in alignments.items():
        phone_ids, states = np.divmod(labels[:, 0], MAX_STATES_PER_PHONE)
        root_ids = monophones.root_ids[phone_ids]
        # The two silence phones have five pdfs each, and the others three.
        first_pdfs = np.where(root_ids < 3, 5 * root_ids - 5, 3 * root_ids + 1)
        np.testing.assert_array_equal(converted_labels[utterance_id][:, 0], first_pdfs + states)

    hypotheses = decode_test_set(get_model_directory(sat_workspace, "fmllr"), sat_workspace)
    assert hypotheses == read_hypotheses(results, "fmllr")


def test_alignments_are_converted_between_phone_sets(reference_workspace):
    paths = [reference_workspace.results / "mono/align/dev.frames"]
    store = FrameStore(*paths)
    stored_phones = Phones(store.metadata["phones"])
    extended_phones = Phones(["A", *reversed(store.metadata["phones"])])
    for utterance_id, labels in AlignmentStore(paths, extended_phones).items():
        expected = list_phone_names(store[utterance_id], stored_phones)
        assert list_phone_names(labels, extended_phones) == expected


@pytest.mark.long
def test_pretrained_models_decode_and_are_adapted(sat_reference_workspace, workspace):
    source = sat_reference_workspace
    systems = {
        "gmm": {"kind": "pretrained", "model": "copied"},
        "network": {"kind": "pretrained", "model": str(source.results / "dnn")},
        "map": {"kind": "adapted", "align_with": "gmm"},
        "tuned": NETWORK
        | {"align_with": "network", "start_from": "network", "learning_rate": 1e-6},
    }
    shutil.copytree(get_model_directory(source, "sat"), workspace.directory / "copied")
    workspace.update_config({"lexicon": None, "systems": NO_SYSTEMS | systems})
    assert list_graph_jobs(workspace) == ["graph:gmm", "graph:network"]
    workspace.run()
    for name, source_name in ("gmm", "sat"), ("network", "dnn"):
        expected = read_hypotheses(source.results, source_name)
        assert read_hypotheses(workspace.results, name) == expected

    original_gmm = Gmm.load(get_model_path(workspace, "gmm"))
    adapted_gmm = Gmm.load(get_model_path(workspace, "map"))
    assert 0 < abs(adapted_gmm.gaussians.mean - original_gmm.gaussians.mean).mean() < 0.3
    wers = read_error_rates(workspace.results)
    assert wers["map"] <= wers["gmm"] + 2

    frames = np.random.default_rng(0).normal(size=(9, 40)).astype(np.float32)
    original_logits = NeuralModel.load(get_model_path(workspace, "network")).compute_logits(frames)
    tuned_logits = NeuralModel.load(get_model_path(workspace, "tuned")).compute_logits(frames)
    np.testing.assert_allclose(tuned_logits, original_logits, atol=0.1)

    (workspace.directory / "copied").rename(workspace.directory / "moved")
    workspace.update_config({"systems": {"gmm": {"model": "moved"}}})
    assert not workspace.count_planned_jobs()


def test_sat_tolerates_speakers_with_one_short_utterance(workspace):
    manifest_path = workspace.directory / "corpus/all.tsv"
    lines = [f"{row['audio']},{row['set']},{row['text']}" for row in read_tsv(manifest_path)]
    manifest_path.write_text("\n".join(["audio,set,text", *lines]))
    sat = {"kind": "sat", "align_with": "mono", "gaussians": 300, "passes": 12}
    workspace.update_config({"systems": {"tri": None, "dnn": None, "sat": sat}})
    workspace.run()
    wers = read_error_rates(workspace.results)
    assert wers["sat"] <= wers["mono"] + 3


def test_lm_text_adds_words_to_the_language_model(finished_workspace):
    finished_workspace.replace_text("lexicon.txt", "OH OW", "OH OW\nOWE OW")
    (finished_workspace.directory / "more.txt").write_text("\r\nOne, owe!\r\n")
    finished_workspace.update_config({"lm_text": "more.txt"})
    finished_workspace.run("--until", "language_model")
    assert "\tONE OWE" in (finished_workspace.results / "lang/lm.arpa").read_text()


@pytest.mark.long
def test_pretrained_model_scores_a_corpus_with_only_a_test_set(sat_reference_workspace, workspace):
    workspace.rewrite_corpus(lambda rows: [row for row in rows if row["set"] == "test"])
    model_directory = get_model_directory(sat_reference_workspace, "sat")
    system = {"kind": "pretrained", "model": str(model_directory)}
    workspace.update_config({"systems": NO_SYSTEMS | {"gmm": system}})
    assert "`lm` or `lm_text`" in workspace.run("--until", "language_model", succeeds=False)
    workspace.update_config({"lm": str(sat_reference_workspace.results / "lang/lm.arpa")})
    workspace.run()
    assert read_error_rates(workspace.results)["gmm"] < 15
