"""Read a config file without YAML's implicit conversions: names stay text, numbers decimal.

YAML 1.1 reads `no` as False, `1.10` as 1.1, `0123` as 83 and `48:00:00` as 172,800.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from senone.utils.errors import InputError
from senone.utils.yaml_nodes import compose_yaml, describe_yaml_error

ANCHOR_KEY_PREFIX = "x-"  # A top-level key with it only holds anchors.
# The settings whose values are, or can be, names of experiments, corpora or systems.
_NAME_KEYS = ("name", "align_with", "tree", "start_from", "input_from", "append")
_USER_OPTIONS_KEY = "network_options"  # Its keys are the user's, so `_NAME_KEYS` do not apply.
_NULL_TAG = "tag:yaml.org,2002:null"


def read_config_file(path: Path) -> dict[str, Any] | None:
    """Return the settings, or None if only Snakemake can read the file, as with a YTE template."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line_number}: invalid UTF-8. Save the file as UTF-8.") from None
    with suppress(ValueError, RecursionError):
        json.loads(text)
        if "\t" in text:  # Unlike YAML, JSON may be indented with tabs.
            return None
    root = compose_yaml(text, path)
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}:1: expected `key: value` lines, such as `name: my_experiment`.")
    if any(key_node.value == "__use_yte__" for key_node, _ in root.value):
        return None
    try:
        settings: dict[str, Any] = _convert_node(root, yaml.SafeLoader(""))
    except yaml.YAMLError as error:
        raise InputError(describe_yaml_error(error, path)) from None
    return settings


def _convert_node(
    node: yaml.Node, loader: yaml.SafeLoader, is_name: bool = False, is_user_option: bool = False
) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, loader, is_name, is_user_option) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        loader.flatten_mapping(node)  # Applies `<<`.
        section = {}
        for key_node, value_node in node.value:
            key = key_node.value
            has_name = key in _NAME_KEYS and not is_user_option
            has_user_options = is_user_option or key.startswith(_USER_OPTIONS_KEY)
            section[key] = _convert_node(value_node, loader, has_name, has_user_options)
        return section
    if node.tag == _NULL_TAG:
        return None
    is_clock_time = ":" in node.value and node.tag.endswith((":int", ":float"))
    if is_name or is_clock_time or node.tag.endswith(":timestamp"):
        return node.value
    if node.tag.endswith(":int") and re.fullmatch(r"[-+]?\d+", node.value):
        return int(node.value)
    return loader.construct_object(node)
