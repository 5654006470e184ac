"""Reading a config file's YAML, alone and through Snakemake."""

import re

import pytest

from senone.experiment.config_file import read_config_file
from senone.utils.errors import InputError

CORPUS = "corpus: {format: manifest, path: corpus/all.tsv}\n"
NESTED_ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
INVALID_FILES = [
    (
        "systems:\n  mono: {kind: mono\n  tri: {kind: tri}\n",
        r"config.yaml:3: invalid YAML \(expected ',' or '}'.* starts on line 2\)",
    ),
    ("systems: &s\n  a: *s\n", "config.yaml:1: this section contains an alias of itself"),
    (NESTED_ALIASES, r"config.yaml:\d+: aliases .* over 100,000 values"),
    ("systems:\n\tmono: {}\n", "config.yaml:2: invalid YAML"),
    ("jobs: 1\nseed: 2\njobs: 3\n", "config.yaml:3: 'jobs' is also on line 1"),
    ("jobs: !!python/name:os.system\n", "config.yaml:1: invalid YAML"),
    ("lm: {{path}}\n", "config.yaml:1: expected a name"),
    ("jobs: " + "[" * 5000, "config.yaml: its sections are nested too deeply"),
    ("name: caf\udce9\n", "config.yaml:1: invalid UTF-8"),
    ("", "config.yaml:1: expected `key: value` lines"),
]


def read_config_text(directory, text):
    path = directory / "config.yaml"
    path.write_text(text, errors="surrogateescape")
    return read_config_file(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("systems: {1.1: {}, 1.10: {}, no: {}}", {"systems": {"1.1": {}, "1.10": {}, "no": {}}}),
        ("name: 2027-01-07", {"name": "2027-01-07"}),
        ("a: {align_with: no, shift: no}", {"a": {"align_with": "no", "shift": False}}),
        ("sweep: {align_with: [1.10, 007]}", {"sweep": {"align_with": ["1.10", "007"]}}),
        ("network_options: {name: 5}", {"network_options": {"name": 5}}),
        ("seed: 0123", {"seed": 123}),
        ("runtime: 48:00:00", {"runtime": "48:00:00"}),
        ("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        ("\ufeffjobs: 2\r\nlm:\r\n", {"jobs": 2, "lm": None}),
    ],
)
def test_read_config_file_keeps_names_as_text_and_numbers_decimal(tmp_path, text, expected):
    assert read_config_text(tmp_path, text) == expected


@pytest.mark.parametrize(("text", "message"), INVALID_FILES, ids=range(len(INVALID_FILES)))
def test_read_config_file_names_the_line_of_an_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_config_text(tmp_path, text)


@pytest.mark.parametrize(("text", "message"), INVALID_FILES[:2], ids=["syntax", "recursion"])
def test_workflow_reports_a_yaml_error_before_snakemake_loads_the_file(workspace, text, message):
    (workspace.directory / "config.yaml").write_text(text)
    output = workspace.run("-n", succeeds=False)
    assert re.search(message, output)
    assert "Traceback" not in output


def test_workflow_plans_systems_with_numeric_and_boolean_names(workspace):
    (workspace.directory / "config.yaml").write_text(
        f"x-common: &common {{kind: mono, passes: 5}}\nname: 007\n{CORPUS}"
        "systems:\n  1.1: *common\n  1.10: *common\n  no: {kind: tri, align_with: 1.10}\n"
    )
    jobs = workspace.count_planned_jobs("--config", "jobs=3")
    trainings = {name for name in jobs if name.startswith("train_gmm")}
    assert trainings == {"train_gmm:1.1", "train_gmm:1.10", "train_gmm:no"}
    assert (jobs["align:1.10"], jobs["align:1.1"]) == (4, 0)  # Three shards and dev.
    assert "results/007/" in workspace.output.read_text()
