"""Every setting reruns the stages that read it, or nothing if it is an execution setting.

The settings come from the config classes. Nothing is trained: the outputs are empty files, and
`snakemake --touch` writes their records.
"""

import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, get_args, get_origin

import pytest
import yaml

from senone.config.base import Role, is_config_class, merge_settings
from senone.config.experiment import ExperimentConfig
from senone.experiment.config_loader import resolve_config
from senone.experiment.plan import create_plan
from senone.experiment.system_kinds import SYSTEM_KINDS
from senone.experiment.validation import list_writable_settings, list_writable_types
from senone.utils.errors import InputError
from workspace import ROOT

BASE_SYSTEMS = {
    "mono": {"kind": "mono"},
    "tri": {"kind": "tri", "align_with": "mono"},
    "sat": {"kind": "sat", "align_with": "mono"},
    "dnn": {"kind": "frame", "align_with": "mono"},
}
BASE_CONFIG = {
    "name": "small",
    "jobs": 1,
    "corpus": {"format": "tidigits", "path": str(ROOT / "demo/corpus"), "labels": "old.txt"},
    "systems": BASE_SYSTEMS,
}
# What a setting may need before it is valid. Each is tested on the first context that accepts it.
CONTEXTS = [
    {},
    {"features": {"kind": "mfcc"}},
    {"network": "cnn1d"},
    {"network": "tdnn"},
    {"network": "dnn"},
    {"network": "lstm"},
    {"network": "mine:Net"},
    {"schedule": "halving"},
    {"start_from": "dnn", "network": "dnn"},
    {"align_with": "sat"},
    {"input": {"type": "transf", "matrix": "old.txt"}},
    {"speech": {"detect": False}},
]
REQUIRED_VALUES = {"align_with": "mono", "model": "results/stored/tri/model"}
STRING_VALUES = ["tri", "dnn", "tdnn", "4"]
PATH_VALUES = ["new.txt", "new.wav", "results/stored/sat/model"]


def iter_leaf_settings(cls, section_keys=()):
    """Yield the keys that lead to each setting, and the setting."""
    for item in list_writable_settings(cls):
        member = list_writable_types(item)[0]
        if is_config_class(member):
            yield from iter_leaf_settings(member, (*section_keys, item.key))
        else:
            yield (*section_keys, item.key), item


def iter_candidate_values(member, item):
    if get_origin(member) is Literal:
        yield from get_args(member)
    elif get_origin(member) is tuple:
        yield from ([value] for value in iter_candidate_values(get_args(member)[0], item))
    elif get_origin(member) is Mapping:
        yield {"option": 1}
    elif is_config_class(member):
        yield {keys[0]: 1 for keys, leaf in iter_leaf_settings(member) if leaf.type is int}
    elif member is bool:
        yield from (True, False)
    elif member in (int, float):
        yield from (3, 1, 4, 0.25, 0.75, 8000)
    elif member is str:
        yield from PATH_VALUES if item.role is Role.PATH else STRING_VALUES


def find_change(config, section_keys, item):
    """Return `config` with another valid value of the setting, or None if there is none."""
    try:
        resolved = resolve_config(config)
    except InputError:
        return None
    for member in list_writable_types(item):
        for value in iter_candidate_values(member, item):
            change = value
            for key in reversed(section_keys):
                change = {key: change}
            changed_config = merge_settings(config, change)
            try:
                if resolve_config(changed_config) == resolved:
                    continue
                if item.role is Role.PATH:
                    create_plan(changed_config)  # It opens the files.
            except InputError:
                continue
            return changed_config
    return None


def find_system_change(kind, keys, item):
    """Return a system of this kind before and after a change to the setting."""
    writable_keys = {item.key for item in list_writable_settings(SYSTEM_KINDS[kind])}
    system = {key: value for key, value in REQUIRED_VALUES.items() if key in writable_keys}
    system["kind"] = kind
    if keys[0] == "export_options":
        system["export"] = "htk_features"
    for context in CONTEXTS:
        config = merge_settings(BASE_CONFIG, {"systems": {"tested": system | context}})
        if changed_config := find_change(config, ("systems", "tested", *keys), item):
            return system | context, changed_config["systems"]["tested"]
    pytest.fail(f"No valid change to {kind}'s {'.'.join(keys)}. Extend CONTEXTS or the values.")


def run_dry(workspace, config):
    (workspace.directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return workspace.run("-n")


def parse_planned_rules(output):
    """Return the rules that a dry run plans, by system. Those without a system are under None."""
    rules = defaultdict(set)
    for rule, body in re.findall(r"rule (\w+):\n((?:    .*\n)+)", output):
        system = re.search(r"wildcards: system=([^,\n]+)", body)
        rules[system and system[1]].add(rule.removesuffix("_network"))
    return rules


def simulate_run(workspace, config):
    """Make the experiment look finished, and return the rules that a real run would have run."""
    output = run_dry(workspace, config)
    for paths in re.findall(r"^    output: (.*)", output, re.MULTILINE):
        for path in paths.split(", "):
            (workspace.directory / path).parent.mkdir(parents=True, exist_ok=True)
            if "/export/" in path:
                (workspace.directory / path).mkdir()
            else:
                (workspace.directory / path).touch()
    (workspace.results / "scores.tsv").write_text("system\tset\tmetric\tvalue\n")
    workspace.run("--touch", "--forceall")
    return parse_planned_rules(output)


@pytest.fixture
def input_workspace(workspace, monkeypatch):
    """The current directory, with the files that the tested values name."""
    monkeypatch.chdir(workspace.directory)
    # `--touch` would pause for 0.1 s after each file.
    no_pause = "import snakemake.executors.touch as touch; touch.Executor.SLEEPING_TIME = 0\n"
    workspace.replace_text("workflow/rules/run.smk", "PLAN = ", f"{no_pause}PLAN = ")
    archive = ROOT / "tests/stored/4/experiment.tar.xz"
    models = [f"./results/stored/{name}/model" for name in ("tri", "sat")]
    subprocess.run(["tar", "--no-same-owner", "-xf", archive, *models], check=True)
    for name in "old.txt", "new.txt":
        (workspace.directory / name).write_text(name)
    shutil.copy(next(workspace.directory.glob("corpus/*.wav")), "new.wav")
    return workspace


@pytest.mark.long
@pytest.mark.parametrize("kind", sorted(SYSTEM_KINDS))
def test_each_system_setting_reruns_its_stages(input_workspace, kind):
    """One experiment has a system for each setting, so that one dry run tests them all."""
    old_systems, new_systems, roles = {}, {}, {}
    for keys, item in iter_leaf_settings(SYSTEM_KINDS[kind]):
        if keys != ("kind",):
            name = ".".join(["change", *keys])
            old_systems[name], new_systems[name] = find_system_change(kind, keys, item)
            roles[name] = item.role
    old_config = merge_settings(BASE_CONFIG, {"systems": old_systems})
    new_config = BASE_CONFIG | {"systems": BASE_SYSTEMS | new_systems}
    all_rules = simulate_run(input_workspace, old_config)

    planned_rules = parse_planned_rules(run_dry(input_workspace, new_config))
    assert not any("decode" in planned_rules[name] for name in BASE_SYSTEMS)
    old_plan = create_plan(old_config)
    new_plan = create_plan(new_config)
    for name, role in roles.items():
        assert bool(planned_rules[name]) == (role is not Role.EXECUTION), name
        for stage in old_plan.list_stages(name):
            rule = stage.removesuffix("_network")
            old_stage_config = old_plan.get_stage_config(stage, name)
            is_changed = old_stage_config != new_plan.get_stage_config(stage, name)
            if is_changed and rule in all_rules[name] and role is Role.RESULT:
                assert rule in planned_rules[name], (name, stage)


@pytest.mark.long
def test_each_experiment_setting_reruns_its_stages(input_workspace):
    config = BASE_CONFIG | {"systems": {"mono": {"kind": "mono"}, "labeled": {"kind": "frame"}}}
    simulate_run(input_workspace, config)
    for keys, item in iter_leaf_settings(ExperimentConfig):
        # These select the corpus's files. test_reruns.py changes and moves such files.
        if keys[0] == "corpus" and item.role is Role.PATH:
            continue
        changed_config = find_change(config, keys, item)
        assert changed_config, keys
        planned_rules = parse_planned_rules(run_dry(input_workspace, changed_config))
        assert bool(planned_rules) == (item.role is not Role.EXECUTION), keys
