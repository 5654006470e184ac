"""Runs on real schedulers whose controller dies."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from processes import PAUSE_AFTER_EPOCH, is_alive
from schedulers import find_submissions, on_both, on_sge, on_slurm
from workspace import wait_until

MODEL = "results/small/dnn/model/acoustic.safetensors"


def start_paused_training(workspace, *arguments):
    """Return the controller and the training's process, once that has finished an epoch."""
    workspace.insert_into_job("train_network", PAUSE_AFTER_EPOCH)
    shutil.rmtree(workspace.results / "dnn")
    (workspace.results / "scores.tsv").unlink()
    (workspace.results / "logs/train/dnn.log").unlink()
    controller = workspace.start_run(*arguments)
    wait_until(lambda: "Epoch 1 of" in workspace.read_log("train/dnn"))
    return controller, workspace.list_processes("train/dnn")[0]


def stop_controller(controller, signal_number=signal.SIGKILL):
    os.killpg(controller.pid, signal_number)
    assert controller.wait(30) != 0


def get_status(workspace):
    command = [Path(sys.executable).with_name("senone"), "status", workspace.results]
    return subprocess.check_output(command, env=workspace.environment, text=True)


def count_trainings(workspace, cluster):
    """Count what the scheduler ran, independently of what the controller says."""
    logs = workspace.results.glob(f"logs/{cluster.name}/train.*.log")
    return sum(log.read_text().count("Started on") for log in logs)


@on_both
def test_next_run_reattaches_to_a_running_training(
    cluster, reference_workspace, finished_workspace
):
    profile = cluster.attach_workspace(finished_workspace)
    controller, process = start_paused_training(finished_workspace, *profile)
    (job_id,) = cluster.list_job_ids()
    assert "train.dn" in cluster("qstat" if cluster.name == "sge" else "squeue")
    stop_controller(controller, signal.SIGHUP if cluster.name == "sge" else signal.SIGKILL)

    status = get_status(finished_workspace)
    assert "snakemake is not running, but 1 cluster job(s) continue" in status
    assert f"train: running (job {job_id}): Epoch 1 of 3" in status
    assert f" {job_id}\n" in finished_workspace.run(succeeds=False)  # A local run would repeat it.

    controller = finished_workspace.start_run(MODEL, *profile)
    wait_until(lambda: f"Reattached to job {job_id}" in finished_workspace.output.read_text())
    assert is_alive(process) and cluster.list_job_ids() == [job_id]
    (finished_workspace.directory / "proceed").touch()
    assert controller.wait(300) == 0
    output = finished_workspace.output.read_text()
    assert "train.dnn: Epoch 3 of 3" in output and not find_submissions(output, r"train\.dnn")
    assert count_trainings(finished_workspace, cluster) == 1
    assert (
        finished_workspace.hash_results().items() < reference_workspace.hash_results().items()
        and not finished_workspace.count_planned_jobs(MODEL)
    )


@on_both
def test_training_that_finished_without_a_controller_is_accepted(
    cluster, reference_workspace, finished_workspace
):
    profile = cluster.attach_workspace(finished_workspace)
    controller, _ = start_paused_training(finished_workspace, *profile)
    stop_controller(controller, signal.SIGKILL if cluster.name == "sge" else signal.SIGTERM)
    (finished_workspace.directory / "proceed").touch()
    wait_until(lambda: not cluster.list_job_ids())
    assert "dnn       train: done" in get_status(finished_workspace)
    assert "train_network:dnn" not in finished_workspace.count_planned_jobs()

    finished_workspace.update_config(
        {"systems": {"dnn": {"epochs": 4}}}
    )  # Its settings were recorded too.
    assert finished_workspace.count_planned_jobs()["train_network:dnn"]
    finished_workspace.update_config({"systems": {"dnn": {"epochs": 3}}})

    finished_workspace.run(*profile)
    assert count_trainings(finished_workspace, cluster) == 1
    assert finished_workspace.hash_results() == reference_workspace.hash_results()


@on_both
def test_outdated_job_is_cancelled_and_ctrl_c_cancels_its_successor(cluster, finished_workspace):
    profile = cluster.attach_workspace(finished_workspace)
    controller, process = start_paused_training(finished_workspace, *profile)
    (job_id,) = cluster.list_job_ids()
    stop_controller(controller)
    finished_workspace.update_config({"systems": {"dnn": {"epochs": 4}}})
    controller = finished_workspace.start_run(*profile)
    wait_until(lambda: "Epoch 1 of 4" in finished_workspace.read_log("train/dnn"))
    assert not is_alive(process) and job_id not in cluster.list_job_ids()
    assert f"job {job_id} (train.dnn." in finished_workspace.output.read_text()
    stop_controller(controller, signal.SIGINT)
    assert not cluster.list_job_ids() and not finished_workspace.list_processes("train/dnn")


@on_sge
def test_run_for_other_targets_leaves_the_training_alone(cluster, finished_workspace):
    profile = cluster.attach_workspace(finished_workspace)
    controller, process = start_paused_training(finished_workspace, *profile)
    stop_controller(controller)
    partial_file = finished_workspace.results / "dnn/.model.senone-partial"
    partial_file.touch()
    finished_workspace.run("audit", "--forcerun", "audit")
    assert (
        is_alive(process)
        and partial_file.exists()
        and "train: running" in get_status(finished_workspace)
    )

    finished_workspace.update_config({"systems": {"dnn": None}})
    assert "no longer matches the config" in finished_workspace.run()
    assert not is_alive(process)


@on_slurm
def test_job_that_was_killed_without_a_controller_costs_no_retry(cluster, finished_workspace):
    profile = cluster.attach_workspace(finished_workspace)
    controller, _ = start_paused_training(finished_workspace, *profile)
    stop_controller(controller)
    cluster("scancel", *cluster.list_job_ids())
    wait_until(lambda: not cluster.list_job_ids())
    assert "continue" not in get_status(finished_workspace)
    (finished_workspace.directory / "proceed").touch()
    finished_workspace.run(MODEL, "--retries", "0", *profile)
    assert "Continuing from" in finished_workspace.read_log("train/dnn")
