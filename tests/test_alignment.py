"""Word and phone times. The reference times come from concatenating aligned utterances."""

import json
import random
import sys

import numpy as np
import pytest
import soundfile
import soxr
from praatio.textgrid import openTextgrid

from outputs import read_ctm
from recognition import read_test_utterances
from senone.alignment.boundary_refinement import refine_boundaries
from senone.alignment.intervals import Interval, Tiers, build_tiers
from senone.alignment.writers import group_by_recording, write_textgrid
from senone.audio.reader import read_audio
from senone.config.corpus import CorpusConfig
from senone.corpus import Utterance, read_corpus, read_utterances
from senone.formats import read_tsv, write_tsv
from senone.graphs.phone_graph import NO_WORD
from senone.hmm.phones import NOISE_ID, SILENCE_ID, Phones
from senone.text.lexicon import Lexicon
from workspace import Workspace

SAMPLE_RATE = 8000


@pytest.fixture(scope="module")
def speaker_utterances(sat_reference_workspace):
    """One test speaker's utterances, as pairs of samples and word intervals."""
    utterances = read_test_utterances(sat_reference_workspace)
    ctm_entries = read_ctm(sat_reference_workspace.results, "sat/align/test.ctm")
    pairs = []
    for utterance in utterances:
        if utterance.speaker == utterances[0].speaker:
            path = sat_reference_workspace.directory / "corpus" / utterance.audio
            words = [Interval(*entry[1:]) for entry in ctm_entries if entry[0] == utterance.id]
            pairs.append((read_audio(path, SAMPLE_RATE), words))
    return pairs


def concatenate_utterances(utterances):
    """Return the joined samples, the times of the utterance boundaries, and all word intervals."""
    boundaries = np.cumsum([0, *(len(samples) / SAMPLE_RATE for samples, _ in utterances)])
    all_words = []
    for offset, (_, words) in zip(boundaries[:-1], utterances, strict=True):
        all_words += [Interval(offset + start, offset + end, label) for start, end, label in words]
    all_samples = np.concatenate([samples for samples, _ in utterances]) / 32768
    return all_samples, boundaries, all_words


def run_pretrained_alignment(workspace, model_path, manifest_rows, **run_options):
    """Align a new manifest with a `pretrained` system. Return the directory of the results."""
    columns = ["audio", "speaker", "start", "end", "text"]
    write_tsv(workspace.directory / "new.tsv", columns, manifest_rows)
    config = {
        "name": "small",
        "corpus": {"format": "manifest", "path": "new.tsv"},
        "systems": {"old": {"kind": "pretrained", "model": str(model_path)}},
    }
    (workspace.directory / "config.yaml").write_text(json.dumps(config))
    workspace.run("alignments", **run_options)
    return workspace.results / "old/align"


def compute_boundary_errors(actual, expected):
    """Return [words, 2] absolute errors. Each entry ends with a start, an end and a label."""
    actual_times = np.array([entry[-3:-1] for entry in actual])
    expected_times = np.array([entry[-3:-1] for entry in expected])
    return abs(actual_times - expected_times)


@pytest.mark.parametrize("system", ["mono", "sat", "dnn"])
def test_alignments_have_words_phones_and_a_textgrid(sat_reference_workspace, system):
    results = sat_reference_workspace.results
    utterances = read_utterances(results / "corpus/utterances.tsv")
    directory = results / system / "align"
    words = read_ctm(directory)
    phones = read_ctm(directory, "*.phones.ctm")
    expected_words = [
        (utterance.id, word) for utterance in utterances for word in utterance.text.split()
    ]
    assert [(recording, label) for recording, _, _, label in words] == expected_words
    # Each word starts where a phone does.
    assert {word[:2] for word in words} <= {phone[:2] for phone in phones}
    assert len(phones) > 2 * len(words)
    assert np.median(compute_boundary_errors(words, read_ctm(results / "tri/align"))) < 0.021

    first_id = utterances[0].id
    textgrid = openTextgrid(str(directory / f"textgrids/{first_id}.TextGrid"), False)
    assert textgrid.tierNames == ("utterances", "words", "phones", "flags")
    textgrid_words = [tuple(entry) for entry in textgrid.getTier("words").entries]
    ctm_words = [word for word in words if word[0] == first_id]
    assert compute_boundary_errors(ctm_words, textgrid_words).max() < 1e-6


@pytest.mark.parametrize("system", ["sat", "dnn"])
def test_alignment_handles_resampled_segments_with_punctuated_oov_and_missing_words(
    sat_reference_workspace, speaker_utterances, workspace, system
):
    samples, boundaries, expected_words = concatenate_utterances(speaker_utterances)
    filename = 'a "long" one.wav'
    soundfile.write(
        workspace.directory / filename, soxr.resample(samples, SAMPLE_RATE, 44100), 44100
    )
    transcripts = [[word.label.title() + "," for word in words] for _, words in speaker_utterances]
    long_indices = [index for index, words in enumerate(transcripts) if len(words) > 2]
    oov_index, deletion_index = long_indices[:2]
    transcripts[oov_index][1] = '"Zwölf"'
    del transcripts[deletion_index][1]
    deleted_word = expected_words.pop(sum(map(len, transcripts[:deletion_index])) + 1)
    texts = [" ".join(words) for words in transcripts]
    manifest_rows = [
        (filename, "me", boundaries[index], boundaries[index + 1], text)
        for index, text in enumerate(texts)
    ]
    model_path = sat_reference_workspace.results / system
    directory = run_pretrained_alignment(workspace, model_path, manifest_rows)

    words = read_ctm(directory)
    labels = [label for _, _, _, label in words]
    assert labels == " ".join(texts).split()
    assert {recording for recording, _, _, _ in words} == {'a_"long"_one'}
    errors = compute_boundary_errors(words, expected_words)
    assert np.median(errors) < 0.011
    is_in_vocabulary = ["Zwölf" not in label for label in labels]
    assert errors[is_in_vocabulary].max() < 0.15
    assert list(read_tsv(directory / "unknown_words.tsv")) == [{"word": "Zwölf", "count": "1"}]

    (textgrid_path,) = directory.glob("textgrids/*.TextGrid")
    textgrid = openTextgrid(str(textgrid_path), False)
    assert [entry.label for entry in textgrid.getTier("utterances").entries] == texts
    flags = textgrid.getTier("flags").entries
    assert [flag.label for flag in flags].count("unknown word") == 1
    untranscribed_flags = [flag for flag in flags if "untranscribed" in flag.label]
    longest_flag = max(untranscribed_flags, key=lambda flag: flag.end - flag.start)
    assert compute_boundary_errors([tuple(longest_flag)], [deleted_word]).max() < 0.15
    ranking = list(read_tsv(directory / "utterances.tsv"))
    worse_half = ranking[: len(ranking) // 2]
    flagged_texts = [row["text"] for row in worse_half if "untranscribed" in row["flags"]]
    assert texts[deletion_index] in flagged_texts


@pytest.mark.parametrize("system", ["sat", "dnn"])
@pytest.mark.long
def test_alignment_of_one_hour_takes_under_2_gb(
    sat_reference_workspace, speaker_utterances, workspace, system
):
    duration = sum(len(samples) for samples, _ in speaker_utterances) / SAMPLE_RATE
    repeat_count = int(3600 / duration + 1)
    samples, _, expected_words = concatenate_utterances(speaker_utterances * repeat_count)
    soundfile.write(workspace.directory / "hour.wav", samples, SAMPLE_RATE)
    memory_monitor = (
        "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]); "
        "print('peak', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    manifest_row = ("hour.wav", "me", "", "", " ".join(word.label for word in expected_words))
    directory = run_pretrained_alignment(
        workspace,
        sat_reference_workspace.results / system,
        [manifest_row],
        prefix=[sys.executable, "-c", memory_monitor],
    )
    words = read_ctm(directory)
    assert len(words) == len(expected_words)
    errors = compute_boundary_errors(words, expected_words)
    # The reference times are `sat`'s. Another model disagrees on a few boundaries, which repeat.
    quantile = 0.95 if system == "sat" else 0.85
    assert np.quantile(errors, quantile) < 0.05
    assert errors.max() < 0.5
    peak_kib = int(workspace.output.read_text().split("peak")[-1])
    assert peak_kib * 1024 < 2e9


@pytest.mark.long
def test_alignment_handles_a_long_training_recording_and_an_oov_dev_word(
    speaker_utterances, workspace
):
    samples, _, expected_words = concatenate_utterances(speaker_utterances * 20)
    assert expected_words[-1].end > 120
    soundfile.write(workspace.directory / "corpus/long.wav", samples, SAMPLE_RATE)
    manifest_path = workspace.directory / "corpus/all.tsv"
    dev_audio = next(row["audio"] for row in read_tsv(manifest_path) if row["set"] == "dev")
    workspace.replace_text("corpus/all.tsv", f"{dev_audio}\t", f"{dev_audio}\tWHAT")
    text = " ".join(word.label for word in expected_words)
    with open(manifest_path, "a") as manifest_file:
        manifest_file.write(f"long\tx\ttrain\tlong.wav\t{text}\n")
    workspace.run("results/small/tri/align/train.ctm", "results/small/dnn/align/failed.tsv")
    train_words = read_ctm(workspace.results, "tri/align/train.ctm")
    words = [word for word in train_words if word[0] == "long"]
    assert np.median(compute_boundary_errors(words, expected_words)) < 0.03
    assert not list(read_tsv(workspace.results / "dnn/align/failed.tsv"))


def test_ranking_puts_swapped_transcripts_first(an4, tmp_path):
    utterances = read_corpus(CorpusConfig(format="sphinx", path=str(an4))).utterances
    texts = {utterance.id: utterance.text for utterance in utterances}
    swapped_ids = set()
    rng = random.Random(0)
    while len(swapped_ids) < 0.05 * len(utterances):
        first_id, second_id = rng.sample(sorted(texts.keys() - swapped_ids), 2)
        if texts[first_id] != texts[second_id]:
            texts[first_id], texts[second_id] = texts[second_id], texts[first_id]
            swapped_ids |= {first_id, second_id}
    manifest_rows = [
        (utterance.id, utterance.speaker, utterance.set, an4 / utterance.audio, texts[utterance.id])
        for utterance in utterances
    ]
    with Workspace.create(tmp_path / "swapped") as workspace:
        columns = ["id", "speaker", "set", "audio", "text"]
        write_tsv(workspace.directory / "corpus/all.tsv", columns, manifest_rows)
        systems = {"mono": {"gaussians": "auto"}, "tri": None, "dnn": None}
        workspace.update_config({"lexicon": str(an4 / "etc/an4.dic"), "systems": systems})
        workspace.run("alignments")
    ranked_ids = [row["id"] for row in read_tsv(workspace.results / "mono/align/utterances.tsv")]
    worst_ids = ranked_ids[: int(0.07 * len(utterances))]
    assert len(swapped_ids.intersection(worst_ids)) >= 0.9 * len(swapped_ids)


@pytest.mark.parametrize(
    ("noise_frames", "frame_shift", "flag_count"),
    [(4, 0.01, 0), (6, 0.01, 0), (7, 0.01, 1), (40, 0.01, 1), (4, 0.02, 1)],
)
def test_noise_is_flagged_only_if_as_long_as_a_word(noise_frames, frame_shift, flag_count):
    boundaries = np.cumsum([0, 10, noise_frames, 10])
    phone_ids = [SILENCE_ID, NOISE_ID, SILENCE_ID]
    phone_table = np.column_stack(
        [boundaries[:-1], boundaries[1:], phone_ids, [NO_WORD] * 3, [1] * 3]
    )
    utterance = Utterance("a", "x", "test", "a.wav", end=boundaries[-1] * frame_shift)
    tiers = build_tiers(utterance, phone_table, Lexicon({}), Phones([]), frame_shift)
    assert [flag.label for flag in tiers.flags] == ["untranscribed speech"] * flag_count


@pytest.mark.parametrize(
    ("frame_shift", "expected_boundary"), [(0.005, 26), (0.01, 24), (0.02, 22)]
)
def test_refinement_extends_silence_by_at_most_40_ms(frame_shift, expected_boundary):
    frames = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    frames[26:] += 20  # The speech starts six frames after its aligned boundary.
    phone_table = np.array([[0, 20, SILENCE_ID], [20, 60, NOISE_ID + 1]], np.float32)
    refine_boundaries({"a": phone_table}, {"a": frames}, frame_shift, max_speech_shift=0)
    assert phone_table[:, :2].tolist() == [[0, expected_boundary], [expected_boundary, 60]]


def test_recordings_get_unique_names_and_overlaps_get_separate_tiers(tmp_path):
    utterances = [
        Utterance("whole", "x", "train", "a/1.wav", end=1),
        Utterance("p", "x", "train", "b/1.wav", start=0, end=2),
        Utterance("q", "x", "train", "b/1.wav", start=1, end=3),
        Utterance("r", "y", "test", "b/1.wav", start=1, end=2),
        Utterance("s", "y", "test", "c.wav", end=2, recording="whole"),
    ]
    recordings = group_by_recording(utterances, has_stored_features=False)
    segment_counts = {name: len(segments) for name, segments in recordings.items()}
    assert segment_counts == {"b-1": 3, "whole": 1, "whole_": 1}
    aligned_utterances = [
        (segment, Tiers([Interval(segment.start, segment.end, segment.id)], [], [], []))
        for segment in recordings["b-1"]
    ]
    write_textgrid(tmp_path / "a", aligned_utterances, recording_seconds=9)
    textgrid = openTextgrid(str(tmp_path / "a"), False)
    assert textgrid.tierNames[::4] == ("x - utterances", "x - utterances 2", "y - utterances")
    assert textgrid.maxTimestamp == 9
