"""The `senone` command, with model directories that are copied out of their experiments."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import senone
from outputs import read_hypotheses
from recognition import copy_test_set
from senone.formats import FrameStore
from workspace import wait_until


def run_senone(*arguments, expected_status=0, cwd=None):
    program = "import sys; from senone.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert process.returncode == expected_status, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process


def test_help_does_not_import_numpy():
    program = (
        "import sys; from senone.cli.main import build_parser; "
        "build_parser(); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    help_text = run_senone("--help").stdout
    assert all(command in help_text for command in ("init", "status", "transcribe", "embed"))


@pytest.mark.parametrize("system", ["sat", "dnn"])
def test_transcribe_and_align_match_the_workflow(sat_reference_workspace, tmp_path, system):
    workspace = sat_reference_workspace
    system_directory = workspace.results / system
    model = shutil.copytree(system_directory / "model", tmp_path / "a model")
    corpus = tmp_path / "speech"
    copy_test_set(workspace, corpus)

    expected_text = (system_directory / "decode/test.txt").read_text()
    assert run_senone("transcribe", model, corpus).stdout == expected_text
    run_senone("align", model, corpus, tmp_path / "out", "--format", "ctm", "--jobs", 3)
    expected_ctm = (system_directory / "align/test.ctm").read_text()
    assert (tmp_path / "out/align.ctm").read_text() == expected_ctm
    results = senone.transcribe(model, workspace.directory / "corpus/all.tsv", times=True, jobs=1)
    hypotheses = {result.id: [word.label for word in result.words] for result in results}
    assert read_hypotheses(workspace.results, system).items() <= hypotheses.items()


def test_embed_matches_the_workflow(xvector_workspace, tmp_path):
    utterances = copy_test_set(xvector_workspace, tmp_path / "speech")
    system_directory = xvector_workspace.results / "x"
    output_path = tmp_path / "embeddings.npz"
    run_senone("embed", system_directory, tmp_path / "speech", "-f", "numpy", "-o", output_path)
    actual = np.load(output_path)
    assert actual["ids"].tolist() == [utterance.id for utterance in utterances]
    store = FrameStore(*system_directory.glob("embed/*.frames"))
    expected = np.vstack([store[utterance.id][:, :16] for utterance in utterances])
    assert actual["embeddings"] == pytest.approx(expected, abs=1e-4)
    process = run_senone("transcribe", system_directory, tmp_path, expected_status=2)
    assert "no acoustic.safetensors" in process.stderr


def test_transcribe_reports_unreadable_files_and_finishes_the_others(reference_workspace, tmp_path):
    utterance = copy_test_set(reference_workspace, tmp_path)[0]
    samples, sample_rate = soundfile.read(tmp_path / utterance.speaker / utterance.audio)
    upsampled_stereo = np.column_stack([samples, samples]).repeat(2, axis=0)
    soundfile.write(tmp_path / "é {a}.mp3", upsampled_stereo, 2 * sample_rate)
    (tmp_path / "bad.wav").write_text("no audio")
    arguments = [reference_workspace.results / "tri", "é {a}.mp3", "bad.wav", "missing.wav"]
    process = run_senone("transcribe", *arguments, "-f", "json", expected_status=1, cwd=tmp_path)
    corrupt, missing, transcribed = map(json.loads, process.stdout.splitlines())
    assert "read as audio" in corrupt["error"]
    assert "no such file" in missing["error"]
    assert transcribed["text"].split() == [word["label"] for word in transcribed["words"]] != []
    assert process.stderr.count("Error: ") == 2
    assert "1 of 3" in process.stderr


def test_commands_never_overwrite_user_files(reference_workspace, tmp_path):
    utterances = copy_test_set(reference_workspace, tmp_path)
    model = reference_workspace.results / "tri/model"
    user_path, edited_path = (
        tmp_path / utterance.speaker / f"{utterance.id}.TextGrid" for utterance in utterances[:2]
    )
    user_path.write_text("written by the user")
    run_senone("align", model, tmp_path, tmp_path)
    assert len(list(tmp_path.glob("*/*.TextGrid"))) == len(utterances) + 1

    edited_path.write_text("edited by the user")
    assert "is not senone's" in run_senone("align", model, tmp_path, tmp_path).stderr
    assert user_path.read_text() == "written by the user"
    assert edited_path.read_text() == "edited by the user"
    assert len(list(tmp_path.glob("*/*.TextGrid"))) == len(utterances) + 2

    transcript_path = user_path.with_suffix(".lab")
    run_senone("transcribe", model, tmp_path, "-o", transcript_path)
    assert transcript_path.read_text() == utterances[0].text
    process = run_senone("init", reference_workspace.directory, expected_status=2)
    assert "has Snakefile" in process.stderr


def test_custom_lexicon_and_language_model_need_no_training(reference_workspace, tmp_path):
    corpus = tmp_path / "speech"
    copy_test_set(reference_workspace, corpus)
    model = reference_workspace.results / "tri/model"
    lexicon_path = tmp_path / "lexicon.txt"
    original_lexicon = (reference_workspace.directory / "lexicon.txt").read_text()
    lexicon_path.write_text(original_lexicon.replace("SEVEN", "SIEBEN"))
    results = senone.transcribe(model, corpus, lexicon=lexicon_path)
    words = {word for result in results for word in result.text.split()}
    assert {"SIEBEN", "ONE"} < words
    assert "SEVEN" not in words

    lm_path = tmp_path / "lm"
    lm_path.write_text("\\data\\\n\\1-grams:\n-1 </s>\n-99 <s>\n-1 two\n\\end\\\n")
    lines = run_senone("transcribe", model, corpus, "--lm", lm_path).stdout.splitlines()
    assert {word for line in lines for word in line.split()[1:]} == {"TWO"}

    lexicon_path.write_text("ONE W Q N\n")
    process = run_senone(
        "align", model, corpus, tmp_path, "--lexicon", lexicon_path, expected_status=2
    )
    assert "no phone 'Q'" in process.stderr


@pytest.mark.long
def test_status_shows_progress_and_the_cause_of_a_failure(finished_workspace):
    workspace = finished_workspace

    def get_status(*arguments):
        return run_senone("status", *arguments, cwd=workspace.directory).stdout

    assert "dnn       done: dev wer" in get_status()
    workspace.update_config({"systems": {"dnn": {"epochs": 900}}})
    process = workspace.start_run()
    wait_until(lambda: "Epoch 2 of 900" in workspace.read_log("train/dnn"))
    status = run_senone("status", workspace.results).stdout
    assert ": running" in status
    assert "train: Epoch" in status
    assert "of 900" in status
    workspace.__exit__()
    process.wait()
    assert "train: stopped without a message" in get_status("small")

    # A user's network takes no `width`, so the system is replaced instead of merged.
    workspace.update_config({"systems": {"dnn": None}})
    missing_network = {"kind": "frame", "align_with": "tri", "network": "missing:Net"}
    workspace.update_config({"systems": {"dnn": missing_network}})
    run_output = workspace.run(succeeds=False)
    for text in run_output, get_status():
        assert "train failed: network: cannot build" in text
        assert "logs/train/dnn.log" in text
        assert text.count("cannot build") == 1
    process = run_senone("status", "other", cwd=workspace.directory, expected_status=2)
    assert "no experiment" in process.stderr
