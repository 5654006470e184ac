"""Generate docs/settings.md and the config's JSON schema from the config classes.

Run `python docs/settings.py` after a change to a setting.
"""

import inspect
import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from senone.config.architectures import ARCHITECTURES
from senone.config.base import Bounds, Config, Role, Setting, is_config_class, serialize_value
from senone.config.experiment import ExperimentConfig
from senone.experiment.config_loader import DEFAULT_SYSTEMS
from senone.experiment.sweeps import MAX_NAME_LENGTH, MAX_SYSTEM_COUNT, NAME_PATTERN
from senone.experiment.system_kinds import SYSTEM_KINDS
from senone.experiment.systems.network import NetworkSystem
from senone.experiment.validation import list_writable_settings, list_writable_types

ROOT = Path(__file__).resolve().parents[1]
PAGE_PATH = ROOT / "docs/settings.md"
SCHEMA_PATH = ROOT / "workflow/schemas/config.schema.json"

INTRODUCTION = """# Every setting

`settings.py` generates this page, and a [JSON schema](../workflow/schemas/config.schema.json) for
editors, from the config classes. The [guide to the config](../config/README.md) explains how the
settings go together.

A change to a setting reruns the stages that read it, except for the settings with these marks:

- **Input:** it locates or selects input files. Only a change to the data reruns anything.
- **Execution:** it says where or how jobs run, and reruns nothing."""
SYSTEMS_DESCRIPTION = (
    f"The systems to train, under any names; at most {MAX_SYSTEM_COUNT}. Each has a `kind`."
)
SWEEP_DESCRIPTION = "Settings, each with a list of values. The system becomes one per combination."
ROLE_LABELS = {Role.RESULT: "", Role.PATH: " *Input.*", Role.EXECUTION: " *Execution.*"}
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", NoneType: "null"}
NUMBER_BOUNDS = {  # The key in `Bounds`, the keyword of JSON schema, and the operator.
    "minimum": ("minimum", "≥"),
    "exclusive_minimum": ("exclusiveMinimum", ">"),
    "maximum": ("maximum", "≤"),
    "exclusive_maximum": ("exclusiveMaximum", "<"),
    "multiple_of": ("multipleOf", "a multiple of"),
}
LIST_BOUNDS = {"min_items": "minItems", "max_items": "maxItems", "unique_items": "uniqueItems"}

Sections = dict[type[Config], str]  # The title of each nested section.


def get_description(cls: type) -> str:
    return " ".join((inspect.getdoc(cls) or "").split())


def list_sorted_settings(cls: type[Config]) -> list[Setting]:
    """Return the required settings, and then the others by key. `kind` selects a system's class."""
    settings = list_writable_settings(cls)
    if cls in SYSTEM_KINDS.values():
        settings = [item for item in settings if item.key != "kind"]
    return sorted(settings, key=lambda item: (item.default is not MISSING, item.key))


def list_item_types(item: Setting) -> list[Any]:
    """Return the writable types of `item`, with each list replaced by the type of its items."""
    members = list_writable_types(item)
    return [get_args(member)[0] if get_origin(member) is tuple else member for member in members]


def get_default(item: Setting) -> Any:
    """Return the default as a JSON value. That of a section has only what it overrides."""
    default = serialize_value(item.default)
    if not isinstance(item.default, Config):
        return default
    section_defaults = type(item.default)().to_dict()
    return {key: value for key, value in default.items() if value != section_defaults[key]}


# The page.


def format_value(value: Any) -> str:
    if value in (None, {}, []):
        return ""
    text = json.dumps(json.loads(json.dumps(value), parse_float=shorten_number))
    return "`" + text.replace('"', "") + "`"


def shorten_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def format_allowed_values(item: Setting) -> str:
    members = list_item_types(item)
    literals = [member for member in members if get_origin(member) is Literal]
    parts = [format_value(choice) for literal in literals for choice in get_args(literal)]
    bounds: Mapping[str, Any] = item.bounds
    for key, (_, operator) in NUMBER_BOUNDS.items():
        if key in bounds and not (key == "minimum" and "item_minimum" in bounds):
            parts.append(f"{operator} {bounds[key]}")
    parts += [f"not {value}" for value in item.bounds.get("excluded", ())]
    return ", ".join(parts)


def format_section(title: str, cls: type[Config], sections: Sections) -> Iterator[str]:
    """Yield the lines of one table. The sections that it links to are added to `sections`."""
    yield f"\n## {title}\n\n{get_description(cls)}\n"
    yield "| Key | Default | Values | Meaning |\n|---|---|---|---|"
    for item in list_sorted_settings(cls):
        meaning = item.description + ROLE_LABELS[item.role]
        if is_config_class(section := list_item_types(item)[0]):
            if section not in sections:
                is_taken = item.key in sections.values()
                sections[section] = f"{title.split()[-1]}-{item.key}" if is_taken else item.key
            meaning += f" See [{sections[section]}](#{sections[section]})."
        default = "required" if item.default is MISSING else format_value(get_default(item))
        yield f"| `{item.key}` | {default} | {format_allowed_values(item)} | {meaning} |"


def format_conditional_defaults(kind: str, cls: type[NetworkSystem]) -> Iterator[str]:
    yield "\nThese defaults replace the table's. Of two that apply, the later one wins.\n"
    for name, architecture in ARCHITECTURES.items():
        if settings := architecture.default_settings.get(kind):
            yield f"- With `network: {name}`: {format_value(settings)}"
    for key, value, settings in cls.conditional_defaults:
        condition = f"With `{key}: {str(value).lower()}`" if value else f"Without `{key}`"
        yield f"- {condition}: {format_value(settings)}"


def generate_page() -> str:
    sections: Sections = {}
    lines = [INTRODUCTION, *format_section("The experiment", ExperimentConfig, sections)]
    lines.append(f"| `systems` | {format_value(DEFAULT_SYSTEMS)} | | {SYSTEMS_DESCRIPTION} |")
    lines.append(f"\nEvery system also takes `sweep`. {SWEEP_DESCRIPTION}")
    for kind, system_class in sorted(SYSTEM_KINDS.items()):
        lines += format_section(f"kind: {kind}", system_class, sections)
        if issubclass(system_class, NetworkSystem):
            lines += format_conditional_defaults(kind, system_class)
    tables: dict[str, list[str]] = {}
    while pending := [(cls, title) for cls, title in sections.items() if title not in tables]:
        for cls, title in pending:
            tables[title] = list(format_section(title, cls, sections))
    for title in sorted(tables):
        lines += tables[title]
    return "\n".join(lines) + "\n"


# The schema. It describes the canonical spelling; senone also accepts `CPU` for `cpu`, and so on.


def create_type_schema(member: Any, bounds: Bounds, definitions: dict[str, Any]) -> dict[str, Any]:
    limits: Mapping[str, Any] = bounds
    if is_config_class(member):
        definitions[member.__name__] = create_section_schema(member, definitions)
        return {"$ref": f"#/$defs/{member.__name__}"}
    if get_origin(member) is Literal:
        return {"enum": list(get_args(member))}
    if get_origin(member) is Mapping:
        return {"type": "object"}
    if get_origin(member) is tuple:
        item_bounds = bounds.copy()
        if "item_minimum" in bounds:
            item_bounds["minimum"] = bounds["item_minimum"]
        item_schema = create_type_schema(get_args(member)[0], item_bounds, definitions)
        list_schema = {"type": "array", "items": item_schema}
        list_schema |= {name: limits[key] for key, name in LIST_BOUNDS.items() if key in limits}
        return list_schema if "$ref" in item_schema else {"anyOf": [list_schema, item_schema]}
    schema: dict[str, Any] = {"type": JSON_TYPES[member]}
    if member in (int, float):
        schema |= {name: limits[key] for key, (name, _) in NUMBER_BOUNDS.items() if key in limits}
        if "excluded" in bounds:
            schema["not"] = {"enum": list(bounds["excluded"])}
    return schema


def create_section_schema(cls: type[Config], definitions: dict[str, Any]) -> dict[str, Any]:
    properties = {}
    required_keys = []
    for item in list_sorted_settings(cls):
        members = list_writable_types(item)
        schemas = [create_type_schema(member, item.bounds, definitions) for member in members]
        schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
        properties[item.key] = {"description": item.description} | schema
        if item.default is MISSING:
            required_keys.append(item.key)
        elif not item.omit_default:
            properties[item.key]["default"] = get_default(item)
    return {
        "description": get_description(cls),
        "type": "object",
        "additionalProperties": False,
        "required": required_keys,
        "properties": properties,
    }


def format_json(value: Any, depth: int = 0, parent_key: str = "") -> str:
    """Format a schema with one line per setting."""
    if not isinstance(value, dict) or (depth > 1 and "properties" not in value and not parent_key):
        return json.dumps(value, ensure_ascii=False)
    indent = "  " * depth
    entries = []
    for key, item in value.items():
        container_key = key if key in ("properties", "$defs") else ""
        entries.append(
            f"{indent}  {json.dumps(key)}: {format_json(item, depth + 1, container_key)}"
        )
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def generate_schema() -> str:
    definitions: dict[str, Any] = {}
    schema = create_section_schema(ExperimentConfig, definitions)
    for kind, system_class in SYSTEM_KINDS.items():
        definitions[kind] = create_section_schema(system_class, definitions)
        definitions[kind]["required"].append("kind")
        definitions[kind]["properties"]["kind"] = {"const": kind}
        definitions[kind]["properties"]["sweep"] = {
            "description": SWEEP_DESCRIPTION,
            "type": "object",
            "additionalProperties": {"type": "array", "minItems": 1, "uniqueItems": True},
        }
    schema["properties"]["systems"] = {
        "description": SYSTEMS_DESCRIPTION,
        "type": "object",
        "propertyNames": {"pattern": f"^{NAME_PATTERN}$", "maxLength": MAX_NAME_LENGTH},
        "additionalProperties": {
            "anyOf": [{"$ref": f"#/$defs/{kind}"} for kind in sorted(SYSTEM_KINDS)]
        },
        "default": DEFAULT_SYSTEMS,
    }
    header = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$comment": "Generated by docs/settings.py, for editors. senone does not read it.",
        "title": "A senone experiment",
    }
    footer = {"patternProperties": {"^x-": True}, "$defs": dict(sorted(definitions.items()))}
    return format_json(header | schema | footer) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(generate_page(), "utf-8")
    SCHEMA_PATH.write_text(generate_schema(), "utf-8")
