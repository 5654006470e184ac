"""Discovery and the check before the first job, on real schedulers in several configurations."""

import os
import re
from pathlib import Path

import pytest

from schedulers import on_both, on_sge, on_slurm
from senone.cluster.commands import SchedulerError
from senone.cluster.jobs import JobRequest
from senone.cluster.site import MAX_MINUTES, Site
from senone.cluster.site_check import complete_site, verify_request
from senone.utils.torch_install import has_gpu_build

on_stock_sge = pytest.mark.parametrize("cluster", ["sge STOCK=1"], indirect=True)


@pytest.fixture
def discover_site(cluster, monkeypatch):
    """Return a function from site.yaml's settings, each on its own line, to the completed site."""
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)

    def discover_site(**settings):
        line_numbers = {key: number for number, key in enumerate(settings, 2)}
        site = Site(cluster.name, line_numbers=line_numbers, **settings)
        return complete_site(site, is_dry_run=False, warn=print)

    return discover_site


@pytest.fixture
def install_mock(discover_site, tmp_path, monkeypatch):
    """Return a function that puts a shell script before the scheduler's command of that name."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install_mock(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)

    return install_mock


@on_stock_sge
def test_closed_qconf_needs_four_keys(discover_site, install_mock):
    install_mock("qconf", "echo 'denied: host is no admin host' >&2; exit 1")
    with pytest.raises(SchedulerError, match="give parallel_environment, memory_resources"):
        discover_site()
    site = discover_site(
        parallel_environment="smp", memory_resources=["mem_free"], gpus=0, max_minutes=9
    )
    verify_request(site, JobRequest(2, 1000, 9), "it")


@on_slurm
def test_discovery_waits_for_a_busy_master(discover_site, install_mock, tmp_path, capsys):
    install_mock(
        "squeue",
        f"rm {tmp_path}/squeue; echo 'Socket timed out on send/recv operation' >&2; exit 1",
    )
    assert discover_site().gpus == 2 and "Waiting up to 90 s" in capsys.readouterr().out


@on_stock_sge
def test_stock_grid_engine(discover_site):
    site = discover_site()
    assert (site.gpus, site.memory_resources) == (0, ["mem_free"])
    assert site.per_job_resources == ["mem_free"]  # The slots do not multiply a load value.
    job_class = site.cpu_jobs
    assert (job_class.parallel_environment, job_class.max_threads) == ("smp", 8)
    assert job_class.max_minutes == MAX_MINUTES
    verify_request(site, JobRequest(2, 1000, 60), "it")
    with pytest.raises(SchedulerError, match="no node has more than"):
        verify_request(site, JobRequest(memory_mb=10**9), "it")


@on_sge
def test_grid_engine_with_other_names_and_limits(cluster, discover_site, tmp_path):
    site = discover_site()
    assert (site.gpus, site.gpu_resource, site.gpu_per_slot) == (2, "gpu", False)
    assert (site.memory_resources, site.per_job_resources) == (["mem_free"], [])

    for name, rule in ("mpi", "$fill_up"), ("shared", "$pe_slots"):
        definition = cluster("qconf", "-sp", "smp").replace("smp", name).replace("$pe_slots", rule)
        (tmp_path / name).write_text(definition)
        cluster("qconf", "-Ap", tmp_path / name)
    cluster("qconf", "-rattr", "queue", "pe_list", "mpi shared", "all.q")
    cluster("qconf", "-mattr", "queue", "h_rt", "12:00:00", "all.q")
    cluster.edit_configuration(tmp_path, r"/^gpu /s/JOB/YES/", "-mc")
    (Path(os.environ["SGE_ROOT"]) / "default/common/sge_request").write_text("-l h_vmem=2G\n")
    site = discover_site()
    assert (site.cpu_jobs.parallel_environment, site.cpu_jobs.max_minutes) == ("shared", 720)
    assert site.memory_resources == ["h_vmem", "mem_free"]
    assert (site.gpus, site.gpu_per_slot) == (2, True)
    verify_request(site, JobRequest(3, 1000, 720, 2), "it")

    site = discover_site(max_minutes=5, gpus=1, memory_resources=["h_rss"])
    assert (site.cpu_jobs.max_minutes, site.gpus, site.memory_resources) == (5, 1, ["h_rss"])

    cluster("qconf", "-rattr", "queue", "pe_list", "mpi", "all.q")
    assert discover_site().cpu_jobs.max_threads == 1


@pytest.mark.parametrize("cluster", ["slurm typed-gpus"], indirect=True)
def test_slurm_with_a_separate_gpu_partition(cluster, discover_site, install_mock):
    site = discover_site()
    assert (site.gpus, site.gpu_jobs.queue, site.cpu_jobs.max_memory_mb) == (2, None, 16000)

    # One machine cannot have unlike nodes, so sinfo is a mock. The partitions exist for sbatch.
    node = cluster("sinfo", "-h", "-o", "%N").strip()
    cluster("scontrol", "create", "PartitionName=cards", f"Nodes={node}")
    install_mock(
        "sinfo",
        "echo 'main*|up|idle|30:00|8|16000|(null)'\n"
        "echo 'closed|up|idle|infinite|8|16000|gpu:8'\n"
        "echo 'cards|up|mix|2-00:00:00|8|16000|gpu:a100-80gb:2(S:0,1),tmp:9G'\n",
    )
    site = discover_site()
    assert (site.gpus, site.gpu_jobs.queue, site.gpu_jobs.max_minutes) == (2, "cards", 2880)
    assert (site.cpu_jobs.queue, site.cpu_jobs.max_minutes) == (None, 30)
    site = discover_site(gpu_resource="gpu:a100-80gb")
    assert site.gpu_jobs.queue == "cards"
    verify_request(site, JobRequest(2, 1000, 60, 2), "it")
    assert discover_site(queue="main").gpus == 0


@on_slurm
def test_slurm_time_limit_follows_qos_and_association(cluster, discover_site, install_mock):
    """This Slurm has no accounting database, so sacctmgr is a mock."""
    install_mock(
        "sacctmgr",
        "case $4 in\n"
        "qos) echo 'normal|00:30:00|'; echo 'free||'; echo 'long|3-00:00:00|PartitionTimeLimit';;\n"
        "user) echo lab;;\n"
        "assoc) echo 'other|02:00:00|free|free,long'; echo 'lab|||long,normal';;\n"
        "esac\n",
    )
    cluster("scontrol", "update", "PartitionName=main", "MaxTime=1440")
    assert discover_site().cpu_jobs.max_minutes == 30
    assert discover_site(account="other").cpu_jobs.max_minutes == 120
    assert discover_site(options=["--qos=free"]).cpu_jobs.max_minutes == 1440
    assert discover_site(options=["--qos", "long"]).cpu_jobs.max_minutes == 3 * 1440


@on_slurm
def test_drained_slurm_cluster_passes_the_check(cluster, discover_site):
    node = cluster("sinfo", "-h", "-o", "%N").strip()
    cluster("scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=maintenance")
    site = discover_site()
    assert site.gpus == 2
    verify_request(site, JobRequest(2, 1000, 60, 1), "it")


@on_both
def test_refusal_names_the_line_to_change(cluster, discover_site):
    if cluster.name == "sge":
        cluster("qconf", "-mattr", "queue", "h_rt", "1:00:00", "all.q")
        cases = [
            {"account": "none"},
            {"parallel_environment": "none"},
            {"memory_resources": ["ram"]},
        ]
    else:
        cluster("scontrol", "update", "PartitionName=main", "MaxTime=60")
        cases = [{"options": ["--constraint=none"]}, {"gpu_resource": "gpu:a100-80gb"}]
    cases += [{"queue": "none"}, {"options": ["--no-such-option"]}, {"options": ["stray"]}]
    cases += [{"gpu_queue": "none"}, {"gpu_resource": "card"}, {"max_minutes": 61}]
    for settings in cases:
        (key,) = settings
        request = JobRequest(2, 1000, settings.get("max_minutes", 60), int("gpu" in key))
        with pytest.raises(SchedulerError) as error:
            verify_request(discover_site(**settings), request, "it")
        assert str(error.value).splitlines()[-1].startswith(f"Change `{key}` (site.yaml:2)")
    assert not cluster.list_job_ids()


@on_stock_sge
def test_dry_run_and_run_check_the_site_before_any_job(cluster, workspace):
    profile = cluster.attach_workspace(workspace)
    assert "parallel environment smp; memory as mem_free; no GPUs" in workspace.run("-n", *profile)
    workspace.replace_text("sge/site.yaml", "options: ", "options: -l gpu_type=a100 ")
    for arguments in ["-n"], []:
        output = workspace.run(*arguments, *profile, succeeds=False)
        assert re.search(r"unknown resource.*\nChange `options` \(sge/site.yaml:9\)", output)
    assert not (workspace.results / "logs").exists()


@on_slurm
@pytest.mark.skipif(has_gpu_build(), reason="this PyTorch is a GPU build")
def test_cpu_build_of_pytorch_is_reported_with_the_install_step(cluster, workspace):
    profile = cluster.attach_workspace(workspace)
    workspace.update_config({"device": "auto"})
    output = workspace.run("-n", *profile)
    assert "dnn will not train on the site's GPUs" in output and "gpu=1" not in output
    workspace.update_config({"device": "cuda"})
    output = workspace.run("-n", *profile, succeeds=False)
    assert "CPU build. To use GPUs, run" in output and "make setup" not in output


@on_slurm
def test_plugin_option_is_refused_and_system_resources_are_checked(cluster, workspace):
    profile = cluster.attach_workspace(workspace)
    output = workspace.run("--slurm-qos", "high", *profile, succeeds=False)
    assert "--slurm-qos has no effect" in output
    workspace.update_config({"systems": {"dnn": {"resources": {"mem_mb": 99000}}}})
    output = workspace.run("-n", *profile, succeeds=False)
    assert "cannot run train.dnn" in output and "`mem_mb` in the system's `resources`" in output
