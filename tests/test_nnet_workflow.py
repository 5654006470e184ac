"""`frame` systems in complete runs of the workflow."""

import json
import shutil

import numpy as np
import pytest
import torch

from outputs import read_error_rates, read_hypotheses
from recognition import decode_test_set
from senone.corpus import Utterance, read_utterances
from senone.egs.label_provenance import check_label_provenance, read_label_provenance
from senone.egs.weights import import_weights
from senone.formats import FrameStore, read_rejection_reasons, read_tsv
from senone.formats.kaldi import KaldiFeatures
from senone.gmm import Gmm
from senone.hmm.model import Hmm
from senone.nnet.model import NeuralModel
from senone.utils.errors import InputError

SMALL_SYSTEM = {"kind": "frame", "align_with": "tri", "epochs": 2, "width": 64}
STATE_IDS_PER_PHONE = 5
USER_MODULE_SOURCE = """
import torch
from torch.nn import Linear

class Net(torch.nn.Sequential):
    def __init__(self, inputs, outputs, units):
        super().__init__(Linear(inputs, units), torch.nn.ReLU(), Linear(units, outputs))
"""


def load_model(workspace, system):
    return NeuralModel.load(workspace.results / system / "model/acoustic.safetensors")


def read_frame_counts(workspace, unit):
    """Return the `dnn` system's training frames by the name of each `phone` or `class`."""
    rows = read_tsv(workspace.results / "dnn/counts.tsv")
    return {row["name"]: float(row["frames"]) for row in rows if row["unit"] == unit}


def test_archives_are_shuffled_and_take_one_byte_per_value(reference_workspace):
    (path,) = reference_workspace.results.glob("egs/*/1.frames")
    archive = FrameStore(path)
    assert list(archive) != sorted(archive)
    assert path.stat().st_size < 1.1 * archive.column_count * sum(map(archive.rows, archive))


def test_pdf_without_training_frames_is_disabled(reference_workspace):
    model = load_model(reference_workspace, "dnn")
    scores = model.compute_log_likelihoods(np.zeros((3000, 40), np.float32))
    is_unseen = model.class_counts == 0
    assert is_unseen.any()
    assert scores[:, is_unseen].max() < scores[:, ~is_unseen].min() - 1000


def test_phone_counts_match_the_alignments(reference_workspace):
    alignments = FrameStore(*reference_workspace.results.glob("tri/align/[12].frames"))
    phones = load_model(reference_workspace, "dnn").hmm.phones
    state_ids = np.vstack([alignment for _, alignment in alignments.items()])[:, 0]
    frame_phones = [phones.get_name(state_id // STATE_IDS_PER_PHONE) for state_id in state_ids]
    expected = dict(zip(*np.unique(frame_phones, return_counts=True), strict=True))
    assert read_frame_counts(reference_workspace, "phone") == {"SPN": 0} | expected


@pytest.mark.long
def test_two_processes_train_the_same_model_as_one(finished_workspace):
    workspace = finished_workspace
    system = SMALL_SYSTEM | {"epochs": 1, "augment": {"band_shift": 0, "gain": 0, "noise": 0}}
    workspace.update_config({"systems": {"net": system | {"sweep": {"devices": [1, 2]}}}})
    workspace.run()
    expected_model = load_model(workspace, "net-devices-1")
    parallel_model = load_model(workspace, "net-devices-2")
    for _, frames in FrameStore(*workspace.results.glob("egs/*/dev.frames")).items():
        np.testing.assert_allclose(
            parallel_model.compute_log_likelihoods(frames),
            expected_model.compute_log_likelihoods(frames),
            atol=0.02,
        )
    assert "in 2 process" in workspace.read_log("train/net-devices-2")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_stops_before_any_job_unless_nothing_trains(
    workspace, finished_workspace
):
    changes = {"device": "cuda", "systems": {"tri": {"decode": {"beam": 9}}}}
    workspace.update_config(changes)
    assert "Training needs 1 GPU(s)" in workspace.run(succeeds=False)
    assert not workspace.hash_results()
    finished_workspace.update_config(changes)
    finished_workspace.run()


@pytest.mark.long
def test_input_transforms_are_stored_and_inherited(sat_workspace):
    results = sat_workspace.results
    online = {"normalise": "online", "deltas": 1, "delta_window": 3, "splice": [-4, 0, 3]}
    online |= {"bottleneck": 12, "export": "kaldi_bottleneck", "epochs": 4}
    inherited = {"input_from": "online", "network": "tdnn", "layers": 2, "epochs": 4}
    transf = {"align_with": "lda", "input": {"type": "transf", "splice_after": 2}}
    systems = {
        "online": SMALL_SYSTEM | online,
        "inherited": SMALL_SYSTEM | inherited,
        "transf": SMALL_SYSTEM | transf,
    }
    sat_workspace.update_config({"systems": systems})
    sat_workspace.run()
    assert max(read_error_rates(results)[name] for name in systems) < 25

    online_model = load_model(sat_workspace, "online")
    inherited_model = load_model(sat_workspace, "inherited")
    assert inherited_model.feature_metadata == online_model.feature_metadata
    assert online_model.feature_metadata.transform.delta_window == 3
    online_transform = online_model.network.input_transform
    inherited_transform = inherited_model.network.input_transform
    assert torch.equal(inherited_transform.deviation, online_transform.deviation)
    assert online_transform.config == (80, [-4, 0, 3], "plain", 0, [0])
    assert inherited_transform.config == online_transform.config

    utterances = read_utterances(results / "corpus/utterances.tsv")
    features = FrameStore(*results.glob("features/fbank-*/*.frames"))
    train_frames = np.vstack([features[row.id] for row in utterances if row.set == "train"])
    global_mean = online_model.feature_metadata.transform.global_mean
    np.testing.assert_allclose(global_mean, train_frames.mean(0, float), atol=1e-4)
    exported = KaldiFeatures(results / "online/export/kaldi_bottleneck/train/feats.scp")
    assert exported.column_count == 12
    assert sum(map(exported.rows, exported)) == len(train_frames)

    projection = Gmm.load(results / "lda/model/acoustic.safetensors").projection
    matrix = load_model(sat_workspace, "transf").network.input_transform.matrix
    np.testing.assert_allclose(matrix[:, :-1], projection, atol=1e-5)
    hypotheses = decode_test_set(results / "transf/model", sat_workspace)
    assert hypotheses == read_hypotheses(results, "transf")


@pytest.mark.long
def test_user_module_and_weights_are_used_and_trigger_reruns(finished_workspace):
    workspace = finished_workspace
    alignments = FrameStore(*workspace.results.glob("tri/align/*.frames"))
    train_ids = list(FrameStore(*workspace.results.glob("tri/align/[12].frames")))
    truncated_id, unweighted_id, *usable_ids = train_ids
    frame_weights = {  # Silence and noise, the first two phones, count half.
        utterance_id: np.where(alignment[:, 0] < 2 * STATE_IDS_PER_PHONE, 0.5, 1)
        for utterance_id, alignment in alignments.items()
    }
    frame_weights[truncated_id] = frame_weights[truncated_id][:-9]
    with open(workspace.directory / "frame_weights.txt", "w") as file:
        for utterance_id, weights in frame_weights.items():
            file.write(f"{utterance_id} [ {' '.join(map(str, weights))} ]\n")
    (workspace.directory / "utterance_weights.txt").write_text(
        "".join(f"{key}\t2\r\n" for key in alignments if key != unweighted_id)
    )
    (workspace.directory / "user_module.py").write_text(USER_MODULE_SOURCE)
    system = {
        "kind": "frame",
        "align_with": "tri",
        "network": "user_module:Net",
        "network_options": {"units": 99},
        "epochs": 4,
        "frame_weights": "frame_weights.txt",
        "utterance_weights": "utterance_weights.txt",
    }
    workspace.update_config({"systems": {"dnn": None}})
    workspace.update_config({"systems": {"dnn": system}})
    workspace.run()

    reasons = read_rejection_reasons(workspace.results / "dnn/skipped.tsv")
    assert reasons.keys() == {truncated_id, unweighted_id}
    assert "utterance_weights has no entry" in reasons[unweighted_id]
    expected_weight = sum(2 * frame_weights[utterance_id].sum() for utterance_id in usable_ids)
    assert sum(read_frame_counts(workspace, "class").values()) == expected_weight
    assert read_error_rates(workspace.results)["dnn"] < 25
    assert not workspace.count_planned_jobs()

    workspace.replace_text("user_module.py", "ReLU", "Tanh")
    planned_jobs = workspace.count_planned_jobs()
    assert planned_jobs["train_network:dnn"]
    assert not planned_jobs["weights:dnn"]
    workspace.replace_text("utterance_weights.txt", "\t2", "\t3")
    assert workspace.count_planned_jobs()["weights:dnn"]


@pytest.mark.parametrize(
    ("frame_weights", "utterance_weights", "message"),
    [
        ("a [ 1 -1 1 ]", None, "'a' has a negative weight"),
        ("a [ 1 nan 1 ]", None, "'a' has a negative weight, or one that is not finite"),
        (None, "a 0,5", "utterances:1: .*'0,5'"),
        (None, "b 1\na -2", "utterances:2: .*'-2'"),
        (None, "b 1", "No training utterance has weights. a: utterance_weights has no entry"),
    ],
)
def test_invalid_weights_are_refused(tmp_path, frame_weights, utterance_weights, message):
    def write_file(name, text):
        if text is None:
            return None
        (tmp_path / name).write_text(f"{text}\n")
        return tmp_path / name

    paths = write_file("frames", frame_weights), write_file("utterances", utterance_weights)
    utterance = Utterance("a", "", "train", "", end=0.03)
    with pytest.raises(InputError, match=message):
        import_weights(tmp_path / "store", *paths, [utterance], 0.01)
    assert not (tmp_path / "store").exists()


@pytest.mark.long
def test_labels_decode_only_with_a_matching_tree_and_frame_rate(
    finished_workspace, reference_workspace
):
    workspace = finished_workspace
    label_pattern = str(reference_workspace.results / "tri/align/*.frames")
    system = workspace.read_system_config("dnn") | {"tree": "tri"}
    del system["align_with"]
    workspace.update_config({"corpus": {"labels": label_pattern}, "systems": {"hybrid": system}})
    workspace.run()
    assert read_hypotheses(workspace.results, "hybrid") == read_hypotheses(workspace.results, "dnn")

    workspace.update_config({"systems": {"hybrid": {"tree": "mono"}}})
    assert "and the system 'mono' were made with another tree" in workspace.run(succeeds=False)

    alignments = FrameStore(*reference_workspace.results.glob("tri/align/*.frames"))
    with open(workspace.directory / "ali", "w") as file:
        for utterance_id, alignment in alignments.items():
            file.write(f"{utterance_id} {' '.join(map(str, alignment[::3, 1]))}\n")
    workspace.update_config({"corpus": {"labels": "ali"}})
    assert "another frame rate: a label for every 3 frames, not 1" in workspace.run(succeeds=False)


def test_kaldi_alignment_directories_must_agree(tmp_path, reference_workspace):
    hmm = Hmm.load(reference_workspace.results / "tri/model/acoustic.safetensors")
    train_directory = tmp_path / "train"
    train_directory.mkdir()
    positional_phones = [f"{phone}_{position}" for phone in hmm.phones.names for position in "BEIS"]
    symbols = ["<eps>", "sil", "SPN_B", *positional_phones, "#0"]
    symbol_table = "".join(f"{symbol} {index}\n" for index, symbol in enumerate(symbols))
    (train_directory / "phones.txt").write_text(symbol_table)
    label_paths = [train_directory / "pdf.1.gz", tmp_path / "dev/pdf.1.gz"]

    def check_against_model():
        metadata = {"pdfs": hmm.pdf_count, "origin": read_label_provenance(label_paths, 1)}
        check_label_provenance(metadata, hmm, "tri")

    check_against_model()
    with pytest.raises(InputError, match=f"they have 9999 classes, not {hmm.pdf_count}"):
        check_label_provenance({"pdfs": 9999}, hmm, "tri")
    (train_directory / "tree").write_text("one")
    with pytest.raises(InputError, match="another tree"):
        check_against_model()

    dev_directory = shutil.copytree(train_directory, tmp_path / "dev")
    assert json.dumps(read_label_provenance(label_paths, 1))
    for file_name, text, message in (
        ("tree", "two", "dev and those in .*train were made with another tree"),
        ("phones.txt", f"{symbol_table}ZH_B 99\n", "another phone set: only one has ZH"),
        ("frame_subsampling_factor", "3\n", "Set corpus.label_subsampling to 3"),
    ):
        (dev_directory / file_name).write_text(text)
        with pytest.raises(InputError, match=message):
            read_label_provenance(label_paths, 1)
