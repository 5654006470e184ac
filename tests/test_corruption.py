"""Corrupt checkpoints and decoding graphs."""

import shutil

import numpy as np
import pytest

import senone
from senone.formats.checkpoint import Checkpoint, get_previous_checkpoint_path
from senone.graphs.graph import load_graph, save_graph
from workspace import ROOT

STORED = ROOT / "tests/stored"
AUDIO = ROOT / "demo/corpus/test/man/bg/8744a.wav"


def save_steps(path, steps, key="key"):
    checkpoint = Checkpoint(path, key, 0)
    checkpoint.load()
    for step in steps:
        checkpoint.save({"step": step, "history": {1: (0.5,)}}, {"weights": np.full(40, step)})


def load_step(path):
    header, arrays = Checkpoint(path, "key", 0).load()
    np.testing.assert_array_equal(arrays["weights"], np.full(40, header["step"]))
    return header["step"]


def test_checkpoint_with_any_flipped_byte_gives_an_intact_state(tmp_path):
    path = tmp_path / "checkpoint"
    save_steps(path, [1, 2, 3])
    assert load_step(path) == 3
    content = path.read_bytes()
    steps = []
    for offset in range(len(content)):
        corrupt_content = bytearray(content)
        corrupt_content[offset] ^= 1
        path.write_bytes(corrupt_content)
        steps.append(load_step(path))
    assert steps.count(2) > 0.95 * len(content)  # The name of the checksum's key is unprotected.


def test_corrupt_checkpoint_never_replaces_the_previous_one(tmp_path):
    path = tmp_path / "checkpoint"
    save_steps(path, [1, 2])
    path.write_bytes(b"")
    save_steps(path, [5])
    assert (load_step(path), load_step(get_previous_checkpoint_path(path))) == (5, 1)


def test_corrupt_checkpoint_without_a_matching_predecessor_is_refused(tmp_path):
    path = tmp_path / "checkpoint"
    save_steps(path, [1, 2], key="other settings")
    save_steps(path, [1])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(senone.InputError, match="checkpoint: the file is truncated or corrupt"):
        load_step(path)


@pytest.mark.parametrize(
    ("field", "index", "value"),
    [
        ("pdf", 0, -1),
        ("target", 0, 10**6),
        ("target", -1, -1),
        ("word", 0, 10**6),
        ("first_arc", 3, 0),
        ("first_arc", -1, 10**6),
        ("cost", 0, np.nan),
        ("final", 0, -np.inf),
    ],
)
def test_load_graph_refuses_an_invalid_value(tmp_path, field, index, value):
    graph, words, _ = load_graph(STORED / "2/sat/model/graph.safetensors")
    getattr(graph, field)[index] = value
    save_graph(tmp_path / "graph", graph, words)
    with pytest.raises(senone.InputError, match="graph: the file is truncated or corrupt"):
        load_graph(tmp_path / "graph")


def test_load_graph_refuses_a_cycle_of_non_emitting_states(tmp_path):
    graph, words, _ = load_graph(STORED / "2/sat/model/graph.safetensors")
    start_state = len(graph.pdf)
    graph.target[graph.first_arc[start_state]] = start_state
    save_graph(tmp_path / "graph", graph, words)
    with pytest.raises(senone.InputError, match="corrupt"):
        load_graph(tmp_path / "graph")


def test_transcribe_refuses_a_graph_with_pdfs_that_the_model_lacks(tmp_path):
    model_directory = shutil.copytree(STORED / "2/sat/model", tmp_path / "model")
    graph, words, _ = load_graph(model_directory / "graph.safetensors")
    graph.pdf[0] = senone.load_model(model_directory).acoustic_model.hmm.pdf_count
    save_graph(model_directory / "graph.safetensors", graph, words)
    with pytest.raises(senone.InputError, match=r"graph\.safetensors: .* different trainings"):
        senone.transcribe(model_directory, AUDIO)
