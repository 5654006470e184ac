"""The imports, signatures and attributes that the manual of 0.4.0 shows, which must keep working.

A later release may add optional parameters and new attributes.
"""

import dataclasses
import inspect
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import senone
from senone.alignment.intervals import Interval
from senone.egs import Merger, Splitter, Stream
from senone.egs.loader import Loader
from senone.formats import FrameStore, open_frame_writer
from senone.formats.kaldi import (
    KaldiFeatures,
    archive_writer,
    encode_matrix,
    read_archive,
    read_labels,
)
from senone.graphs import Graph
from senone.inference.options import InferenceOptions
from senone.inference.results import Result

RELEASED_SIGNATURES = {
    "senone:transcribe": "model, audio, *, lexicon=None, lm=None, times=False, **options",
    "senone:align": "model, corpus, *, lexicon=None, **options",
    "senone:embed": "model, audio, **options",
    "senone.egs:Splitter": (
        "frames=(1,), overlap=0, subsampling=1, left=0, right=0, left_initial=-1, right_final=-1, "
        "drop_short=False"
    ),
    "senone.egs:Stream": "source, role='input', context=None, dim=None, step=None, transform=None",
    "senone.egs:Merger": "minibatch=256, *, drop_left_over=False, padding=0",
    "senone.egs.loader:Loader": (
        "streams, mode='frame', minibatch=256, *, utterances=None, tolerance=0, shuffle=True, "
        "window=12, seed=0, precision='float32', device='cpu', rank=None, ranks=None"
    ),
    "senone.egs.loader:Loader.set_epoch": "self, epoch, skip=0",
    "senone.egs.loader:Batch.spliced": "self, name, left, right",
    "senone.egs.loader:Batch.window": "self, name, start, stop",
    "senone.egs.loader:Batch.shifted": "self, frames, fixed=('ivector',)",
    "senone.egs.export:nnet3_examples": "batch, classes, *, merged=False, compression=None",
    "senone.formats:FrameStore": "*paths",
    "senone.formats:FrameStore.items": "self, keys=None",
    "senone.formats:FrameStore.rows": "self, key",
    "senone.formats:load_arrays": "path, kind",
    "senone.formats.kaldi:KaldiFeatures": "table, *, allow_commands=False",
    "senone.formats.kaldi:KaldiFeatures.items": "self, keys=None",
    "senone.formats.kaldi:KaldiFeatures.rows": "self, key",
    "senone.formats.kaldi:read_archive": "path, read, *, allow_commands=False, repeats=False",
    "senone.formats.kaldi:read_labels": "file",
    "senone.formats.kaldi:read_matrix": "file",
    "senone.formats.kaldi:archive_writer": "path",
    "senone.formats.kaldi:encode_matrix": "values, compression=None",
    "senone.formats.kaldi.nnet3:read_example": "file",
    "senone.formats.htk:HtkFeatures": "script",
    "senone.formats.htk:HtkFeatures.items": "self, keys=None",
    "senone.formats.htk:HtkFeatures.rows": "self, key",
    "senone.formats.htk:read_frame_labels": "paths, keys, states=None, period=0.01, skipped=None",
    "senone.formats.htk:read_word_labels": "paths, keys",
    "senone.formats.htk:read_state_list": "path",
    "senone.formats.htk:encode_parameters": (
        "frames, period=0.01, kind=9, *, compress=False, checksum=False"
    ),
    "senone.graphs:Phones": "names, states=None",
    "senone.graphs:Phones.name": "self, phone",
}


def parse_signature(parameter_list):
    return inspect.signature(eval(f"lambda {parameter_list}: None"))


def list_positional_names(signature):
    parameters = signature.parameters.values()
    return [item.name for item in parameters if item.kind == item.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("qualified_name", RELEASED_SIGNATURES)
def test_signature_accepts_released_calls(qualified_name):
    released = parse_signature(RELEASED_SIGNATURES[qualified_name])
    current = inspect.signature(pkgutil.resolve_name(qualified_name))

    released_names = list_positional_names(released)
    assert list_positional_names(current)[: len(released_names)] == released_names
    for name, expected in released.parameters.items():
        actual = current.parameters[name]
        assert actual.kind == expected.kind, name
        if expected.default is not expected.empty:
            assert actual.default == expected.default, name
    for name in current.parameters.keys() - released.parameters.keys():
        assert current.parameters[name].default is not inspect.Parameter.empty, name


def test_inference_options_and_result_fields():
    assert InferenceOptions.__optional_keys__ >= {"layout", "one_speaker", "jobs", "progress"}
    field_names = {field.name for field in dataclasses.fields(Result)}
    assert field_names >= {"id", "error", "text", "words", "phones", "flags", "embedding"}
    assert Interval._fields == ("start", "end", "label")


def test_graph_fields():
    assert Graph._fields == ("pdf", "hmm_state", "final", "first_arc", "target", "cost", "word")


def test_snakefile_is_a_path_string():
    assert isinstance(senone.SNAKEFILE, str)
    assert Path(senone.SNAKEFILE).is_file()


def test_frame_store_attributes(tmp_path):
    labels = np.arange(6, dtype=np.int32).reshape(3, 2)
    with open_frame_writer(tmp_path / "1.frames", 2, "int32", phones=["AH"]) as add_matrix:
        add_matrix("a", labels)

    store = FrameStore(tmp_path / "1.frames")

    assert store.about["phones"] == ["AH"]
    assert store.rows("a") == 3
    np.testing.assert_array_equal(dict(store.items())["a"], labels)


def test_loader_and_batch_attributes(tmp_path):
    frames = np.arange(48, dtype=np.float32).reshape(16, 3)
    with archive_writer(tmp_path / "feats.ark") as add_entry:
        add_entry("labelled", encode_matrix(frames))
        add_entry("unlabelled", encode_matrix(frames))
    (tmp_path / "pdf.ark").write_text("labelled" + " 1" * 16 + "\n")
    streams = {
        "input": Stream(KaldiFeatures(tmp_path / "feats.ark")),
        "output": Stream(dict(read_archive(tmp_path / "pdf.ark", read_labels)), "output"),
    }
    loader = Loader(streams, Splitter([8], left=2, right=2), Merger(2), shuffle=False)

    loader.set_epoch(1)
    (batch,) = loader

    assert list(loader.skipped) == ["unlabelled"]
    assert batch["input"].shape == (2, 12, 3)
    assert batch["output"].shape == (2, 8, 1)
    assert batch.weights.shape == (2, 8)
    assert batch.spliced("input", 1, 1).shape == (2, 8, 3, 3)
    np.testing.assert_array_equal(batch.window("input", 0, 8).reshape(16, 3), frames)
    np.testing.assert_array_equal(batch.shifted(1).window("input", 1, 9).reshape(16, 3), frames)
