"""`sequence` systems in complete runs of the workflow."""

import os
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import yaml

from outputs import read_ctm, read_error_rates, read_hypotheses
from processes import wait_for_training
from recognition import decode_test_set
from senone.corpus import read_corpus
from senone.egs.archive import Archives
from senone.egs.supervision import ChainSupervision
from senone.experiment.plan import read_plan
from senone.formats import FrameStore, read_rejection_reasons, read_tsv
from senone.formats.checkpoint import Checkpoint
from senone.hmm.tree import find_pdfs
from senone.nnet.losses.sequence import SequenceLoss
from senone.nnet.model import NeuralModel
from senone.nnet.training.acoustic_model import train_network
from senone.nnet.training.examples import ExampleDataset
from toy_training import CPU_CONTEXT, make_config
from workspace import DEMO_CORPUS, NO_SYSTEMS, ROOT, copy_workspace

SMALL_SYSTEM = {"kind": "sequence", "width": 96, "layers": 4, "epochs": 6, "batch_size": 192}
SYSTEMS = {
    "ml": SMALL_SYSTEM | {"loss": "ml"},
    "flat": SMALL_SYSTEM,
    "chain": SMALL_SYSTEM | {"align_with": "sat"},
}
STATE_IDS_PER_PHONE = 5


@pytest.fixture(scope="module")
def sequence_reference_workspace(sat_reference_workspace, share_workspace):
    """The run with `sat`, and `SYSTEMS`. Do not change it."""

    def build_workspace(directory):
        workspace = copy_workspace(sat_reference_workspace, directory)
        workspace.update_config({"systems": SYSTEMS})
        workspace.run("all", "results/small/chain/align/test.ctm")
        return workspace

    return share_workspace("sequence", build_workspace)


@pytest.fixture
def results(sequence_reference_workspace):
    return sequence_reference_workspace.results


@pytest.fixture
def sequence_workspace(sequence_reference_workspace, tmp_path):
    with copy_workspace(sequence_reference_workspace, tmp_path) as workspace:
        yield workspace


def load_hmm(results, system):
    return NeuralModel.load(results / system / "model/acoustic.safetensors").hmm


@pytest.mark.parametrize("system", SYSTEMS)
def test_loss_falls_and_the_model_directory_decodes_audio(
    sequence_reference_workspace, results, system
):
    assert read_error_rates(results)[system] < 20
    hypotheses = decode_test_set(results / system / "model", sequence_reference_workspace)
    assert hypotheses == read_hypotheses(results, system)
    losses = [float(row["loss"]) for row in read_tsv(results / system / "training.tsv")]
    assert losses[-1] < losses[0]
    if system != "ml":  # The numerator's paths are a subset of the denominator's.
        assert losses[-1] > 0


@pytest.mark.parametrize("system", SYSTEMS)
def test_tree_depends_on_the_left_phone_only(results, system):
    hmm = load_hmm(results, system)
    # The columns are the left, the central and the right phone, and the HMM state.
    contexts = np.random.default_rng(0).integers(1, len(hmm.phones), (5000, 4), np.int32)
    contexts[:, 3] %= 2

    def find_pdfs_without(column):
        reduced_contexts = contexts.copy()
        reduced_contexts[:, column] = 0
        return find_pdfs(hmm.tree, reduced_contexts)

    pdf_ids = find_pdfs(hmm.tree, contexts)
    assert (find_pdfs_without(column=2) == pdf_ids).all()
    if system != "ml":
        assert (find_pdfs_without(column=0) != pdf_ids).any()


def test_word_times_are_close_to_a_gmms(results):
    _, *actual_times, actual_words = zip(*read_ctm(results, "chain/align/test.ctm"), strict=True)
    _, *expected_times, expected_words = zip(*read_ctm(results, "sat/align/test.ctm"), strict=True)
    assert actual_words == expected_words
    assert np.median(abs(np.subtract(actual_times, expected_times))) < 0.04


@pytest.mark.long
def test_other_systems_train_from_its_alignments_and_weights(sequence_workspace):
    workspace = sequence_workspace
    systems = {
        "gmm": {"kind": "tri", "align_with": "chain", "gaussians": 300, "passes": 12},
        "frames": {"kind": "frame", "align_with": "chain", "epochs": 2, "width": 64},
        "imported": {"kind": "pretrained", "model": "moved"},
        "tuned": SMALL_SYSTEM | {"align_with": "imported", "start_from": "imported", "epochs": 2},
    }
    shutil.copytree(workspace.results / "chain/model", workspace.directory / "moved")
    workspace.update_config({"systems": systems})
    workspace.run()
    results = workspace.results
    assert max(read_error_rates(results)[name] for name in systems) < 15
    assert read_hypotheses(results, "imported") == read_hypotheses(results, "chain")

    gmm_alignments = FrameStore(results / "lda/align/dev.frames")
    phone_agreements = []
    for utterance_id, alignment in FrameStore(results / "chain/align/dev.frames").items():
        actual_phones = alignment[:, 0] // STATE_IDS_PER_PHONE
        expected_phones = gmm_alignments[utterance_id][:, 0] // STATE_IDS_PER_PHONE
        phone_agreements.append((actual_phones == expected_phones).mean())
    assert np.mean(phone_agreements) > 0.6


@pytest.mark.parametrize(
    "network",
    [
        *("dnn", "cnn1d", "cnn2d", "lstm", "blstm"),
        *("user_networks:CausalConvolution", "user_networks:SelfAttention"),
    ],
)
def test_every_other_network_trains_with_flat_start_mmi(results, tmp_path, network):
    plan = read_plan(results / "run/plan.json")
    egs_directory = results / "egs" / plan.egs_directories["flat"]
    archives = Archives([egs_directory / "1.frames"], [egs_directory / "1.labels"])
    flat_start = plan.systems["flat"]
    config = make_config("sequence", network=network, speeds=[1], epochs=2, batch_size=256)
    config = replace(config, chunks=flat_start.chunks)
    if network == "user_networks:SelfAttention":  # Without normalisation, it needs a lower rate.
        config = replace(config, learning_rate=0.002)
    train_set = ExampleDataset.open(archives, config)
    supervision = ChainSupervision.load(egs_directory / "context.safetensors")
    loss = SequenceLoss(supervision, FrameStore(*archives.labels), config, CPU_CONTEXT.device)
    checkpoint = Checkpoint(tmp_path / "checkpoint", "key", 99)
    dev_set = train_set.select_utterances([])
    history = train_network(train_set, dev_set, loss, config, checkpoint, CPU_CONTEXT).history
    assert history[1]["loss"] < 0.9 * history[0]["loss"]


@pytest.mark.long
def test_killed_run_with_another_job_count_gives_the_same_model(
    sequence_reference_workspace, workspace
):
    workspace.update_config({"systems": NO_SYSTEMS})
    systems = {"dnn": SYSTEMS["flat"]}  # `wait_for_training` watches this name.
    workspace.update_config({"jobs": 3, "checkpoint_seconds": 0.2, "systems": systems})
    run = workspace.start_run()
    wait_for_training(workspace)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    workspace.run()
    assert "Continuing from" in workspace.read_log("train/dnn")
    expected_hash = sequence_reference_workspace.hash_results()["flat/model/acoustic.safetensors"]
    assert workspace.hash_results()["dnn/model/acoustic.safetensors"] == expected_hash


@pytest.mark.parametrize(
    ("changes", "expected_rules"),
    [
        ({"leak": 0.2}, {"train_network"}),
        ({"tolerance": 3, "speeds": [1]}, {"train_network"}),
        ({"leaves": 70}, {"context", "graph_egs", "train_network"}),
        ({"decode": {"beam": 9}}, set()),
    ],
)
def test_changed_setting_reruns_only_its_stages(sequence_workspace, changes, expected_rules):
    sequence_workspace.update_config({"systems": {"chain": changes}})
    planned_rules = {job.split(":")[0] for job in sequence_workspace.count_planned_jobs()}
    downstream_rules = {"all", "graph", "bundle", "decode_network", "score", "scores", "report"}
    assert planned_rules - downstream_rules == expected_rules


@pytest.mark.long
def test_utterances_without_a_path_are_skipped_and_recorded(workspace):
    audio_path = next(read_tsv(workspace.directory / "corpus/all.tsv"))["audio"]
    with open(workspace.directory / "corpus/all.tsv", "a") as file:
        file.write(f"too_long\tx\ttrain\t{audio_path}\t{'SEVEN ' * 99}\n")
        file.write(f"unseen\ty\tdev\t{audio_path}\tELEVEN\n")
    systems = NO_SYSTEMS | {"flat": SMALL_SYSTEM | {"epochs": 1, "devices": 2}}
    workspace.update_config({"systems": systems})
    workspace.run()
    reasons = read_rejection_reasons(workspace.results / "flat/skipped.tsv")
    assert "too few for its phones" in reasons["too_long"]
    assert "its sequence of phones" in reasons["unseen"]
    assert float(next(read_tsv(workspace.results / "flat/training.tsv"))["dev_loss"]) < 2


@pytest.mark.long
@pytest.mark.recipe
def test_tidigits_recipe_trains_on_the_demo_in_the_ldc_layout(workspace):
    demo_directory = ROOT / "demo/corpus"
    for path in demo_directory.rglob("*.wav"):
        relative_path = str(path.relative_to(demo_directory)).upper()
        sphere_path = workspace.directory / "cd/DATA/ADULTS" / relative_path
        sphere_path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(sphere_path, *soundfile.read(path), "PCM_16", format="NIST")
    recipe = yaml.safe_load((ROOT / "config/tidigits.yaml").read_text())
    (workspace.directory / "config.yaml").write_text(yaml.safe_dump(recipe))
    smaller_network = {
        "width": 96,
        "dilations": [3, 5],
        "epochs": 90,
        "curriculum": {"epochs": 10},
        "learning_rate": 0.008,
    }
    workspace.update_config(
        {"name": "small", "jobs": 2, "corpus": {"path": "cd"}, "systems": {"ml": smaller_network}}
    )
    workspace.run()
    assert read_error_rates(workspace.results)["ml"] < 25
    assert load_hmm(workspace.results, "ml").pdf_count == 2 * 21


def test_repartition_pools_the_sets():
    official = read_corpus(DEMO_CORPUS).utterances
    pooled = read_corpus(replace(DEMO_CORPUS, repartition=True)).utterances
    assert [row.id for row in pooled] == [row.id for row in official]
    train_count = sum(row.set == "train" for row in pooled)
    test_count = sum(row.set == "test" for row in pooled)
    assert train_count == round(0.7 * len(official))
    assert train_count + test_count == round(0.9 * len(official))
    moves = {(before.set, after.set) for before, after in zip(official, pooled, strict=True)}
    assert ("test", "train") in moves
