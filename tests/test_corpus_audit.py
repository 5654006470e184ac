"""The audit of a corpus with unusable recordings and transcripts."""

import shutil

import numpy as np
import soundfile

from outputs import read_hypotheses
from recognition import FEATURE_EXTRACTOR
from senone.config.corpus import CorpusConfig
from senone.corpus import Utterance, measurement
from senone.features.corpus_features import extract_checked_features
from senone.formats import FrameStore, read_json, read_rejection_reasons, read_tsv
from signals import make_chirp

SAMPLE_RATE = 8000


def test_feature_extraction_checks_segments_whose_header_was_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(measurement, "_MAX_HEADER_READS", 1)
    soundfile.write(tmp_path / "a.wav", make_chirp(SAMPLE_RATE), SAMPLE_RATE)
    truncated_path = tmp_path / "truncated.flac"
    soundfile.write(truncated_path, make_chirp(SAMPLE_RATE), SAMPLE_RATE)
    truncated_path.write_bytes(truncated_path.read_bytes()[:4000])
    segments = [
        ("a.wav", 1),
        ("a.wav", 2),
        ("a.wav", 3.2),
        ("a.wav", 9),
        ("missing.wav", 1),
        ("truncated.flac", 3),
    ]
    utterances = [
        Utterance(str(index), "", "train", audio, end=end)
        for index, (audio, end) in enumerate(segments)
    ]
    too_long_utterance = Utterance("too_long", "", "train", "a.wav", end=86400)
    config = CorpusConfig(format="folder", path=str(tmp_path))
    result = measurement.measure_utterances([*utterances, too_long_utterance], config)
    assert result.accepted == utterances
    assert "over 6 hours" in result.rejected["too_long"].message

    results = [
        extract_checked_features(utterance, tmp_path, FEATURE_EXTRACTOR)
        for utterance in utterances[2:]
    ]
    assert [check.kind for _, check in results] == ["", "past the end", "unreadable", "unreadable"]
    clamped_features, _ = results[0]
    assert len(clamped_features) == 298


def add_corpus_problems(workspace, train_rows, test_rows):
    """Give the workspace's corpus at least one problem of each kind."""
    corpus_directory = workspace.directory / "corpus"
    paths = [corpus_directory / row["audio"] for row in train_rows]
    paths[0].write_text("not audio")
    soundfile.write(paths[1], [], SAMPLE_RATE)
    soundfile.write(paths[2], np.full(SAMPLE_RATE, 0.1), SAMPLE_RATE)
    samples, _ = soundfile.read(paths[3])
    soundfile.write(paths[3], (20 * samples).clip(-1, 1), SAMPLE_RATE)
    shutil.copy(corpus_directory / test_rows[0]["audio"], paths[4])
    soundfile.write(corpus_directory / test_rows[1]["audio"], np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    valid_audio = train_rows[6]["audio"]
    lines = [
        f"{train_rows[5]['id']}\tx\ttrain\t{valid_audio}\tONE",
        f"../late_end\tx\ttrain\t{valid_audio}\tONE\t99",
        f"long_text\tx\ttrain\t{valid_audio}\t{'SEVEN ' * 99}",
        f"test_audio\tx\ttrain\t{test_rows[2]['audio']}\tTWO",
        f"test_speaker\t{test_rows[0]['speaker']}\ttrain\t{valid_audio}\tONE eleven",
    ]
    workspace.replace_text("corpus/all.tsv", "text\n", "text\tend\n" + "\n".join(lines) + "\n")


def test_audit_reports_all_problems_and_enforces_max_rejected(workspace):
    results = workspace.results
    rows = list(read_tsv(workspace.directory / "corpus/all.tsv"))
    train_rows = [row for row in rows if row["set"] == "train"]
    test_rows = [row for row in rows if row["set"] == "test"]
    add_corpus_problems(workspace, train_rows, test_rows)
    clipped_id = train_rows[3]["id"]
    copied_audio_id = train_rows[4]["id"]
    silent_test_id = test_rows[1]["id"]

    workspace.update_config(
        {"corpus": {"max_rejected": 0.01}, "systems": {"tri": None, "dnn": None}}
    )
    output = workspace.run("audit", succeeds=False)
    assert "8 of the" in output
    assert "Traceback" not in output
    problems = list(read_tsv(results / "corpus/problems.tsv"))
    for problem in problems:
        assert f"{problem['where']}: {problem['id']}: {problem['message']}" in output
    train_problems = {
        (problem["kind"], problem["action"]): problem
        for problem in problems
        if problem["set"] == "train"
    }
    assert set(train_problems) == {
        ("clipped", "kept"),
        ("unreadable", "rejected"),
        ("empty", "rejected"),
        ("silent", "rejected"),
        ("shared audio", "rejected"),
        ("duplicate", "rejected"),
        ("past the end", "rejected"),
        ("text too long", "rejected"),
    }
    assert train_problems["past the end", "rejected"]["where"] == "corpus/all.tsv:3"
    test_problem_kinds = [problem["kind"] for problem in problems if problem["set"] == "test"]
    assert test_problem_kinds == ["shared speaker", "silent"]
    assert "unusable" in workspace.run(succeeds=False)
    assert not (results / "mono/model").exists()

    workspace.update_config({"corpus": {"max_rejected": 0.1}})
    workspace.run()
    rejected_ids = set(read_rejection_reasons(results / "corpus/rejected.tsv"))
    assert len(rejected_ids) == 9
    assert {copied_audio_id, silent_test_id, "test_audio"} < rejected_ids
    assert read_hypotheses(results, "mono")[silent_test_id] == []
    train_summary = read_json(results / "corpus/audit.json")["sets"]["train"]
    assert train_summary["unusable"] == 8
    assert train_summary["commonest_unknown"] == ["eleven"]
    assert list(train_summary["rates"]) == ["8000"]

    workspace.run("results/small/mono/align/1.frames", "results/small/mono/align/2.frames")
    aligned_ids = set(FrameStore(*results.glob("mono/align/*.frames")))
    assert clipped_id in aligned_ids
    assert aligned_ids.isdisjoint(rejected_ids)


def test_language_model_excludes_the_transcript_of_copied_test_audio(workspace):
    corpus_directory = workspace.directory / "corpus"
    test_row = next(row for row in read_tsv(corpus_directory / "all.tsv") if row["set"] == "test")
    shutil.copy(corpus_directory / test_row["audio"], corpus_directory / "copy.wav")
    workspace.replace_text("corpus/all.tsv", "text\n", "text\ncopy\tx\ttrain\tcopy.wav\tSECRET\n")
    workspace.update_config({"lexicon": None})
    workspace.run("results/small/lang/lm.arpa")
    words = (workspace.results / "lang/lm.arpa").read_text().split()
    assert "SEVEN" in words
    assert "SECRET" not in words
