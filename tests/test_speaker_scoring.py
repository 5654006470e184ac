"""Speaker verification: the back end and the metrics against Kaldi's, and trial lists."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from senone.config.speaker import BackendConfig
from senone.corpus.utterance import Utterance
from senone.formats.frame_source import InMemorySource
from senone.formats.kaldi import archive_writer, encode_matrix
from senone.scoring.detection import DetectionScores
from senone.scoring.trial_lists import make_held_out_trials, read_trials
from senone.scoring.trials import Trials, make_all_pair_trials
from senone.speaker.backend import ScoringBackend
from senone.utils.errors import InputError

EMBEDDING_DIM = 10
KALDI_BACKEND_CONFIG = BackendConfig(kind="plda", lda_dim=6, lda_smoothing=0, cohort_size=0)
UTTERANCES = [
    Utterance("id1-x-1", "id1", "test", "wav/id1/x/1.flac"),
    Utterance("id1_2", "id1", "test", "wav/id1/my talk/1.wav"),
    Utterance("id2_1", "id2", "test", "wav/id2/y/1.wav"),
]


def sample_embeddings(rng, prefix, speaker_count):
    """Return embeddings from a PLDA model, under the ids `<prefix><speaker>-<utterance>`."""
    between_deviations = np.linspace(0.2, 2, EMBEDDING_DIM)
    mixing_matrix = np.random.default_rng(9).normal(size=(EMBEDDING_DIM, EMBEDDING_DIM))
    speaker_means = rng.normal(size=(speaker_count, EMBEDDING_DIM)) * between_deviations
    embeddings = {}
    for speaker_index, mean in enumerate(speaker_means):
        for utterance_index in range(rng.integers(3, 9)):
            embedding = 3 + (mean + rng.normal(size=EMBEDDING_DIM)) @ mixing_matrix
            utterance_id = f"{prefix}{speaker_index:02}-{utterance_index}"
            embeddings[utterance_id] = embedding.astype(np.float32)
    return embeddings


def get_speaker(name):
    return name.partition("-")[0]


def estimate_backend(embeddings, config):
    vectors = np.array(list(embeddings.values()))
    speakers = list(map(get_speaker, embeddings))
    return ScoringBackend.fit(vectors, speakers, config, EMBEDDING_DIM)


def format_label(is_target):
    return "target" if is_target else "nontarget"


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def test_plda_scores_and_eer_match_kaldi(kaldi, tmp_path):
    rng = np.random.default_rng(0)
    train_embeddings = sample_embeddings(rng, "a", 40)
    test_embeddings = sample_embeddings(rng, "b", 12)
    embeddings = train_embeddings | test_embeddings
    with archive_writer(tmp_path / "vectors.ark") as write_entry:
        for key, embedding in embeddings.items():
            write_entry(key, encode_matrix(embedding))

    # Each speaker is enrolled as a whole, and with a single utterance.
    enrollments = [f"b{index:02}{suffix}" for index in range(12) for suffix in ("", "-2")]
    test_ids = [key for key in test_embeddings if key.endswith(("-0", "-1"))]
    write_lines(
        tmp_path / "trials",
        (
            f"{enrollment} {key} {format_label(get_speaker(enrollment) == get_speaker(key))}"
            for enrollment, key in itertools.product(enrollments, test_ids)
        ),
    )
    utterances = [Utterance(key, get_speaker(key), "test", "") for key in test_embeddings]
    trials = read_trials(tmp_path / "trials", utterances)
    assert max(map(len, trials.members)) > 3

    write_lines(tmp_path / "utt2spk", (f"{key} {get_speaker(key)}" for key in train_embeddings))
    speaker_groups = itertools.groupby(train_embeddings, get_speaker)
    write_lines(tmp_path / "spk2utt", (f"{name} {' '.join(ids)}" for name, ids in speaker_groups))
    sides = zip(trials.names, trials.members, strict=True)
    write_lines(tmp_path / "sides", (f"{name} {' '.join(ids)}" for name, ids in sides))
    projection = (
        "ivector-subtract-global-mean mean ark:- ark:- | transform-vec lda ark:- ark:- | "
        "ivector-normalize-length ark:- ark:-"
    )
    expected_eer = kaldi(
        "copy-vector ark:vectors.ark ark,scp:v.ark,v.scp; grep ^a v.scp >a.scp\n"
        "ivector-mean scp:a.scp mean; ivector-subtract-global-mean scp:a.scp ark:centered\n"
        "ivector-compute-lda --dim=6 ark:centered ark:utt2spk lda\n"
        f"copy-vector scp:a.scp ark:- | {projection} |"
        " ivector-compute-plda ark:spk2utt ark:- plda\n"
        f"ivector-mean ark:sides scp:v.scp ark:- ark,t:counts | {projection} >sides.ark\n"
        "cut -d' ' -f1,2 trials | ivector-plda-scoring --num-utts=ark:counts plda ark:sides.ark "
        "ark:sides.ark - expected; paste expected trials | awk '{print $3, $6}' | compute-eer -",
        tmp_path,
    )

    estimate_backend(train_embeddings, KALDI_BACKEND_CONFIG).save(tmp_path / "backend")
    store = InMemorySource({key: embedding[None] for key, embedding in embeddings.items()})
    scores = ScoringBackend.load(tmp_path / "backend").score_trials(trials, store)
    trials.write_scores(tmp_path / "actual", scores)
    actual = np.loadtxt(tmp_path / "actual", str)
    expected = np.loadtxt(tmp_path / "expected", str)
    np.testing.assert_array_equal(actual[:, :2], expected[:, :2])
    assert actual[:, 2].astype(float) == pytest.approx(expected[:, 2].astype(float), abs=1e-4)
    actual_eer = DetectionScores(scores, trials.target).compute_metrics()["eer"]
    assert actual_eer == pytest.approx(float(expected_eer), abs=1e-3)


@pytest.mark.parametrize("kind", ["cosine", "plda"])
def test_as_norm_standardizes_by_the_top_cohort_scores_of_each_side(kind):
    rng = np.random.default_rng(1)
    train_embeddings = sample_embeddings(rng, "a", 20)
    trial_vectors = rng.normal(size=(2, EMBEDDING_DIM))
    config = replace(KALDI_BACKEND_CONFIG, kind=kind)
    raw_backend = estimate_backend(train_embeddings, config)
    normalizing_backend = estimate_backend(train_embeddings, replace(config, cohort_size=5))

    vectors = np.vstack([trial_vectors, raw_backend.cohort])
    all_pairs = np.array(list(itertools.product(range(22), repeat=2)))
    raw_scores = raw_backend.score_pairs(vectors, np.ones(22), all_pairs).reshape(22, 22)
    top_scores = np.sort([raw_scores[0, 2:], raw_scores[2:, 1]])[:, -5:]
    expected = np.mean((raw_scores[0, 1] - top_scores.mean(1)) / top_scores.std(1))
    (actual,) = normalizing_backend.score_pairs(trial_vectors, np.ones(2), np.array([[0, 1]]))
    assert actual == pytest.approx(expected, rel=1e-3)

    if kind == "cosine":
        centered = trial_vectors - np.mean(list(train_embeddings.values()), 0)
        enrollment, test = centered / np.linalg.norm(centered, axis=1, keepdims=True)
        assert raw_scores[0, 1] == pytest.approx(enrollment @ test, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_detection_metrics_handle_tied_and_missing_scores(kaldi, tmp_path, seed):
    rng = np.random.default_rng(seed)
    is_target = rng.random(3000) < 0.1
    scores = (rng.normal(size=3000) + seed * is_target).round(1)
    metrics = DetectionScores(scores, is_target).compute_metrics()
    labels = map(format_label, is_target)
    write_lines(tmp_path / "scores", map("{} {}".format, scores, labels))
    assert metrics["eer"] == pytest.approx(float(kaldi("compute-eer scores", tmp_path)), abs=6e-3)
    costs = [
        (scores[is_target] < threshold).mean() + 99 * (scores[~is_target] >= threshold).mean()
        for threshold in [*scores, np.inf]
    ]
    assert metrics["min_dcf"] == pytest.approx(min(costs), abs=1e-4)

    scores[::5] = np.nan
    assert DetectionScores(scores, is_target).compute_metrics()["eer"] > max(metrics["eer"], 19)


@pytest.mark.parametrize(
    "text",
    [
        "id1-x-1 id1_2 target\nid1-x-1 id2_1 nontarget\n",
        "\ufeffTrials\r\nenrol,test,target\r\n\r\nid1-x-1,id1_2,TARGET\r\n,,\r\nid1-x-1, id2_1,0",
        '1\tid1/x/1.wav\t"id1/my talk/1.wav"\n0\tid1\\x\\1.wav\ty/1.wav\n',
        "id1-x-1;id1_2;tgt\rid1-x-1;id2_1;imp\r",
    ],
)
def test_read_trials_accepts_common_formats(tmp_path, text):
    (tmp_path / "trials").write_bytes(text.encode())
    trials = read_trials(tmp_path / "trials", UTTERANCES)
    named_pairs = np.array(trials.names)[trials.pairs].tolist()
    assert named_pairs == [["id1-x-1", "id1_2"], ["id1-x-1", "id2_1"]]
    assert trials.target.tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id1_2 id2_1 nontarget\nid1_2 id9 target", "trials:2: 'id9' is no utterance"),
        ("id8 id9 nontarget\nid1_2 id2_1 nontarget", "trials:1: 'id8' is no utterance"),
        ("id1_2 id2_1 nontarget\n\nid1_2 id2_1", "trials:3: found"),
        ("id1_2 id2_1 same", "trials:1: found"),
        ("0 id1_2 id2_1\n1 1.wav id1_2", r"trials:2: '1.wav' is no utterance, speaker or single"),
        ("id1_2 id2_1 nontarget", "both kinds"),
        ("id1_2 id2 nontarget\nid1_2 id1 target", "is a speaker"),
        ("", "no line is a trial"),
    ],
)
def test_read_trials_rejects_invalid_lists(tmp_path, text, message):
    (tmp_path / "trials").write_text(text)
    with pytest.raises(InputError, match=message):
        read_trials(tmp_path / "trials", UTTERANCES)


def test_long_trial_list_reports_training_speakers_and_the_invalid_line(tmp_path):
    path = tmp_path / "trials"
    text = "title\n" + "id1-x-1 id1_2 target\nid1_2 id2_1 nontarget\n" * 9000
    path.write_text(text)
    assert len(make_held_out_trials(UTTERANCES, "test", path, {"id3"}).pairs) == 18_000
    with pytest.raises(InputError, match="whose speaker 'id2' the system learns from"):
        make_held_out_trials(UTTERANCES, "test", path, {"id2"})
    path.write_text(text + "id1_2 id2_1 nontargt\n")
    with pytest.raises(InputError, match="trials:18002: found"):
        read_trials(path, UTTERANCES)


@pytest.mark.parametrize(("utterance_count", "trial_count"), [(130, 8385), (9000, 9 * 499_500)])
def test_all_pair_trials_are_bounded_and_cover_every_utterance(utterance_count, trial_count):
    utterances = [
        Utterance(str(index), str(index % 10), "test", "") for index in range(utterance_count)
    ]
    trials = make_all_pair_trials(utterances)
    index_pairs = np.array(trials.names, int)[trials.pairs]
    assert len(index_pairs) == trial_count
    assert len(np.unique(index_pairs)) == utterance_count
    assert trials.has_both_classes
    np.testing.assert_array_equal(trials.target, index_pairs[:, 0] % 10 == index_pairs[:, 1] % 10)


def test_write_scores_matches_python_formatting(tmp_path):
    scores = np.array([0, -0.25, 1234.5, -9.999996, np.nan, 3e-5], np.float32)
    Trials(["ä", "bb"], [], np.array([[0, 1]] * 6), None).write_scores(tmp_path / "scores", scores)
    assert (tmp_path / "scores").read_text() == "".join(f"ä bb {score:.5f}\n" for score in scores)
