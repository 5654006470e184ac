"""Whole experiments on Kaldi's and HTK's data, and exports in their formats."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from outputs import read_error_rates, read_hypotheses
from senone.audio.reader import read_audio
from senone.config.features import FeatureConfig
from senone.corpus import Utterance, read_utterances
from senone.features import SpectralExtractor
from senone.formats import FrameStore, read_rejection_reasons, read_tsv
from senone.formats.htk import HtkFeatures, encode_parameters, read_script
from senone.formats.kaldi import (
    KaldiFeatures,
    archive_writer,
    encode_matrix,
    read_archive,
    read_matrix,
)
from senone.formats.kaldi.nnet3 import read_example

SMALL_FRAME_SYSTEM = {"kind": "frame", "epochs": 2, "width": 64}


class AlignedUtterance(NamedTuple):
    utterance: Utterance
    features: np.ndarray
    pdf_ids: np.ndarray


def write_config(workspace, corpus, **settings):
    config = settings | {"name": "small", "corpus": corpus, "device": "cpu"}
    (workspace.directory / "config.yaml").write_text(json.dumps(config))


def append_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        file.writelines(f"{line}\n" for line in lines)


def format_vector(values):
    return " ".join(map(str, values))


def read_frame_accuracies(workspace):
    """Return the frame accuracy by system and set."""
    return {
        (row["system"], row["set"]): float(row["value"])
        for row in read_tsv(workspace.results / "scores.tsv")
        if row["metric"] == "frame_accuracy"
    }


@pytest.fixture(scope="module")
def aligned_utterances(reference_workspace):
    """The reference experiment's train and dev utterances, with MFCCs and monophone alignments."""
    results = reference_workspace.results
    alignments = FrameStore(*results.glob("mono/align/*.frames"))
    features = FrameStore(*results.glob("features/mfcc-*/*.frames"))
    return [
        AlignedUtterance(utterance, features[utterance.id], alignments[utterance.id][:, 1])
        for utterance in read_utterances(results / "corpus/utterances.tsv")
        if utterance.id in alignments
    ]


def write_cntk_corpus(directory, aligned_utterances):
    """Write one feature archive, a script file per set, a state list and an MLF.

    Utterance 0 lacks three labels, utterance 1 lacks two, and utterance 2 has none. Half of dev
    becomes the test set.
    """
    append_lines(directory / "state.list", (f"s{index}" for index in range(99)))
    all_features = np.vstack([aligned.features for aligned in aligned_utterances])
    (directory / "all.chunk").write_bytes(encode_parameters(all_features))
    mlf_lines = ["#!MLF!#"]
    first_frame = 0
    for index, (utterance, features, pdf_ids) in enumerate(aligned_utterances):
        set_name = "train" if utterance.set == "train" else ("dev", "test")[index % 2]
        last_frame = first_frame + len(features) - 1
        script_line = f"../x/{utterance.id}.mfc=all.chunk[{first_frame},{last_frame}]"
        append_lines(directory / f"{set_name}.scp", [script_line])
        first_frame = last_frame + 1
        if index == 2:
            continue
        label_count = len(pdf_ids) - {0: 3, 1: 2}.get(index, 0)
        mlf_lines.append(f'"*/{utterance.id}.lab"')
        for frame, pdf_id in enumerate(pdf_ids[:label_count]):
            mlf_lines.append(f"{frame}00000 {frame + 1}00000 s{pdf_id}")
        mlf_lines.append(".")
    append_lines(directory / "labels.mlf", mlf_lines)


@pytest.mark.long
def test_htk_features_and_labels_give_frame_accuracy_and_posteriors(workspace, aligned_utterances):
    directory = workspace.directory / "htk"
    write_cntk_corpus(directory, aligned_utterances)
    write_config(workspace, {"format": "htk", "path": "htk"}, systems={"n": SMALL_FRAME_SYSTEM})
    assert "test frame accuracy" in workspace.run()

    labels = {f"../x/{utterance.id}": pdf_ids for utterance, _, pdf_ids in aligned_utterances}
    utterance_ids = list(labels)
    rejection_reasons = read_rejection_reasons(workspace.results / "corpus/rejected.tsv")
    assert list(rejection_reasons) == [utterance_ids[0], utterance_ids[2]]
    posteriors = dict(HtkFeatures(workspace.results / "n/export/htk_posteriors/test.scp").items())
    assert set(posteriors) == {entry.key for entry in read_script(directory / "test.scp")}
    for matrix in posteriors.values():
        assert matrix.shape[1] == 99
        assert np.allclose(matrix.sum(axis=1), 1)
    is_correct = np.concatenate(
        [matrix.argmax(axis=1) == labels[key] for key, matrix in posteriors.items()]
    )
    frame_accuracy = read_frame_accuracies(workspace)["n", "test"]
    assert frame_accuracy > 40
    assert frame_accuracy == pytest.approx(100 * is_correct.mean(), abs=0.01)

    assert not workspace.count_planned_jobs()
    directory.rename(workspace.directory / "moved")
    workspace.update_config({"corpus": {"path": "moved"}})
    assert not workspace.count_planned_jobs()
    workspace.replace_text("moved/labels.mlf", " s0\n", " s1\n")
    planned_jobs = workspace.count_planned_jobs()
    assert "train_network:n" in planned_jobs
    assert "features:stored" not in planned_jobs


def test_cntk_sample_corpus_trains_with_the_default_config(workspace, samples, an4):
    extractor = SpectralExtractor(FeatureConfig(sample_rate=16000))
    features = []
    for entry in read_script(samples / "cntk/glob_0000.scp"):
        audio_path = next(an4.glob(f"wav/*/*/{entry.key.split('/')[-1]}.*"))
        features.append(extractor.extract(read_audio(audio_path, 16000)))
    (workspace.directory / "000000000.chunk").write_bytes(encode_parameters(np.vstack(features)))
    write_config(workspace, {"format": "htk", "path": str(samples / "cntk")})
    workspace.run()
    assert len(read_rejection_reasons(workspace.results / "corpus/rejected.tsv")) == 3
    last_epoch = list(read_tsv(workspace.results / "dnn/training.tsv"))[-1]
    assert float(last_epoch["accuracy"]) > 50


def test_exports_round_trip_through_kaldi(finished_workspace, kaldi, aligned_utterances):
    workspace = finished_workspace
    results = workspace.results
    systems = {
        "mono": {"export": ["kaldi_features", "htk_features"]},
        "dnn": {"export": ["kaldi_likelihoods", "kaldi_egs"]},
    }
    workspace.update_config({"systems": systems})
    assert not any("train" in job for job in workspace.count_planned_jobs())
    workspace.run()
    data_directory = workspace.directory / "data"
    data_directory.symlink_to(results / "mono/export/kaldi_features")
    kaldi(
        "export LC_ALL=C; sort -c -k2 data/train/utt2spk && cat data/*/feats.scp >all.scp &&"
        "copy-feats scp:all.scp ark:copy && cd results/small && "
        "sed 's/.htk=/ /' mono/export/htk_features/dev.scp | copy-feats --htk-in scp:- ark:htk &&"
        "nnet3-copy-egs ark:dnn/export/egs/dev.ark ark:egs.ark && "
        "copy-feats scp:dnn/export/kaldi_likelihoods/dev/feats.scp ark:likelihoods",
        workspace.directory,
    )
    kaldi_features = dict(read_archive(workspace.directory / "copy", read_matrix))
    htk_features = dict(read_archive(results / "htk", read_matrix))
    likelihoods = dict(read_archive(results / "likelihoods", read_matrix))
    for utterance, features, _ in aligned_utterances:
        np.testing.assert_array_equal(kaldi_features[utterance.id], features)
        if utterance.set == "dev":
            np.testing.assert_array_equal(htk_features[utterance.id], features)
            assert len(likelihoods[utterance.id]) == len(features)
    alignments = dict(FrameStore(results / "tri/align/dev.frames").items())
    examples = dict(read_archive(results / "egs.ark", read_example))
    assert len(examples) == sum(map(len, alignments.values()))
    for key, example in examples.items():
        utterance_id, _, frame = key.rpartition("-")
        pdf_id = alignments[utterance_id][int(frame), 1]
        assert example["output"].values.classes.tolist() == [[pdf_id]]
        assert example["input"].values.shape == (15, 40)

    # Training on the exported features reproduces the GMM's error rates.
    expected = read_error_rates(results)["mono"]
    workspace.update_config(
        {
            "name": "reimported",
            "corpus": {"format": "kaldi", "path": str(data_directory)},
            "systems": {"tri": None, "dnn": None},
        }
    )
    workspace.run()
    assert read_error_rates(workspace.directory / "results/reimported") == {"mono": expected}


def test_kaldi_features_posteriors_and_speaker_vectors_train_on_chunks(
    workspace, kaldi, aligned_utterances
):
    """The targets depend on the appended speaker vector, so the network must use it."""
    directory = workspace.directory / "data/train"
    speakers = sorted({aligned.utterance.speaker for aligned in aligned_utterances})
    speaker_parities = {speaker: index % 2 for index, speaker in enumerate(speakers)}
    for utterance, features, pdf_ids in aligned_utterances:
        matrix_text = "\n".join(map(format_vector, features))
        append_lines(directory / "feats.txt", [f"{utterance.id} [\n{matrix_text} ]"])
        targets = 2 * (pdf_ids < 5) + speaker_parities[utterance.speaker]
        posterior_text = " ".join(f"[ {target} 0.75 4 0.25 ]" for target in targets)
        append_lines(directory / "post.txt", [f"{utterance.id} {posterior_text}"])
        append_lines(directory / "utt2spk", [f"{utterance.id} {utterance.speaker}"])
    for speaker, parity in speaker_parities.items():
        append_lines(directory / "vectors.txt", [f"{speaker} [ {10 * parity - 5} ]"])
    kaldi(
        "d=data/train; copy-feats --compress ark:$d/feats.txt ark,scp:raw.ark,$d/feats.scp; "
        "copy-post ark:$d/post.txt 'ark:|gzip >post.1.gz'",
        workspace.directory,
    )
    system = SMALL_FRAME_SYSTEM | {
        "append": "data/train/vectors.txt",
        "chunks": {
            "frames": "150,110",
            "overlap": 20,
            "subsampling": 3,
            "shift": True,
            "minibatch": "2:4",
            "drop_short": True,
        },
        "precision": "float64",
        "epochs": 6,
    }
    corpus = {"format": "kaldi", "path": "data", "labels": "post.*.gz"}
    write_config(workspace, corpus, systems={"n": system})
    workspace.run()

    assert min(read_frame_accuracies(workspace).values()) > 85
    statistics = json.loads((workspace.results / "n/examples.json").read_text())
    assert set(statistics["minibatches"]["shapes"]) == {"8+150+8", "8+111+8"}
    short_ids = {
        utterance.id
        for utterance in read_utterances(workspace.results / "corpus/utterances.tsv")
        if utterance.set == "train" and utterance.count_frames(0.01) < 111
    }
    assert short_ids
    assert set(read_rejection_reasons(workspace.results / "n/skipped.tsv")) == short_ids
    exported = KaldiFeatures(workspace.results / "n/export/kaldi_posteriors/test/feats.scp")
    posteriors = np.vstack([matrix for _, matrix in exported.items()])
    assert posteriors[:, 4].mean() == pytest.approx(0.25, abs=0.04)


def test_htk_features_and_transcripts_reproduce_the_gmm_from_audio(workspace, reference_workspace):
    utterances = read_utterances(reference_workspace.results / "corpus/utterances.tsv")
    features = FrameStore(*reference_workspace.results.glob("features/mfcc-*/*.frames"))
    directory = workspace.directory / "htk"
    append_lines(directory / "words.mlf", ["#!MLF!#"])
    for utterance in utterances:
        (directory / f"{utterance.id}.mfc").write_bytes(encode_parameters(features[utterance.id]))
        append_lines(directory / f"{utterance.set}.scp", [f"{utterance.id}.mfc"])
        mlf_lines = [f'"*/{utterance.id}.lab"', "sil", *utterance.text.split(), "."]
        append_lines(directory / "words.mlf", mlf_lines)
        append_lines(directory / "utt2spk", [f"{utterance.id} {utterance.speaker}"])
    corpus = {"format": "htk", "path": "htk", "text": "htk/words.mlf", "speakers": "htk/utt2spk"}
    systems = {"mono": {"kind": "mono", "gaussians": 200}}
    write_config(workspace, corpus, lexicon="lexicon.txt", systems=systems)
    workspace.run("all", "alignments")

    expected_hypotheses = read_hypotheses(reference_workspace.results, "mono")
    assert read_hypotheses(workspace.results, "mono") == expected_hypotheses
    ctm_lines = (workspace.results / "mono/align/test.ctm").read_text().splitlines()
    test_texts = [utterance.text for utterance in utterances if utterance.set == "test"]
    assert len(ctm_lines) == sum(len(text.split()) for text in test_texts)


def test_subsampled_labels_are_aligned_with_appended_frame_vectors(
    workspace, kaldi, aligned_utterances
):
    """The vectors are the one-hot labels, so any frame offset between them lowers the accuracy."""
    directory = workspace.directory / "data"
    directory.mkdir()
    with archive_writer(directory / "vectors.ark") as write_entry:
        for utterance, _, pdf_ids in aligned_utterances:
            labels = pdf_ids[::3] % 4
            append_lines(directory / "wav.scp", [f"{utterance.id} corpus/{utterance.id}.wav"])
            append_lines(directory / "ali", [f"{utterance.id} {format_vector(labels)}"])
            vectors = 30 * np.eye(4, dtype=np.float32)[labels.repeat(3)]
            write_entry(utterance.id, encode_matrix(vectors))
    system = SMALL_FRAME_SYSTEM | {
        "append": "data/vectors.ark",
        "chunks": {"frames": -1},
        "epochs": 4,
        "export": "kaldi_egs",
        "export_options": {"merged": True, "compress": True},
    }
    corpus = {"format": "kaldi", "path": "data", "labels": "data/ali", "label_subsampling": 3}
    write_config(workspace, corpus, systems={"n": system})
    workspace.run()

    assert min(read_frame_accuracies(workspace).values()) > 99
    egs_text = kaldi("nnet3-copy-egs ark:n/export/egs/dev.ark ark,t:-", workspace.results)
    assert egs_text.startswith("merged-0-")
    assert "ivector" in egs_text
