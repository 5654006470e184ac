"""Feature extraction and forced alignment. senone's times include starting Snakemake."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from measure import Comparison
from senone.experiment.result_paths import fill_path
from senone.formats import FrameStore
from senone.formats.kaldi import KaldiFeatures, read_archive, read_labels
from senone.gmm import Gmm
from task import Task


class _FeatureCase(NamedTuple):
    stage: str
    goal: float
    senone_system: str
    kaldi_kind: str
    kaldi_options: str


_FEATURE_CASES = [
    _FeatureCase("MFCC", 5, "mfcc", "mfcc", ""),
    _FeatureCase("Filterbank", 5, "fbank", "fbank", "--num-mel-bins=40"),
    _FeatureCase("MFCC, no dither", 2, "mono", "mfcc", "--dither=0"),
    _FeatureCase(
        "Filterbank, no dither", 2, "plain_fbank", "fbank", "--num-mel-bins=40 --dither=0"
    ),
]


def compare_features(task: Task) -> Iterator[Comparison]:
    """Both toolkits also accumulate each speaker's CMVN statistics."""
    kaldi = task.create_kaldi("features")
    experiment = task.stage_experiment
    for case in _FEATURE_CASES:
        feature_directory = experiment.read_plan().feature_directories[case.senone_system]
        shard_path = fill_path(experiment.paths.feature_shard, features=feature_directory, shard=1)
        senone_usage = experiment.measure_job(shard_path)
        kaldi_usage = kaldi.measure_median(
            kaldi.extract_features, case.kaldi_kind, case.kaldi_options
        )
        kaldi_features = KaldiFeatures(kaldi.directory / "feats.scp")
        differences = [
            abs(frames - kaldi_features[utterance_id]).mean()
            for utterance_id, frames in FrameStore(shard_path).items()
        ]
        accuracy = f"Mean difference {np.mean(differences):.1g}"
        yield Comparison(case.stage, case.goal, kaldi_usage, senone_usage, accuracy)


def compare_alignment(task: Task) -> Iterator[Comparison]:
    """Both toolkits align the training set with senone's triphone model."""
    experiment = task.stage_experiment
    alignment_path = fill_path(experiment.paths.alignments, system="tri", part=1)
    senone_usage = experiment.measure_job(alignment_path)

    kaldi = task.create_kaldi("alignment", "train")
    kaldi.extract_features("mfcc", "--dither=0")
    kaldi.convert_model(Gmm.load(fill_path(experiment.paths.acoustic_model, system="tri")), "tri")
    kaldi_usage = kaldi.measure_median(kaldi.align, "tri")

    kaldi.run("ali-to-pdf tri.mdl ark:tri.ali ark:pdfs")
    kaldi_pdfs = dict(read_archive(kaldi.directory / "pdfs", read_labels))
    pdf_matches = [
        alignment[:, 1] == kaldi_pdfs[utterance_id]
        for utterance_id, alignment in FrameStore(alignment_path).items()
        if utterance_id in kaldi_pdfs
    ]
    accuracy = f"{np.concatenate(pdf_matches).mean():.1%} of pdfs agree"
    yield Comparison("Graphs and alignment", 5, kaldi_usage, senone_usage, accuracy)
