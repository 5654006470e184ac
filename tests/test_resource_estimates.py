"""What jobs request from a scheduler."""

import re
from typing import NamedTuple

import pytest

from configs import resolve_system
from senone.nnet.input_transform import InputTransformConfig
from senone.nnet.network import NetworkConfig, create_network
from senone.speaker.embedder import Embedder, EmbedderConfig


class Request(NamedTuple):
    threads: int
    minutes: int
    memory_mb: int


def read_training_requests(workspace, *arguments):
    """Return each training's request, by system, from a dry run."""
    requests = {}
    output = workspace.run("-n", *arguments)
    for job_text in re.findall(r"rule train_\w+:\n((?:    .*\n)+)", output):
        patterns = r"threads: (\d+)", r"runtime=(\d+)", r"mem_mb=(\d+)"
        amounts = [int(re.search(pattern, job_text)[1]) for pattern in patterns]
        requests[re.search(r"system=(\w+)", job_text)[1]] = Request(*amounts)
    return requests


def assert_weight_count_is_estimated(system, module):
    estimate = system.estimate_workload(hours=1, systems={}).weight_count
    assert 0.7 < estimate / sum(weights.numel() for weights in module.parameters()) < 1.5


def test_requests_follow_size_epochs_and_resources(workspace):
    tiny = {"kind": "frame", "align_with": "tri", "width": 16, "epochs": 1}
    large = tiny | {"width": 1024, "layers": 24}
    systems = {
        "tiny": tiny,
        "large": large,
        "long": large | {"epochs": 2000},
        "fixed": large | {"resources": {"mem_mb": 777, "runtime": "2h", "threads": 3}},
        "mono": {"resources": {"runtime": 5}},
    }
    workspace.update_config({"systems": systems})
    requests = read_training_requests(workspace, "--cores", "16")
    assert requests["tiny"].minutes < 20
    assert requests["long"].minutes > 300
    assert requests["large"].memory_mb > requests["tiny"].memory_mb + 800
    assert requests["large"].memory_mb == requests["long"].memory_mb
    assert requests["fixed"] == Request(threads=3, minutes=120, memory_mb=777)
    assert requests["mono"].minutes == 5


def test_unquoted_clock_time_is_read_as_a_duration(workspace):
    resources = "kind: mono\n    resources: {runtime: 48:00:00}"
    workspace.replace_text("config.yaml", "kind: mono", resources)
    assert read_training_requests(workspace)["mono"].minutes == 48 * 60


@pytest.mark.parametrize("network", ["dnn", "lstm", "blstm", "tdnn"])
def test_weight_count_of_an_acoustic_network_is_estimated(network):
    sizes = {"network": network, "layers": 6, "width": 512}
    system = resolve_system({"kind": "frame", "align_with": "mono"} | sizes)
    config = NetworkConfig(
        input_transform=InputTransformConfig(40, (-2, -1, 0, 1, 2)),
        output_dim=700,
        layers=system.resolve_auto_sizes(hours=1),
    )
    assert_weight_count_is_estimated(system, create_network(config))


@pytest.mark.parametrize("network", ["tdnn", "ecapa"])
def test_weight_count_of_a_speaker_network_is_estimated(network):
    system = resolve_system({"kind": "xvector", "network": network, "width": 512})
    assert_weight_count_is_estimated(
        system, Embedder(EmbedderConfig(network, 61, 512, 192)).encoder
    )
