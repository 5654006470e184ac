"""Speaker chunks that cover the training set 30 times, and a million PLDA trials for each copy.

Both toolkits get the same features, ranges, embeddings and trials. The embeddings are random, with
50 dimensions. Scoring includes reading the trial list and writing the scores.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from egs_stages import export_to_kaldi
from kaldi import Kaldi
from measure import Comparison, Shell
from senone.config.speaker import BackendConfig, SpeakerChunkConfig
from senone.egs.range_planner import plan_ranges
from senone.egs.ranges import ARCHIVE_COLUMN, write_ranges
from senone.egs.speaker_archive import UtteranceCopy
from senone.formats import open_frame_writer
from senone.formats.kaldi import archive_writer, encode_matrix
from senone.scoring.detection import DetectionScores
from senone.speaker.backend import ScoringBackend
from senone.utils.types import BoolArray, Float32Array
from task import Task

_CHUNK_CONFIG = SpeakerChunkConfig(
    min_frames=100, max_frames=200, coverage=30, max_archive_frames=10**7
)
_SPEAKER_COUNT = 500
_UTTERANCES_PER_SPEAKER = 10
_EMBEDDING_DIM = 50
_TRIALS_PER_COPY = 1_000_000
_BACKEND_CONFIG = BackendConfig(kind="plda", lda_dim=_EMBEDDING_DIM, lda_smoothing=0, cohort_size=0)
_KALDI_PROJECTION_PIPE = (
    "cat embeddings.ark | ivector-subtract-global-mean mean ark:- ark:- | "
    "transform-vec lda ark:- ark:- | ivector-normalize-length ark:- ark:-"
)


def compare_speaker_egs(task: Task) -> Iterator[Comparison]:
    directory = task.directory / "chunks"
    kaldi = Shell(directory, task.binary_directory)
    frames, labels = task.open_training_archive()
    export_to_kaldi(kaldi, "train", frames, labels, sorted(frames), compress=True)
    with open_frame_writer(directory / "features", frames.column_count) as write_matrix:
        for utterance_id, matrix in frames.items():
            write_matrix(utterance_id, matrix)
    frame_counts = {
        UtteranceCopy(utterance.id, utterance.id, utterance.speaker): frames.rows(utterance.id)
        for utterance in task.utterances
        if utterance.id in frames
    }
    ranges = plan_ranges(frame_counts, _CHUNK_CONFIG, seed=0).train
    write_ranges([directory / "ranges"], ranges)

    archive_indices = range(ranges.rows[:, ARCHIVE_COLUMN].max() + 1)
    wspecifiers = " ".join(f"ark:{index}.raw" for index in archive_indices)
    commands = [
        f"nnet3-xvector-get-egs --num-pdfs={ranges.class_count} ranges ark:train.ark {wspecifiers}"
    ]
    for index in archive_indices:
        commands.append(f"nnet3-shuffle-egs ark:{index}.raw ark:{index}.egs; rm {index}.raw")
    kaldi_usage = kaldi.measure_median(kaldi.run, *commands)
    kaldi.run("rm *.egs")
    senone_usage = Shell(directory).measure_program("write_speaker_egs.py")
    yield Comparison("Speaker egs", 5, kaldi_usage, senone_usage)


def compare_plda_scoring(task: Task) -> Iterator[Comparison]:
    directory = task.directory / "trials"
    kaldi = Kaldi(directory, task.binary_directory)
    rng = np.random.default_rng(0)
    speaker_by_utterance = {
        f"id{10000 + speaker_index}-{utterance_index:05}": f"id{10000 + speaker_index}"
        for speaker_index in range(_SPEAKER_COUNT)
        for utterance_index in range(_UTTERANCES_PER_SPEAKER)
    }
    utterance_ids = list(speaker_by_utterance)
    embeddings = _write_random_embeddings(directory, utterance_ids, rng)
    trial_count = task.copy_count * _TRIALS_PER_COPY
    is_target = _write_random_trials(directory / "trials", utterance_ids, trial_count, rng)

    kaldi.write_speaker_maps(speaker_by_utterance)
    kaldi.run(
        "ivector-mean ark:embeddings.ark mean",
        "ivector-subtract-global-mean ark:embeddings.ark ark:centred",
        f"ivector-compute-lda --dim={_EMBEDDING_DIM} ark:centred ark:utt2spk lda",
        f"{_KALDI_PROJECTION_PIPE} | ivector-compute-plda ark:spk2utt ark:- plda",
    )
    kaldi_usage = kaldi.measure_median(
        kaldi.run,
        f"{_KALDI_PROJECTION_PIPE} >projected",
        "cut -d' ' -f1,2 trials | "
        "ivector-plda-scoring plda ark:projected ark:projected - kaldi_scores",
    )

    speakers = list(speaker_by_utterance.values())
    backend = ScoringBackend.fit(embeddings, speakers, _BACKEND_CONFIG, _EMBEDDING_DIM)
    backend.save(directory / "backend")
    senone_usage = Shell(directory).measure_program("score_trials.py")

    kaldi_eer = _compute_eer(directory / "kaldi_scores", is_target)
    senone_eer = _compute_eer(directory / "senone_scores", is_target)
    accuracy = f"EER {kaldi_eer:.2%} / {senone_eer:.2%}"
    yield Comparison("PLDA scoring", 5, kaldi_usage, senone_usage, accuracy)


def _write_random_embeddings(
    directory: Path, utterance_ids: Sequence[str], rng: np.random.Generator
) -> Float32Array:
    """Return the [utterances, dim] embeddings, after writing them in both toolkits' formats."""
    speaker_means = rng.normal(size=(_SPEAKER_COUNT, 1, _EMBEDDING_DIM))
    residuals = rng.normal(size=(_SPEAKER_COUNT, _UTTERANCES_PER_SPEAKER, _EMBEDDING_DIM))
    embeddings = (speaker_means + residuals).reshape(-1, _EMBEDDING_DIM).astype(np.float32)
    with (
        archive_writer(directory / "embeddings.ark") as write_object,
        open_frame_writer(directory / "embeddings", _EMBEDDING_DIM) as write_matrix,
    ):
        for utterance_id, embedding in zip(utterance_ids, embeddings, strict=True):
            write_object(utterance_id, encode_matrix(embedding))
            write_matrix(utterance_id, embedding[None])
    return embeddings


def _write_random_trials(
    path: Path, utterance_ids: Sequence[str], trial_count: int, rng: np.random.Generator
) -> BoolArray:
    """Write a trial list in Kaldi's format, and return which trials are targets."""
    pairs = rng.integers(len(utterance_ids), size=(2, trial_count))
    enrollment_speakers, test_speakers = pairs // _UTTERANCES_PER_SPEAKER
    is_target: BoolArray = enrollment_speakers == test_speakers
    trials = zip(*pairs.tolist(), is_target.tolist(), strict=True)
    with open(path, "w") as file:
        for enrollment_index, test_index, is_target_trial in trials:
            label = "target" if is_target_trial else "nontarget"
            file.write(f"{utterance_ids[enrollment_index]} {utterance_ids[test_index]} {label}\n")
    return is_target


def _compute_eer(scores_path: Path, is_target: BoolArray) -> float:
    return DetectionScores(np.loadtxt(scores_path, usecols=2), is_target).compute_eer()
