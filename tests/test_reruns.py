"""What a dry run plans after each kind of change."""

import os
import shutil
import subprocess
from collections import Counter

import pytest

from workspace import Workspace

# The scattered rules have one job per shard, and `align` and `egs` one more for dev.
JOBS_PER_RULE = {"features": 2, "decode": 2, "decode_network": 2, "align": 3, "egs": 3}


def parse_jobs(text):
    """Count the jobs in a list of `rule:owner` items, each with an optional `*count`."""
    counts = Counter()
    for item in text.split():
        name, _, count = item.partition("*")
        counts[name] = int(count or JOBS_PER_RULE.get(name.split(":")[0], 1))
    if counts:
        counts.update(["report", "all"])
    return counts


def list_scoring_jobs(*systems):
    items = ["scores"]
    for system in systems:
        rule = "decode_network" if "dnn" in system else "decode"
        items += [f"{rule}:{system}", f"score:{system}"]
    return " " + " ".join(items)


DNN = " train_network:dnn" + list_scoring_jobs("dnn")
TRI_ALIGNMENTS = " align:tri failed_alignments:tri egs:tri" + DNN
TRI_GRAPH = " graph:tri bundle:tri bundle:dnn" + list_scoring_jobs("tri", "dnn")
TRI = " train_gmm:tri" + TRI_ALIGNMENTS + TRI_GRAPH
GRAPHS = " graph:mono bundle:mono" + list_scoring_jobs("mono") + TRI_GRAPH
MONO = " train_gmm:mono align:mono failed_alignments:mono" + GRAPHS + TRI
FBANK = " features:fbank speakers:fbank egs:tri" + DNN
FEATURES = " features:mfcc speakers:mfcc audit language_model" + FBANK + MONO
LEXICON = " lexicon audit language_model" + MONO
AUDIO = " headers" + FEATURES
SCORES = " score:mono score:tri score:dnn scores"
DEV = (
    " transcripts:dev audit align:mono*1 align:tri*1"
    " failed_alignments:mono failed_alignments:tri egs:tri*1" + DNN + SCORES
)


def change_system(name, **changes):
    return lambda workspace: workspace.update_config({"systems": {name: changes}})


def change_config(**changes):
    return lambda workspace: workspace.update_config(changes)


def read_first_row(workspace, set_name):
    lines = (workspace.directory / "corpus/all.tsv").read_text().splitlines()
    return next(line for line in lines if f"\t{set_name}\t" in line)


def change_transcript(set_name):
    def append_word(workspace):
        row = read_first_row(workspace, set_name)
        workspace.replace_text("corpus/all.tsv", row, f"{row} ONE")

    return append_word


def touch_text_files(workspace):
    for name in "lexicon.txt", "corpus/all.tsv":
        (workspace.directory / name).touch()


def add_pronunciation(workspace):
    workspace.replace_text("lexicon.txt", "OH OW", "OH OW\nOH AO")


def insert_first_system(workspace):
    system = {"kind": "mono", "features": {"bands": 20}}
    workspace.replace_text("config.yaml", "systems:\n", f"systems:\n  more: {system}\n")


def reinstall_and_change_learning_rate(workspace):
    simulate_reinstall(workspace)
    change_system("dnn", learning_rate=0.01)(workspace)


def replace_audio(workspace):
    """Replace a recording by an older file, which a comparison of mtimes would miss."""
    first, second = sorted(workspace.directory.glob("corpus/*.wav"))[:2]
    shutil.copy(second, first)
    os.utime(first, (0, 0))


def add_audio(workspace):
    row = read_first_row(workspace, "train")
    workspace.replace_text("corpus/all.tsv", row, f"{row}\nnew-{row}")


def move_corpus(workspace):
    (workspace.directory / "corpus").rename(workspace.directory / "moved")
    workspace.update_config({"corpus": {"path": str(workspace.directory / "moved/all.tsv")}})


def simulate_reinstall(workspace):
    for path in *workspace.directory.glob("workflow/*/*.py"), *workspace.directory.glob("envs/*"):
        path.write_text(path.read_text() + "\n# Another release.\n")
    shutil.rmtree(workspace.directory / ".snakemake")


def use_lm(workspace):
    shutil.copy(workspace.results / "lang/lm.arpa", workspace.directory)
    workspace.update_config({"lm": "lm.arpa"})


SWEEP = {"kind": "frame", "align_with": "tri", "sweep": {"width": [8, 9]}}
CHANGES = {
    "nothing": (lambda workspace: None, ""),
    "a default written out": (change_system("dnn", splice=7.0, augment={"band_shift": 2}), ""),
    "jobs": (change_config(jobs=7), ""),
    "resources": (
        change_config(systems={name: {"resources": {"mem_mb": 9000}} for name in ("tri", "dnn")}),
        "",
    ),
    "execution settings": (change_config(device="auto", scratch=True, checkpoint_seconds=5), ""),
    "the corpus's location": (move_corpus, ""),
    "the install": (simulate_reinstall, ""),
    "a touched lexicon and manifest": (touch_text_files, ""),
    "learning rate": (change_system("dnn", learning_rate=0.01), DNN),
    "learning rate, without .snakemake": (
        reinstall_and_change_learning_rate,
        DNN,
    ),
    "a network's seed": (change_system("dnn", seed=1), DNN),
    "a network's normalisation": (change_system("dnn", normalise="mean"), "egs:tri" + DNN),
    "a network's features": (change_system("dnn", features={"bands": 30}), FBANK),
    "a network's aligner": (change_system("dnn", align_with="mono"), "egs:mono bundle:dnn" + DNN),
    "leaves": (change_system("tri", leaves=90), TRI),
    "passes": (change_system("mono", passes=30), MONO),
    "the decoding beam": (change_system("tri", decode={"beam": 12}), list_scoring_jobs("tri")),
    "the seed": (change_config(seed=1), FEATURES),
    "the n-gram's order": (change_config(lm_order=2), "language_model" + GRAPHS),
    "a language model": (use_lm, "language_model" + GRAPHS),
    "the lexicon": (add_pronunciation, LEXICON),
    "a training transcript": (change_transcript("train"), "transcripts:train" + LEXICON),
    "a dev transcript": (change_transcript("dev"), DEV),
    "a test transcript": (change_transcript("test"), "transcripts:test audit" + SCORES),
    "a recording": (replace_audio, AUDIO),
    "an added recording": (add_audio, "transcripts:train" + AUDIO + LEXICON),
    "an added system": (
        change_system("more", kind="mono"),
        "train_gmm:more graph:more bundle:more" + list_scoring_jobs("more"),
    ),
    "an added first system, with other features": (
        insert_first_system,
        "features:mfcc speakers:mfcc train_gmm:more graph:more bundle:more"
        + list_scoring_jobs("more"),
    ),
    "a removed system": (change_config(systems={"dnn": None}), "scores"),
    "an added sweep": (
        change_system("dnn2", **SWEEP),
        " ".join(
            f"train_network:{name} bundle:{name}" + list_scoring_jobs(name)
            for name in ("dnn2-width-8", "dnn2-width-9")
        ),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_change_reruns_exactly_its_dependents(finished_workspace, change):
    apply_change, expected = CHANGES[change]
    apply_change(finished_workspace)
    assert finished_workspace.count_planned_jobs() == parse_jobs(expected)


@pytest.mark.parametrize("profile", ["sge", "slurm"])
def test_profile_change_reruns_nothing(finished_workspace, profile):
    finished_workspace.update_config({"device": "auto"})
    assert not finished_workspace.count_planned_jobs("--profile", profile)


def test_changed_samples_rerun_features_after_a_run_until_headers(finished_workspace):
    path = min(finished_workspace.directory.glob("corpus/*.wav"))
    path.write_bytes(path.read_bytes()[:-50] + bytes(50))
    finished_workspace.run("--until", "headers")
    assert finished_workspace.count_planned_jobs() == parse_jobs(FEATURES)


def test_changed_job_count_gives_a_warning(finished_workspace):
    assert "keeps the 2 jobs of its first run, not 9" in finished_workspace.run(
        "-n", "--config", "jobs=9"
    )


def test_results_copied_to_another_clone_keep_their_records(finished_workspace, tmp_path):
    clone = Workspace.create(tmp_path / "another clone")
    subprocess.run(
        "tar c corpus results | tar x -C '../another clone'",
        shell=True,
        cwd=finished_workspace.directory,
        check=True,
    )
    assert not clone.count_planned_jobs()
    change_system("dnn", epochs=4)(clone)
    assert clone.count_planned_jobs() == parse_jobs(DNN)


@pytest.mark.long
def test_edited_language_model_reruns_graphs_and_reverting_restores_results(
    finished_workspace, reference_workspace
):
    use_lm(finished_workspace)
    finished_workspace.run()
    assert not finished_workspace.count_planned_jobs()
    finished_workspace.replace_text("lm.arpa", "\tEIGHT\t", "1\tEIGHT\t")
    assert finished_workspace.count_planned_jobs() == parse_jobs("language_model" + GRAPHS)
    finished_workspace.update_config({"lm": None})
    finished_workspace.run()
    assert finished_workspace.hash_results() == reference_workspace.hash_results()
