"""Resolve config snippets."""

import yaml

from senone.experiment.config_loader import resolve_config

BASE = "name: x\ncorpus: {format: sphinx, path: .}\n"
MONO = "systems:\n  mono: {kind: mono}\n"


def resolve_text(text):
    """Resolve the YAML `text`, with a name and a corpus added."""
    return resolve_config(yaml.safe_load(BASE + text))


def resolve_system(settings):
    """Resolve one system, which may name the systems `mono` and `sat`."""
    systems = {"mono": {"kind": "mono"}, "sat": {"kind": "sat", "align_with": "mono"}}
    config = yaml.safe_load(BASE) | {"systems": systems | {"tested": settings}}
    return resolve_config(config).systems["tested"]
