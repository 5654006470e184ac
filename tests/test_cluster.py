"""Whole runs and failing jobs on real schedulers."""

import re
import shutil
import textwrap

import pytest

from processes import LONG_TRAINING, PAUSE_AFTER_EPOCH, is_alive, wait_for_training
from schedulers import find_submissions, on_both, on_sge, on_slurm
from workspace import Workspace, wait_until

DECODING = "results/small/mono/decode/1.tsv"
# The profiles as release 0.4.0 wrote them into each experiment directory.
RELEASED_PROFILES = {
    "sge": """
__use_yte__: true
__definitions__:
  - import shlex, sys
  - script = f"{shlex.quote(sys.executable)} -m senone.cluster.sge"
executor: cluster-generic
cluster-generic-submit-cmd: ?f"{script} submit"
cluster-generic-status-cmd: ?f"{script} status"
cluster-generic-cancel-cmd: qdel
jobs: 200
""",
    "slurm": """
executor: slurm
slurm-status-command: squeue
slurm-no-account: true
slurm-requeue: true
slurm-init-seconds-before-status-checks: 2
jobs: 200
""",
}


def prepare_decoding(workspace, prelude=""):
    """Make one short job due, which first runs the Python statements `prelude`."""
    workspace.insert_into_job("decode", prelude)
    (workspace.directory / DECODING).unlink()


@pytest.mark.parametrize("cluster", ["sge STOCK=1 MAX_JOBS=2", "slurm"], indirect=True)
def test_unedited_site_gives_the_files_of_a_local_run(cluster, reference_workspace, workspace):
    workspace.update_config({"scratch": True, "device": "auto"})
    output = workspace.run(*cluster.attach_workspace(workspace))
    assert workspace.hash_results() == reference_workspace.hash_results()
    assert len(find_submissions(output)) == 22 and "GPU(s))" not in output
    assert "train.dnn: Epoch 3 of 3" in output
    assert (cluster.name == "sge") == ("Waiting for Grid Engine" in output)
    wait_until(lambda: not cluster.list_job_ids())
    assert not workspace.count_planned_jobs()


@on_both
def test_released_profile_still_runs(cluster, finished_workspace):
    (finished_workspace.directory / cluster.name / "config.yaml").write_text(
        RELEASED_PROFILES[cluster.name]
    )
    site = {"max_minutes": 2880, "gpus": 2, "gpu_resource": "gpu"}
    if cluster.name == "sge":
        site |= {"parallel_environment": "smp", "memory_resources": ["mem_free"]}
    prepare_decoding(finished_workspace)
    assert (
        len(
            find_submissions(
                finished_workspace.run(
                    DECODING, *cluster.attach_workspace(finished_workspace, **site)
                )
            )
        )
        == 1
    )


@on_both
def test_site_applies_under_directory_and_second_profile_with_shell_characters(
    cluster, finished_workspace, tmp_path
):
    prepare_decoding(finished_workspace)
    directory = tmp_path / """$HOME o'neil "%j" $(exit 1), a:b"""
    finished_workspace.directory.rename(directory)
    launch = Workspace(tmp_path)
    shutil.copytree(directory / "profiles", tmp_path / "profiles")
    (tmp_path / "profiles/second").mkdir()
    (tmp_path / "profiles/second/config.yaml").write_text("jobs: 7\n")
    mail_option = "-M " if cluster.name == "sge" else "--mail-type=FAIL --mail-user="
    (tmp_path / f"profiles/{cluster.name}/site.yaml").write_text(
        f"scheduler: {cluster.name}\nmax_minutes: 7\noptions: {mail_option}o'neil@example.org\n"
    )
    launch.environment = cluster.environment
    output = launch.run(
        DECODING,
        *("--profile", f"profiles/{cluster.name}", "--profile", "profiles/second"),
        *("--directory", directory, "--snakefile", directory / "Snakefile"),
        config=directory / "config.yaml",
    )
    ((job_id, request),) = find_submissions(output)
    assert request.endswith(" 7 min") and (directory / DECODING).exists()
    attempt_log = directory / f"results/small/logs/{cluster.name}/decode.mono.1.attempt1.log"
    assert "Finished after" in attempt_log.read_text()
    if cluster.name == "slurm":
        assert "MailUser=o'neil@example.org" in cluster("scontrol", "show", "job", job_id)


# This Slurm only counts memory, so the job sets the limit that VSizeFactor would.
ALLOCATE_TOO_MUCH = """
import os, resource
if "SGE_ROOT" not in os.environ:
    granted = os.popen("squeue -h -t running -o %m").read().strip().removesuffix("M")
    resource.setrlimit(resource.RLIMIT_AS, [int(granted) << 20] * 2)
bytearray(1500 << 20)
"""


@on_both
def test_only_memory_doubles_after_a_job_ran_out_of_it(cluster, finished_workspace):
    prepare_decoding(finished_workspace, ALLOCATE_TOO_MUCH)
    output = finished_workspace.run(
        DECODING, *cluster.attach_workspace(finished_workspace, memory_resources=["h_vmem"])
    )
    first, second = (re.findall(r"\d+", request) for _, request in find_submissions(output))
    assert second == [first[0], str(2 * int(first[1])), first[2]]
    first_log, second_log = sorted(finished_workspace.results.glob(f"logs/{cluster.name}/*.log"))
    assert str(first_log.relative_to(finished_workspace.directory)) in output
    assert "out of memory" in first_log.read_text() and "Finished" in second_log.read_text()


# The first job stops in the middle of the training, and outlasts its minute.
STALL_FIRST_JOB = f"""
import os
if not os.path.exists(snakemake.params.checkpoint):
{textwrap.indent(PAUSE_AFTER_EPOCH, "    ")}
"""


@on_both
def test_training_continues_beyond_the_queues_time_limit(
    cluster, reference_workspace, finished_workspace
):
    if cluster.name == "sge":
        cluster("qconf", "-mattr", "queue", "h_rt", "0:1:0", "all.q")
    else:
        cluster("scontrol", "update", "PartitionName=main", "MaxTime=1")
    finished_workspace.insert_into_job("train_network", STALL_FIRST_JOB)
    model = "dnn/model/acoustic.safetensors"
    (finished_workspace.results / model).unlink()
    output = finished_workspace.run(
        f"results/small/{model}", "--retries", "0", *cluster.attach_workspace(finished_workspace)
    )
    requests = [request for _, request in find_submissions(output)]
    assert len(requests) >= 2 and all(request.endswith(" 1 min") for request in requests)
    assert "ran out of time (1 min). It continues" in output
    assert "Continuing from" in finished_workspace.read_log("train/dnn")
    assert finished_workspace.hash_results()[model] == reference_workspace.hash_results()[model]


@on_sge
def test_input_error_is_not_retried_and_other_systems_finish(cluster, finished_workspace):
    diverging = {"kind": "frame", "align_with": "tri", "width": 16, "learning_rate": 1e30}
    finished_workspace.update_config({"systems": {"bad": diverging, "dnn": {"epochs": 1}}})
    output = finished_workspace.run(
        "--jobs", "1", *cluster.attach_workspace(finished_workspace), succeeds=False
    )
    assert len(find_submissions(output, r"train\.bad")) == 1 and "Trying to restart" not in output
    assert "train failed: Training diverged" in output
    assert not [job for job in finished_workspace.count_planned_jobs() if job.endswith(":dnn")]


@on_slurm
def test_failed_audit_is_not_retried(cluster, finished_workspace):
    failure = "from senone.utils.errors import InputError; raise InputError('Bad corpus.')"
    finished_workspace.insert_into_job("audit", failure)
    output = finished_workspace.run(
        "--forcerun", "audit", *cluster.attach_workspace(finished_workspace), succeeds=False
    )
    assert "Bad corpus." in output and "Trying to restart" not in output


@on_both
def test_killed_job_is_retried_with_the_same_request_and_requeued_job_continues(
    cluster, finished_workspace
):
    finished_workspace.update_config(LONG_TRAINING)
    run = finished_workspace.start_run(
        "results/small/dnn/training.tsv", *cluster.attach_workspace(finished_workspace)
    )
    first = wait_for_training(finished_workspace)
    first.suspend()
    (job_id,) = cluster.list_job_ids()
    kill = ["qdel"] if cluster.name == "sge" else ["scancel", "--signal=KILL", "--full"]
    cluster(*kill, job_id)
    wait_until(
        lambda: (
            not is_alive(first) and "Continuing from" in finished_workspace.read_log("train/dnn")
        )
    )
    (second := wait_for_training(finished_workspace)).suspend()
    (retry_id,) = cluster.list_job_ids()
    if cluster.name == "sge":
        cluster("qmod", "-rj", retry_id)
    else:
        cluster("scontrol", "requeue", retry_id)
        wait_until(lambda: "PD" in cluster("squeue", "-h"))
        cluster("scontrol", "update", f"JobId={retry_id}", "StartTime=now")  # Or it waits 2 min.
    assert run.wait(600) == 0 and not is_alive(second)
    output = finished_workspace.output.read_text()
    (_, first_request), (_, second_request) = find_submissions(output)
    assert first_request == second_request and "train.dnn.attempt1.log" in output
    attempt_logs = sorted(finished_workspace.results.glob(f"logs/{cluster.name}/*.log"))
    assert [log.read_text().count("Started on") for log in attempt_logs] == [1, 2]
    assert len((finished_workspace.results / "dnn/training.tsv").read_text().splitlines()) == 21


@on_sge
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-i /no/such/input", "is held in an error state: .*/no/such/input"),
        ("-h", "was deleted or lost"),
    ],
)
def test_grid_engine_jobs_that_never_run_are_detected(
    cluster, finished_workspace, options, message
):
    prepare_decoding(finished_workspace)
    profile = cluster.attach_workspace(finished_workspace, options=options, lost_seconds=3)
    run = finished_workspace.start_run(DECODING, "--retries", "0", *profile)
    if options == "-h":
        cluster("qdel", *wait_until(cluster.list_job_ids))
    assert run.wait(120) != 0 and not cluster.list_job_ids()
    assert re.search(rf"Job \d+ \(decode.mono.1\) {message}", finished_workspace.output.read_text())


@on_slurm
def test_slurm_job_that_is_held_after_an_error_is_detected(cluster, finished_workspace):
    finished_workspace.update_config(LONG_TRAINING)
    run = finished_workspace.start_run(
        "--retries", "0", *cluster.attach_workspace(finished_workspace)
    )
    wait_for_training(finished_workspace).suspend()
    cluster("scontrol", "requeuehold", "State=SpecialExit", *cluster.list_job_ids())
    assert run.wait(120) != 0 and not cluster.list_job_ids()
    output = finished_workspace.output.read_text()
    assert "(train.dnn) is held" in output and "train.dnn.attempt1.log" in output


@on_sge
def test_job_on_a_dead_node_is_detected(cluster, finished_workspace):
    cluster.edit_configuration(
        finished_workspace.directory, "s/^max_unheard.*/max_unheard 0:0:6/", "-mconf"
    )
    finished_workspace.update_config(LONG_TRAINING)
    run = finished_workspace.start_run(
        "--retries", "0", *cluster.attach_workspace(finished_workspace, lost_seconds=1)
    )
    (job := wait_for_training(finished_workspace)).suspend()
    node = next(parent for parent in job.parents() if parent.name() == "sge_execd")
    node.suspend()
    try:
        assert run.wait(240) != 0
    finally:
        node.resume()
    assert "(train.dnn) is on a node that does not answer" in finished_workspace.output.read_text()


PRINT_DEVICES = 'import os; print("sees", repr(os.environ.get("CUDA_VISIBLE_DEVICES")))'
FAKE_GPU_BUILD = "import senone.execution.hooks as hooks; hooks.has_gpu_build = lambda: True\n"


@pytest.mark.parametrize("cluster", ["sge", "slurm typed-gpus"], indirect=True)
def test_only_training_requests_a_gpu_and_auto_falls_back_to_the_cpu(cluster, finished_workspace):
    """The schedulers' GPUs are fake, so they stand for those that PyTorch cannot use."""
    finished_workspace.replace_text("workflow/rules/run.smk", "PLAN = ", f"{FAKE_GPU_BUILD}PLAN = ")
    finished_workspace.insert_into_job("train_network", PRINT_DEVICES)
    finished_workspace.update_config({"device": "auto", "systems": {"dnn": {"epochs": 1}}})
    site = {"gpu_resource": "gpu:a100-80gb"} if cluster.name == "slurm" else {}
    profile = cluster.attach_workspace(finished_workspace, **site)
    assert finished_workspace.run("-n", "--forceall", *profile).count("gpu=1") == 1
    output = finished_workspace.run("results/small/dnn/training.tsv", "--retries", "0", *profile)
    (_, gpu_request), (_, cpu_request) = find_submissions(output)
    assert "1 GPU" in gpu_request and "GPU" not in cpu_request
    assert "GPU cannot be used" in output and "It now trains on the CPU" in output
    gpu_log = finished_workspace.results / f"logs/{cluster.name}/train.dnn.attempt1.log"
    assert ("sees None" if cluster.name == "sge" else "sees '0'") in gpu_log.read_text()


@on_slurm
def test_run_waits_at_slurms_submit_limit(cluster, finished_workspace):
    """The limit needs an accounting database, so a wrapper gives sbatch's message for it."""
    (programs := finished_workspace.directory / "bin").mkdir()
    (programs / "sbatch").write_text(
        "#!/bin/sh\n"
        '[ -z "$(squeue -h)" ] && exec "$REAL_SBATCH" "$@"\n'
        "echo 'sbatch: error: AssocMaxSubmitJobLimit' >&2; exit 1\n"
    )
    (programs / "sbatch").chmod(0o755)
    profile = cluster.attach_workspace(finished_workspace)
    search_path = finished_workspace.environment["PATH"]
    finished_workspace.environment["REAL_SBATCH"] = shutil.which("sbatch", path=search_path)
    finished_workspace.environment["PATH"] = f"{programs}:{search_path}"
    targets = DECODING, DECODING.replace("1.tsv", "2.tsv")
    output = finished_workspace.run(*targets, "--force", "--retries", "0", *profile)
    assert len(find_submissions(output)) == 2 and "Waiting for Slurm" in output


@on_slurm
def test_empty_account_is_not_guessed(cluster, finished_workspace):
    programs = finished_workspace.directory / "bin"
    programs.mkdir()
    (programs / "sacct").write_text("#!/bin/sh\necho guessed\n")
    (programs / "sacct").chmod(0o755)
    profile = cluster.attach_workspace(finished_workspace)
    finished_workspace.environment["PATH"] = f"{programs}:{finished_workspace.environment['PATH']}"
    prepare_decoding(finished_workspace)
    ((job_id, _),) = find_submissions(finished_workspace.run(DECODING, *profile))
    assert "Account=(null)" in cluster("scontrol", "show", "job", job_id)


@on_slurm
def test_slurm_options_reach_the_job(cluster, finished_workspace):
    node = cluster("sinfo", "-h", "-o", "%N").strip()
    cluster("scontrol", "update", f"NodeName={node}", "AvailableFeatures=fast")
    cluster("scontrol", "update", f"NodeName={node}", "ActiveFeatures=fast")
    options = "--qos=normal --constraint fast --nodes=1 --comment='$HOME is text'"
    prepare_decoding(finished_workspace)
    output = finished_workspace.run(
        DECODING, *cluster.attach_workspace(finished_workspace, options=options)
    )
    ((job_id, _),) = find_submissions(output)
    description = cluster("scontrol", "show", "job", job_id)
    assert "Features=fast" in description and "Comment=$HOME is text" in description


def test_without_its_scheduler_a_run_fails_and_a_dry_run_warns(workspace):
    (programs := workspace.directory / "bin").mkdir()
    for name in "bash", "which":
        (programs / name).symlink_to(shutil.which(name))
    workspace.environment["PATH"] = str(programs)
    assert "qstat is not on the PATH" in workspace.run("--profile", "sge", succeeds=False)
    assert "The site is not checked" in workspace.run("--profile", "slurm", "-n")
    (workspace.directory / "sge/site.yaml").unlink()
    assert "has no site.yaml" in workspace.run("--profile", "sge", "-n", succeeds=False)
