"""Runs that are killed, started twice or out of disk space."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from processes import LONG_TRAINING, is_alive, wait_for_training
from workspace import wait_until


def is_stopped(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.long
def test_random_kills_change_no_result(reference_workspace, workspace, seed):
    """Each of four experiments is killed five times: the main process, a job, or everything."""
    rng = random.Random(seed)
    workspace.update_config({"checkpoint_seconds": 0.05})
    total_count = len(list((reference_workspace.results / "run/made").iterdir()))

    def count_finished_outputs():
        return len(list(workspace.results.glob("run/made/*")))

    for output_count in sorted(rng.sample(range(total_count - 20), 5)):
        run = workspace.start_run()
        wait_until(lambda: "Select jobs" in workspace.output.read_text())
        wait_until(lambda output_count=output_count: count_finished_outputs() >= output_count)
        deadline = time.monotonic() + rng.uniform(0, 1)
        wait_until(
            lambda deadline=deadline: (
                time.monotonic() > deadline or count_finished_outputs() > total_count - 15
            )
        )
        assert run.poll() is None, workspace.output.read_text()
        kill_target = rng.choice(["main", "job", "all"])
        if kill_target == "job":
            os.killpg(run.pid, signal.SIGSTOP)  # So that the job cannot finish first.
            # One that is already exiting does not stop, and a kill would not change its status.
            scripts = [p for p in workspace.list_processes(".+") if is_stopped(p)]
            (rng.choice(scripts) if scripts else run).kill()
            os.killpg(run.pid, signal.SIGCONT)
        else:
            (os.kill if kill_target == "main" else os.killpg)(run.pid, signal.SIGKILL)
        assert run.wait(120) != 0
    workspace.run()
    assert workspace.hash_results() == reference_workspace.hash_results()
    assert not workspace.count_planned_jobs()


def test_second_run_is_refused_and_restart_kills_orphans_and_resumes(finished_workspace, tmp_path):
    finished_workspace.update_config(LONG_TRAINING)
    first = finished_workspace.start_run()
    orphan = wait_for_training(finished_workspace)
    orphan.suspend()
    assert f"in use by another run (process {first.pid} " in finished_workspace.run(
        succeeds=False, output=tmp_path / "second"
    )
    planned_jobs = finished_workspace.count_planned_jobs(output=tmp_path / "dry")
    assert planned_jobs["train_network:dnn"]
    assert is_alive(orphan)
    first.kill()
    first.wait()
    finished_workspace.run()
    assert not is_alive(orphan)
    assert "Continuing from" in finished_workspace.read_log("train/dnn")
    assert not list(finished_workspace.results.glob("checkpoints/*"))


@pytest.mark.parametrize(
    "change", [{"dnn": {"epochs": 2}}, {"dnn": {"normalise": "mean"}}, {"tri": {"beams": [9, 40]}}]
)
@pytest.mark.long
def test_checkpoint_of_other_settings_or_inputs_is_not_resumed(finished_workspace, change):
    finished_workspace.update_config(LONG_TRAINING)
    run = finished_workspace.start_run()
    wait_for_training(finished_workspace)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    finished_workspace.update_config({"systems": change})
    finished_workspace.start_run()
    wait_until(lambda: "Ignoring the checkpoint" in finished_workspace.read_log("train/dnn"))
    assert "Continuing" not in finished_workspace.read_log("train/dnn")


@pytest.mark.parametrize("outcome", ["success", "failure", "SIGTERM", "SIGKILL"])
@pytest.mark.long
def test_scratch_is_used_and_cleaned_up(finished_workspace, tmp_path, outcome):
    (scratch := tmp_path / "scratch").mkdir()
    changes = {"success": {"epochs": 1}, "failure": {"learning_rate": 1e30}}
    network = changes.get(outcome, {"epochs": 999, "devices": 2})
    finished_workspace.update_config({"scratch": str(scratch), "systems": {"dnn": network}})
    run = finished_workspace.start_run()
    if outcome.startswith("SIG"):
        wait_for_training(finished_workspace)
        assert len(list(scratch.glob("*/*"))) == 6
        min(
            finished_workspace.list_processes("train/dnn"), key=lambda p: len(p.parents())
        ).send_signal(getattr(signal, outcome))
    assert (run.wait(300) == 0) == (outcome == "success")
    assert f"Copying the archives to {scratch}" in finished_workspace.read_log("train/dnn")
    wait_until(lambda: not finished_workspace.list_processes("train/dnn"), 10)
    if outcome == "SIGKILL":  # Nothing can clean up then, but the next attempt does.
        finished_workspace.update_config({"systems": {"dnn": {"epochs": 1}}})
        finished_workspace.run()
    assert not list(scratch.iterdir())


@pytest.mark.long
def test_full_disk_is_reported_and_leaves_no_partial_file(reference_workspace, workspace):
    (disk := workspace.results / "features").mkdir(parents=True)
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("cannot mount a small disk")
    try:
        output = workspace.run(succeeds=False)
        assert "cannot write results/small/features/" in output and "No space left" in output
        assert "Traceback" not in output
        assert workspace.hash_results().items() < reference_workspace.hash_results().items()
        subprocess.run(["mount", "-o", "remount,size=99m", disk], check=True)
        workspace.run()
        assert workspace.hash_results() == reference_workspace.hash_results()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
