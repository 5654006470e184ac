"""Validation of a config, the resolution of its defaults, and the files generated from it."""

import json
import re
import runpy
import subprocess
import sys

import jsonschema
import pytest
import yaml

from configs import BASE, MONO, resolve_system, resolve_text
from senone.config.architectures import ARCHITECTURES, LayerStackConfig, create_architecture
from senone.config.base import config_class, declare_setting, is_config_class
from senone.config.experiment import ExperimentConfig
from senone.experiment.config_loader import resolve_config
from senone.experiment.system_kinds import SYSTEM_KINDS
from senone.experiment.validation import list_writable_settings, validate_settings
from senone.utils.errors import InputError
from workspace import ROOT

NETWORK = MONO + "  n: {kind: frame, align_with: mono"
SECOND_NETWORK = NETWORK + ", width: 64}\n  m: {kind: frame, align_with: mono"
AFTER_SAT = {"kind": "frame", "align_with": "sat"}
GENERATOR = runpy.run_path(str(ROOT / "docs/settings.py"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lexicom: a", "lexicom: unknown key. Did you mean 'lexicon'?"),
        ("system: {}", "system: unknown key. Did you mean 'systems'?"),
        ("jobs: many", "jobs: expected an integer, got 'many'."),
        ("jobs: true", "jobs: expected an integer, got True."),
        ("jobs: 0", "jobs: expected at least 1, got 0."),
        ("scratch: 3", "scratch: expected true or false or a string"),
        ("name: ../up", "name: '../up' cannot name a directory."),
        ("name: 7", "name: expected a string (in quotes if need be), got 7."),
        (
            "corpus: {format: sphynx}",
            "corpus.format: unknown value 'sphynx'. Did you mean 'sphinx'",
        ),
        ("corpus: {format: sphinx}", "corpus.path: "),
        ("corpus: {path: .}", "corpus.format: missing; add it. The corpus's layout."),
        ("corpus: {format: htk, also: [{pth: a}]}", "corpus.also.0.pth: unknown key. Did you mean"),
        ("corpus: {format: sphinx, path: ., trains: false}", "corpus.trains: unknown key."),
        ("corpus: {format: sphinx, path: ., labels: nothing}", "corpus.labels: "),
        ("lm: a\nlm_text: b", "lm_text: only an estimated language model"),
        ("systems: [mono]", "systems: expected a section of `key: value` pairs, got ['mono']."),
        ("systems: {a: {}}", "systems.a.kind: missing; add it."),
        ("systems: {a: {kind: mano}}", "Did you mean 'mono'?"),
        ("systems: {corpus: {kind: mono}}", "systems.corpus: this name is reserved"),
        ("systems: {a: {kind: mono}, A: {kind: mono}}", "systems.A: this name is reserved, or"),
        (
            "systems: {a: {kind: mono, features: {band: 3}}}",
            "systems.a.features.band: unknown key. Did you mean 'bands'?",
        ),
        (
            "systems: {a: {kind: mono, gaussians: lots}}",
            "systems.a.gaussians: expected an integer or 'auto', got 'lots'.",
        ),
        (
            "systems: {a: {kind: mono, smoothing: .nan}}",
            "systems.a.smoothing: expected a number, got 'nan'.",
        ),
        ("systems: {a: {kind: mono, beams: [1, 0]}}", "systems.a.beams.1: expected more than 0"),
        ("systems: {a: {kind: mono, beams: []}}", "systems.a.beams: expected at least 1 item"),
        ("systems: {a: {kind: mono, sweep: {gausians: [1]}}}", "Did you mean 'gaussians'?"),
        ("systems: {a: {kind: mono, sweep: {seed: 1}}}", "sweep.seed: expected a list of distinct"),
        ("systems: {a: {kind: mono, sweep: {kind: [tri]}}}", "the kind cannot be swept"),
        ("systems: {a: {kind: mono, resources: {runtime: soon}}}", "systems.a.resources.runtime:"),
        (MONO + "  t: {kind: tri}", "systems.t.align_with: missing; add it."),
        (
            MONO + "  t: {kind: tri, align_with: mon}",
            "systems.t.align_with: there is no system 'mon'. Did you mean 'mono'?",
        ),
        (MONO + "  t: {kind: tri, align_with: t}", "t -> t is a cycle. Choose from: mono."),
        (MONO + "  x: {kind: xvector}\n  t: {kind: tri, align_with: x}", "'x' has no HMM"),
        (MONO + "  n: {kind: frame}", "systems.n.align_with: missing; add it."),
        (NETWORK + "}\n  a: {kind: adapted, align_with: n}", "`start_from: n`"),
        (NETWORK + ", start_from: mono}", "'mono' is a GMM"),
        (NETWORK + ", append: mono}", "systems.n.append: expected an `xvector` system or a file"),
        (NETWORK + ", chunks: {minibatch: 16:32}}", "(in quotes if need be), got 992."),
        (NETWORK + ", chunks: {minibatch: '64:32'}}", "chunks.minibatch: cannot read '64:32'"),
        (NETWORK + ", chunks: {frames: 8, overlap: 8}}", "systems.n.chunks.overlap: must"),
        (NETWORK + ", network: ltsm}", "unknown value 'ltsm'. Did you mean 'lstm'?"),
        (NETWORK + ", network: lstm, chunks: {frames: 1}}", "cannot train on single frames"),
        (NETWORK + ", network: cnn1d, features: {kind: mfcc}}", "needs plain filterbanks"),
        (NETWORK + ", input: {type: transf}}", "'mono' has no LDA"),
        (NETWORK + ", keep_layers: 2}", "as `start_from`"),
        (NETWORK + ", export: htk_bottleneck}", "there is no bottleneck"),
        (NETWORK + ", export: htk_feature}", "export.0: unknown value 'htk_feature'. Did you mean"),
        (NETWORK + ", halving: {momentum: 0.9}}", "only `schedule: halving`"),
        (NETWORK + ", splice: [1, 1]}", "systems.n.splice: expected a list without repeated items"),
        (NETWORK + ", splice: -1}", "systems.n.splice: expected at least 0, got -1."),
        (NETWORK + ", plain_bands: 2}", "expected a value other than 1 or 2, got 2."),
        (NETWORK + ", width: 1000000}", "systems.n.width: expected at most 16384, got 1000000."),
        ("systems: {s: {kind: sequence, chunks: {frames: 150}}}", "split only with alignments"),
        ("systems: {s: {kind: sequence}, n: {kind: frame, align_with: s}}", "'s' has no tree for"),
        ("systems: {p: {kind: pretrained, model: nowhere}}", "systems.p.model: nowhere"),
    ],
)
def test_error_names_the_key_and_the_remedy(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve_text(text)


def test_all_errors_of_a_section_are_reported_together():
    with pytest.raises(InputError) as error:
        resolve_text("jobs: 0\nsead: 1\ndevice: gpu")
    keys = {line.partition(":")[0] for line in str(error.value).splitlines()}
    assert keys == {"jobs", "sead", "device"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SECOND_NETWORK + ", start_from: n, network: lstm}", "m.network: got 'lstm', but this"),
        (SECOND_NETWORK + ", start_from: n, features: {bands: 80}}", "m.features.bands: got 80"),
        (SECOND_NETWORK + ", start_from: n, width: 32}", "inherits 64 from 'n'"),
        (SECOND_NETWORK + ", start_from: n, layers: 2}", "m.layers: got 2"),
        (SECOND_NETWORK + ", input_from: n, splice: 3}", "m.splice: got 3"),
        (NETWORK + ", adapted: true, deltas: 1}", "n.deltas: got 1"),
        (NETWORK + ", network: 'mine:Net', width: 9}", "n.width: `network: mine:Net` does not use"),
        (NETWORK + ", filters: 9}", "n.filters: `network: dnn` does not use"),
        (NETWORK + ", network_options: {a: 1}}", "n.network_options: `network: dnn` does not use"),
        (NETWORK + ", plain_bands: 20}", "n.plain_bands: this needs an `adapted` network"),
        (NETWORK + ", features: {coefficients: 13}}", "n.features.coefficients: only `kind: mfcc`"),
        (
            NETWORK + ", features: {kind: mfcc}, augment: {band_shift: 1}}",
            "n.augment.band_shift: this applies only to `fbank`",
        ),
        (
            "systems: {a: {kind: mono, features: {coefficients: 30}}}",
            "a.features.coefficients (30) must be at most features.bands (23).",
        ),
        (NETWORK + ", filters: 9, sweep: {network: [dnn, tdnn]}}", "filters: `network: dnn` does"),
    ],
)
def test_setting_that_would_be_replaced_or_ignored_is_refused(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve_text(text)


@pytest.mark.parametrize(
    "text",
    [
        SECOND_NETWORK + ", start_from: n, width: 64, layers: auto, features: {bands: 40}}",
        SECOND_NETWORK + ", start_from: n, keep_layers: 1, layers: 5, bottleneck: 8}",
        SECOND_NETWORK + ", input_from: n, network: lstm, width: 32}",
        NETWORK + ", features: {kind: mfcc}, augment: {band_shift: 0}}",
        NETWORK + ", filters: 9, sweep: {network: [dnn, cnn1d]}}",
        "systems: {a: {kind: mono, features: {bands: 10}}}",
    ],
)
def test_setting_that_is_honoured_is_accepted(text):
    resolve_text(text)


def test_huge_sweep_is_refused_before_its_expansion():
    sweep = {key: list(range(10, 1010)) for key in ("seed", "passes", "gaussians")}
    with pytest.raises(InputError, match="1000000000 systems, but the limit is 1000"):
        resolve_text(yaml.safe_dump({"systems": {"m": {"kind": "mono", "sweep": sweep}}}))


def test_spellings_of_a_value_resolve_alike():
    written = "  1: {kind: Frame, align_with: mono, learning_rate: 1e-3, epochs: 2.0, speeds: 1,"
    written += " network: TDNN, chunks: {frames: '9, 6'}}\ndevice: CPU\nreport_audio: 'true'"
    canonical = "  '1': {kind: frame, align_with: mono, learning_rate: 0.001, epochs: 2, speeds:"
    canonical += " [1.0], network: tdnn, chunks: {frames: [9, 6]}}\ndevice: cpu\nreport_audio: true"
    assert repr(resolve_text(MONO + written)) == repr(resolve_text(MONO + canonical))


def test_system_overrides_experiment_which_overrides_kind():
    text = "seed: 1\nfeatures: {bands: 30, dither: 0}\n"
    systems = resolve_text(text + NETWORK + ", seed: 2, features: {dither: 2}}").systems
    actual = [
        (system.seed, system.features.kind, system.features.mel_bin_count, system.features.dither)
        for system in systems.values()
    ]
    assert actual == [(1, "mfcc", 30, 0), (2, "fbank", 30, 2)]


@pytest.mark.parametrize(
    ("settings", "is_adapted"),
    [
        ({}, True),
        ({"network": "TDNN", "splice": 3}, True),
        ({"export": "kaldi_posteriors"}, True),
        ({"network": "cnn2d"}, False),
        ({"deltas": 2}, False),
        ({"normalise": "mean"}, False),
        ({"augment": {"band_shift": 2}}, False),
        ({"adapted": False}, False),
    ],
)
def test_network_after_sat_is_adapted_unless_it_needs_other_features(settings, is_adapted):
    system = resolve_system(AFTER_SAT | settings)
    assert bool(system.use_adapted_features) == is_adapted
    assert system.features.kind == ("mfcc" if is_adapted else "fbank")


@pytest.mark.parametrize(
    "settings",
    [
        {"export": []},
        {"deltas": 0},
        {"delta_window": 2},
        {"normalise": "mean_and_variance"},
        {"input": {"type": "plain"}},
        {"features": {}},
    ],
)
def test_written_default_leaves_a_network_after_sat_unchanged(settings):
    assert resolve_system(AFTER_SAT | settings) == resolve_system(AFTER_SAT)


def test_sweep_makes_one_system_per_combination():
    text = "systems: {m: {kind: mono, sweep: {seed: [1, 2], decode.beam: [9, 11]}}}"
    systems = resolve_text(text).systems
    combinations = [(1, 9), (1, 11), (2, 9), (2, 11)]
    assert list(systems) == [f"m-seed-{seed}-decode.beam-{beam}" for seed, beam in combinations]
    assert [(system.seed, system.decode.beam) for system in systems.values()] == combinations


def test_new_architecture_needs_only_a_config_class(monkeypatch):
    @config_class
    class AttentionConfig(LayerStackConfig):
        name = "attention"
        default_settings = {"frame": {"splice": 0}}  # noqa: RUF012

        head_count: int = declare_setting(default=4, key="heads", minimum=1)

    monkeypatch.setitem(ARCHITECTURES, "attention", AttentionConfig)
    settings = {"kind": "frame", "align_with": "mono", "network": "attention", "width": 32}
    system = resolve_system(settings | {"network_options": {"heads": "8"}})
    architecture = create_architecture(system.resolve_auto_sizes(hours=1).to_params())
    assert (system.splice, architecture.width, architecture.head_count) == (0, 32, 8)
    with pytest.raises(
        InputError, match=r"network_options\.head: unknown key. Did you mean 'heads"
    ):
        resolve_system(settings | {"network_options": {"head": 8}})


@pytest.mark.parametrize("kind", sorted(SYSTEM_KINDS.keys() - {"pretrained"}))
def test_resolved_system_is_canonical_and_survives_json(kind):
    """A default such as `1` for a number would make `1.0` in a config a cause for reruns."""
    system_class = SYSTEM_KINDS[kind]
    keys = {item.key for item in list_writable_settings(system_class)}
    variants = [{"align_with": "sat"} if "align_with" in keys else {}]
    if "schedule" in keys:
        variants += [{"align_with": "mono", "network": name} for name in ARCHITECTURES]
        variants += [{"align_with": "mono", "schedule": "halving"}]
    if kind == "sequence":
        variants += [{"loss": "ml"}]
    for variant in variants:
        system = resolve_system({"kind": kind} | variant)
        settings = json.loads(json.dumps(system.to_dict()))
        assert system_class.from_dict(settings) == system
        settings["features"].pop("beside", None)
        settings = {key: value for key, value in settings.items() if key in keys}
        validated = validate_settings(system_class, settings)
        assert json.dumps(validated, sort_keys=True) == json.dumps(settings, sort_keys=True)


def test_config_classes_import_no_heavy_library():
    code = (
        "import importlib, pkgutil, sys, senone.config\n"
        "for module in pkgutil.iter_modules(senone.config.__path__):\n"
        "    importlib.import_module(f'senone.config.{module.name}')\n"
        "assert not sys.modules.keys() & {'torch', 'numba', 'numpy', 'pydantic'}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_setting_has_a_description():
    classes = [ExperimentConfig, *SYSTEM_KINDS.values()]
    for cls in classes:
        for item in list_writable_settings(cls):
            assert item.description, (cls, item.key)
            classes += filter(is_config_class, GENERATOR["list_item_types"](item))


def test_generated_files_are_current():
    hint = "Run `python docs/settings.py`."
    assert GENERATOR["PAGE_PATH"].read_text("utf-8") == GENERATOR["generate_page"](), hint
    assert GENERATOR["SCHEMA_PATH"].read_text("utf-8") == GENERATOR["generate_schema"](), hint


def test_json_schema_agrees_with_the_validation():
    validator = jsonschema.Draft202012Validator(json.loads(GENERATOR["generate_schema"]()))
    for path in ROOT.glob("config/*.yaml"):
        # Editors read 1e-5 as a number, but PyYAML needs 1.0e-5.
        config = yaml.safe_load(re.sub(r" (\d)e-", r" \1.0e-", path.read_text()))
        validator.validate(config)
        resolve_config(config | yaml.safe_load(BASE))
    for text in "jobs: 0", "lexicom: a", NETWORK + ", width: lots}", MONO + "  t: {kind: tri}":
        assert not validator.is_valid(yaml.safe_load(BASE + text))


def test_documented_default_features_of_a_speaker_system_are_accepted():
    features = {"kind": "fbank", "bands": 60, "coefficients": 30, "high_hz": -400, "energy": True}
    expected = resolve_system({"kind": "xvector"})
    assert resolve_system({"kind": "xvector", "features": features}) == expected
