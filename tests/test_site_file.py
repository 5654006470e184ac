"""Reading site.yaml, and what its settings become for qsub and sbatch."""

from dataclasses import replace

import pytest

from senone.cluster.jobs import JobRequest
from senone.cluster.options import split_options
from senone.cluster.sge import submission as sge_submission
from senone.cluster.site import JobClass, Site
from senone.cluster.site_file import PARSERS, read_site
from senone.cluster.slurm import submission as slurm_submission
from senone.utils.errors import InputError
from workspace import ROOT


@pytest.fixture
def parse_site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def parse_site(text, scheduler="slurm"):
        path = tmp_path / "site.yaml"
        path.write_text(f"scheduler: {scheduler}\n{text}\n")
        return read_site(path.relative_to(tmp_path))

    return parse_site


@pytest.mark.parametrize("scheduler", ["sge", "slurm"])
def test_shipped_site_leaves_everything_to_discovery(scheduler):
    site = read_site(ROOT / f"profiles/{scheduler}/site.yaml")
    assert replace(site, path="site.yaml", line_numbers={}) == Site(scheduler)


@pytest.mark.parametrize(
    "text", ["2880", "02880", "48:00:00", "'48:00:00'", "2-00:00:00", "2-0", "48h", "2 Days"]
)
def test_time_limit_is_read_in_each_notation(parse_site, text):
    assert parse_site(f"max_minutes: {text}").max_minutes == 2880


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("account: 0123", "account", "0123"),
        ("queue: no", "queue", "no"),
        ("queue: [short, long]", "queue", "short,long"),
        ("queue: short, long", "queue", "short,long"),
        ("options: -pgpu --qos high", "queue", "gpu"),
        ("options: [--qos=high, --nodes=1]", "options", ["--qos=high", "--nodes=1"]),
        ("options:\n  --qos=high\n  --nodes=1", "options", ["--qos=high", "--nodes=1"]),
        ("memory_resources: mem_free, ram_free", "memory_resources", ["mem_free", "ram_free"]),
        ("memory_resources: []", "memory_resources", []),
        ("memory_per_slot: No", "memory_per_slot", False),
        ("gpus: None", "gpus", 0),
        ("gpu_resource: gpu:a100-80gb", "gpu_resource", "gpu:a100-80gb"),
    ],
)
def test_values_are_read_as_typed(parse_site, text, key, expected):
    assert getattr(parse_site(text), key) == expected


def test_windows_file_is_read(tmp_path):
    path = tmp_path / "site.yaml"
    path.write_bytes(b"\xef\xbb\xbfscheduler: SGE\r\n\r\nqueue: all.q\r\n")
    site = read_site(path)
    assert (site.scheduler, site.queue, site.line_numbers["queue"]) == ("sge", "all.q", 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("queue: gpu.q\nqueue:", "site.yaml:3: 'queue' is also on line 2"),
        ("max_minutes: 48:00", "site.yaml:2: max_minutes: '48:00' is not an unambiguous"),
        ("\ngpu_qeueu:", "site.yaml:3: gpu_qeueu: unknown key. Did you mean 'gpu_queue'?"),
        ("partition: gpu", "site.yaml:2: partition: unknown key. Did you mean 'queue'?"),
        ("gpus: two", "site.yaml:2: gpus: found 'two'"),
        ("options: a: b", "site.yaml:2: invalid YAML"),
        ("queue: {a: b}", "site.yaml:2: queue: expected one value"),
        ("options: --job-name=mine", "Remove --job-name from `options` (site.yaml:2)"),
        ("options: --job mine", "Remove --job-name"),
        ("gpu_options: -Jmine", "Remove --job-name from `gpu_options` (site.yaml:2)"),
        ("queue: a\noptions: -p b", "`queue` (site.yaml:2) is 'a', but `options` (site.yaml:3)"),
    ],
)
def test_error_names_the_line(parse_site, text, message):
    with pytest.raises(InputError) as error:
        parse_site(text)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-M o'neil@a.org -A d'arcy", ["-M", "o'neil@a.org", "-A", "d'arcy"]),
        ("""--comment="a b" -C 'x|y' $HOME""", ["--comment=a b", "-C", "x|y", "$HOME"]),
        ("""-l 'h=a*',b="c d" a\\ b""", ["-l", "h=a*,b=c d", "a b"]),
        ('''-M "o'neil@a.org"''', ["-M", "o'neil@a.org"]),
    ],
)
def test_options_stay_text(text, expected):
    assert split_options(text) == expected


def test_qsub_options():
    site = Site("sge", account="asr", options=["-p", "-5"], gpu_options=["-l", "a100"])
    site = replace(
        site,
        memory_resources=["slot", "job"],
        per_job_resources=["job"],
        gpu_resource="ngpus",
        gpu_per_slot=True,
        cpu_jobs=JobClass("all.q"),
        gpu_jobs=JobClass("gpu.q", "threads"),
    )
    gpu_options = sge_submission.build_options(site, JobRequest(3, 1000, 90, 2))
    assert " ".join(gpu_options) == (
        "-l slot=334M,job=1000M,h_rt=5400,ngpus=0.66666 -pe threads 3 -q gpu.q -P asr -p -5 -l a100"
    )
    cpu_options = sge_submission.build_options(site, JobRequest(1, 5, 1))
    assert " ".join(cpu_options) == "-l slot=5M,job=5M,h_rt=60 -q all.q -P asr -p -5"


def test_sbatch_options():
    site = Site("slurm", gpu_resource="gpu:a100-80gb", gpu_jobs=JobClass("gpu"))
    site = replace(site, options=["--gres", "tmp:9G", "--mem-per-cpu=2G"])
    options = slurm_submission.build_options(site, JobRequest(4, 1000, 90, 2))
    assert " ".join(options) == (
        "--nodes=1 --cpus-per-task=4 --time=90 --gres=tmp:9G,gpu:a100-80gb:2 --partition=gpu "
        "--mem-per-cpu=2G"
    )


def test_manual_describes_every_site_key():
    manual = (ROOT / "docs/clusters.md").read_text()
    assert [key for key in PARSERS if f"`{key}`" not in manual] == []
