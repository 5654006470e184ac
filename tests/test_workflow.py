"""Whole runs, as a user starts them."""

import shutil
import subprocess

import numpy as np
import pytest

from outputs import read_error_rates, read_hypotheses
from recognition import decode_test_set
from sclite import run_sclite
from senone.corpus import read_transcripts, read_utterances
from senone.formats import FrameStore, read_tsv
from workspace import ROOT, Workspace


def test_demo_runs_exactly_its_planned_jobs(workspace):
    planned_jobs = workspace.count_planned_jobs(config=None)
    assert not (workspace.directory / "results").exists()
    output = workspace.run(config=None)
    assert f"{planned_jobs.total()} of {planned_jobs.total()} steps" in output
    assert "test WER" in output and "The results are in results/demo/" in output
    scores = read_error_rates(workspace.directory / "results/demo")
    assert list(scores) == ["mono", "tri", "dnn"] and max(scores.values()) < 6
    assert not workspace.count_planned_jobs(config=None)
    assert sum(path.stat().st_size for path in ROOT.glob("demo/corpus/**/*.wav")) < 3e6


def test_dag_is_complete_before_any_job(workspace):
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    output = workspace.run("--dag", "dot")
    svg = subprocess.check_output(
        ["dot", "-Tsvg"], input=output[output.index("digraph") :], text=True
    )
    assert svg.count('class="node"') == workspace.count_planned_jobs().total()


def test_config_file_replaces_the_demo_config(workspace):
    (workspace.directory / "config.yaml").write_text(
        "name: small\ncorpus: {format: manifest, path: corpus/all.tsv}\n"
        "lm_order: 2\nsystems: {007x: {kind: mono, passes: 12}}"
    )
    workspace.run()
    assert (
        list(read_error_rates(workspace.results)) == ["007x"]
        and read_error_rates(workspace.results)["007x"] < 25
    )
    assert "\tz e r o\n" in (workspace.results / "007x/model/lexicon.txt").read_text()


def test_invalid_config_stops_with_one_message(workspace):
    workspace.update_config({"systems": {"tri": {"align_with": "momo"}}})
    output = workspace.run(succeeds=False)
    assert "Did you mean 'mono'?" in output and "Traceback" not in output
    assert not workspace.results.exists()


@pytest.mark.parametrize("jobs", [1, 5])
def test_shard_count_changes_no_result(reference_workspace, workspace, jobs):
    workspace.update_config({"jobs": jobs})
    workspace.run()
    for system in "mono", "tri":
        actual, expected = (
            FrameStore(*w.results.glob(f"{system}/align/*.frames"))
            for w in (workspace, reference_workspace)
        )
        assert len(actual.paths) == jobs + 1 and sorted(actual) == sorted(expected)
        assert all(np.array_equal(actual[key], expected[key]) for key in actual)
    actual, expected = (
        {
            k: v
            for k, v in w.hash_results().items()
            if "model/" in k or k.endswith((".txt", "scores.tsv"))
        }
        for w in (workspace, reference_workspace)
    )
    assert actual == expected and len(actual) > 20


def test_jobs_stay_within_their_threads(finished_workspace):
    finished_workspace.environment |= dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "7"
    )
    thread_probe = "import numba.np.ufunc.parallel as p, threadpoolctl as t, torch\n"
    thread_probe += "pools = [pool['num_threads'] for pool in t.threadpool_info()]\n"
    thread_probe += "print('threads', max(pools), torch.get_num_threads(), p._is_initialized)\n"
    for script in "train_network", "decode":
        with open(finished_workspace.directory / f"workflow/scripts/{script}.py", "a") as file:
            file.write(thread_probe)
    output = finished_workspace.run(
        "--forcerun", "train_network", "--set-threads", "train_network=1"
    )
    assert output.count("threads 1 1 False") == 3


def test_more_jobs_than_utterances_of_one_speaker(workspace):
    rows = [
        f"{row['audio']},me,{row['text']}"
        for row in read_tsv(workspace.directory / "corpus/all.tsv")
    ]
    (workspace.directory / "corpus/all.tsv").write_text(
        "\n".join(["audio,speaker,text", *rows[:4]])
    )
    workspace.update_config({"jobs": 5})
    workspace.run()
    assert list(read_error_rates(workspace.results)) == ["mono", "tri", "dnn"]
    assert "cut from train by utterance" in (workspace.results / "corpus/audit.json").read_text()


def test_scores_agree_with_sclite(reference_workspace, tmp_path):
    references = {
        u.id: u.text.split()
        for u in read_utterances(reference_workspace.results / "corpus/utterances.tsv")
        if u.set == "test"
    }
    for system, rate in read_error_rates(reference_workspace.results).items():
        hypotheses = read_hypotheses(reference_workspace.results, system)
        assert list(hypotheses) == sorted(references)
        errors = sum(map(sum, run_sclite(tmp_path, references.values(), hypotheses.values())))
        assert rate == round(100 * errors / sum(map(len, references.values())), 2)


@pytest.mark.parametrize("system", ["tri", "dnn"])
def test_model_directory_suffices_to_decode_audio(reference_workspace, tmp_path, system):
    model = shutil.copytree(reference_workspace.results / system / "model", tmp_path / "model")
    assert decode_test_set(model, reference_workspace) == read_hypotheses(
        reference_workspace.results, system
    )


def test_every_dropped_utterance_is_recorded(workspace):
    rows = list(read_tsv(workspace.directory / "corpus/all.tsv"))
    unreadable_train, unreadable_test = (
        next(row for row in rows if row["set"] == name) for name in ("train", "test")
    )
    for row in unreadable_train, unreadable_test:
        (workspace.directory / "corpus" / row["audio"]).write_text("not audio")
    with open(workspace.directory / "corpus/all.tsv", "a") as file:
        for key, text in {"blank": "", "long": "SEVEN " * 99, "odd": "ELEVEN"}.items():
            file.write(f"{key}\tx\ttrain\t{rows[5]['audio']}\t{text}\n")
    workspace.update_config({"systems": {"dnn": None}})
    workspace.run()

    def read_ids(name):
        return {row["id"] for row in read_tsv(workspace.results / name)}

    assert read_ids("corpus/rejected.tsv") == {
        unreadable_train["id"],
        unreadable_test["id"],
        "blank",
        "long",
    }
    assert len(read_ids("corpus/utterances.tsv")) == len(rows) - 1
    assert read_ids("mono/align/failed.tsv") == {"long"}
    assert list(read_tsv(workspace.results / "lang/unknown_words.tsv")) == [
        {"word": "ELEVEN", "count": "1"}
    ]
    assert read_hypotheses(workspace.results, "tri")[unreadable_test["id"]] == []
    assert unreadable_test["id"] in read_transcripts(workspace.results / "corpus/test.tsv")


def test_an4_reaches_its_error_rates(an4, tmp_path):
    (tmp_path / "shared").symlink_to(an4.parents[1])
    with Workspace.create(tmp_path / "clone") as workspace:
        workspace.run(config="config/an4.yaml")
    scores = read_error_rates(workspace.directory / "results/an4")
    # Another processor's rounding trains other models, whose rates differ by up to a point.
    limits = {"mono": 12.5, "tri": 12.5, "sat": 6.5, "dnn": 6.5}
    assert all(scores[system] <= limit + 1 for system, limit in limits.items()), scores


@pytest.mark.parametrize(
    ("version", "system"), [(1, "tri"), (1, "dnn"), (2, "sat"), (2, "fmllr"), (3, "chain")]
)
def test_models_of_earlier_formats_give_their_stored_hypotheses(
    reference_workspace, version, system
):
    directory = ROOT / f"tests/stored/{version}"
    assert decode_test_set(directory / system / "model", reference_workspace) == read_hypotheses(
        directory, system
    )


def test_frame_stores_of_format_version_1_still_open():
    store = FrameStore(ROOT / "tests/stored/1/archive.frames")
    np.testing.assert_allclose(store["a"], np.arange(12).reshape(4, 3), atol=0.02)
