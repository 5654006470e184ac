"""Validate the settings that a user wrote against a config class, with pydantic.

The result has only the written keys, so that defaults can be layered beneath it. Each value has
one canonical form: writing `1` for `1.0`, or `CPU` for `cpu`, reruns nothing.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING
from fractions import Fraction
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import ErrorDetails
from typing_extensions import TypedDict  # pydantic refuses that of `typing` before Python 3.12.

from senone.config.base import (
    Bounds,
    Config,
    Setting,
    is_config_class,
    list_settings,
    list_union_members,
)
from senone.utils.errors import InputError
from senone.utils.suggestions import suggest_choice

_NUMBER = re.compile(r"[-+]?(\d{1,100}\.?\d*|\.\d+)([eE][-+]?\d\d?)?")
_BOOLEANS = {"true": True, "false": False}
_UNION_TAG_PREFIX = "union member "
_MAX_VALUE_CHARACTERS = 80
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string (in quotes if need be)",
    NoneType: "null",
}
_BOUND_DESCRIPTIONS = {
    "greater_than_equal": "at least {ge:g}",
    "greater_than": "more than {gt:g}",
    "less_than_equal": "at most {le:.10g}",
    "less_than": "less than {lt:g}",
    "multiple_of": "a multiple of {multiple_of}",
    "too_short": "at least {min_length} item(s)",
    "too_long": "at most {max_length} items",
    "string_too_short": "a non-empty string",
    "value_error": "{error}",
}
_ADAPTERS: dict[type, TypeAdapter[Any]] = {}
_SECTION_TYPES: dict[type, Any] = {}


def validate_settings(cls: type[Config], settings: object, location: str = "") -> dict[str, Any]:
    """Return `settings` in canonical form, or raise one `InputError` that lists all their errors.

    `location` is the section's dotted key in the config file, or empty for the top level.
    """
    if cls not in _ADAPTERS:
        _ADAPTERS[cls] = TypeAdapter(_build_section_type(cls))
    try:
        validated: dict[str, Any] = _ADAPTERS[cls].validate_python(settings)
    except ValidationError as error:
        messages = (_describe_error(cls, details, location) for details in error.errors())
        raise InputError("\n".join(dict.fromkeys(messages))) from None
    return validated


def format_value(value: object) -> str:
    """Return `repr(value)`, truncated for an error message."""
    text = repr(value)
    if len(text) > _MAX_VALUE_CHARACTERS:
        return f"{text[:_MAX_VALUE_CHARACTERS]}..."
    return text


def list_writable_settings(cls: type[Config]) -> list[Setting]:
    return [item for item in list_settings(cls) if not item.is_derived]


def list_writable_types(item: Setting) -> list[Any]:
    """Return the types that a user may write for `item`.

    Only senone assigns a union's second config class, or a None that stands for an absent key.
    """
    members = list(list_union_members(item.type))
    if item.omit_default or item.default is not None:
        members = [member for member in members if member is not NoneType]
    if is_config_class(members[0]):
        return members[:1]
    return members


def _build_section_type(cls: type[Config]) -> Any:
    if cls not in _SECTION_TYPES:
        annotations = {}
        for item in list_writable_settings(cls):
            annotation = _build_type(list_writable_types(item), item.bounds)
            is_required = item.default is MISSING
            annotations[item.key] = annotation if is_required else NotRequired[annotation]
        section = TypedDict(cls.__name__, annotations)  # type: ignore[misc]
        configure = with_config(ConfigDict(extra="forbid", strict=True))
        _SECTION_TYPES[cls] = Annotated[configure(section), BeforeValidator(_stringify_keys)]
    return _SECTION_TYPES[cls]


def _build_type(members: Sequence[Any], bounds: Bounds) -> Any:
    """Return the pydantic type of a value that may have any of the types in `members`."""
    coerce = BeforeValidator(partial(coerce_value, members))
    annotations = [_build_member_type(member, bounds) for member in members]
    if len(members) == 1:
        return Annotated[annotations[0], coerce]

    # An untagged union would report one error for each member.
    def select_tag(value: object) -> str | None:
        for index, member in enumerate(members):
            if _has_type(value, member):
                return f"{_UNION_TAG_PREFIX}{index}"
        return None

    tagged = tuple(
        Annotated[annotation, Tag(f"{_UNION_TAG_PREFIX}{index}")]
        for index, annotation in enumerate(annotations)
    )
    return Annotated[Union[tagged], Discriminator(select_tag), coerce]  # noqa: UP007


def _build_member_type(member: Any, bounds: Bounds) -> Any:
    if is_config_class(member):
        return _build_section_type(member)
    if get_origin(member) is Mapping:
        return Annotated[dict[str, JsonValue], BeforeValidator(_normalize_json)]
    if get_origin(member) is tuple:
        item_bounds = bounds.copy()
        if "item_minimum" in bounds:
            item_bounds["minimum"] = bounds["item_minimum"]
        item_type = _build_type([get_args(member)[0]], item_bounds)
        return Annotated[
            list[item_type],  # type: ignore[valid-type]
            Field(min_length=bounds.get("min_items"), max_length=bounds.get("max_items")),
            AfterValidator(partial(_check_unique_items, bounds)),
        ]
    if member in (int, float):
        limits = Field(
            ge=bounds.get("minimum"),
            le=bounds.get("maximum"),
            gt=bounds.get("exclusive_minimum"),
            lt=bounds.get("exclusive_maximum"),
            multiple_of=bounds.get("multiple_of"),
        )
        return Annotated[member, limits, AfterValidator(partial(_check_excluded, bounds))]
    if member is str and not bounds.get("allow_empty"):
        return Annotated[str, Field(min_length=1)]
    return member


def _check_unique_items(bounds: Bounds, items: list[Any]) -> list[Any]:
    if bounds.get("unique_items") and len(set(items)) < len(items):
        raise ValueError("a list without repeated items")
    return items


def _check_excluded(bounds: Bounds, value: float) -> float:
    if value in bounds.get("excluded", ()):
        raise ValueError(f"a value other than {' or '.join(map(str, bounds['excluded']))}")
    return value


def _has_type(value: object, member: Any) -> bool:
    if get_origin(member) is Literal:
        return value in get_args(member)
    if get_origin(member) is tuple:
        return isinstance(value, list)
    return type(value) is member


def coerce_value(members: Sequence[Any], value: Any) -> Any:
    """Convert the other spellings of a value to one of the types in `members`, if possible."""
    if len(members) == 1 and get_origin(members[0]) is tuple:
        if not isinstance(value, str | int | float):
            return value
        if get_args(members[0])[0] in (int, float):  # One number, or text such as 150,110,100.
            return re.split(r"\s*,\s*", str(value))
        return [value]
    if isinstance(value, str):
        if value.lower() in _list_choices(members):
            return value.lower()
        if bool in members and value.lower() in _BOOLEANS:  # As `--config` passes it.
            return _BOOLEANS[value.lower()]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # No bound refuses NaN, but the type check refuses a string.
    is_numeric = (int in members or float in members) and str not in members
    # The number may be a string, because YAML 1.1 reads 1e-3 as one.
    if is_numeric and isinstance(value, str | int | float) and _NUMBER.fullmatch(str(value)):
        number = Fraction(str(value))
        return int(number) if int in members and number.denominator == 1 else float(number)
    return value


def _stringify_keys(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): item for key, item in value.items()}
    return value


def _normalize_json(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _normalize_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def _list_choices(members: Iterable[Any]) -> list[str]:
    literals = (member for member in members if get_origin(member) is Literal)
    return [choice for literal in literals for choice in get_args(literal)]


def _describe_error(cls: type[Config], details: ErrorDetails, location: str) -> str:
    keys = [key for key in details["loc"] if not str(key).startswith(_UNION_TAG_PREFIX)]
    dotted_key = ".".join(str(key) for key in (location, *keys) if key != "") or "The config"
    value = format_value(details["input"])
    if details["type"] in ("extra_forbidden", "missing"):
        section = _find_types(cls, keys[:-1])[0]
        descriptions = {item.key: item.description for item in list_writable_settings(section)}
        if details["type"] == "missing":
            return f"{dotted_key}: missing; add it. {descriptions[str(keys[-1])]}"
        return f"{dotted_key}: unknown key. {suggest_choice(keys[-1], descriptions)}"
    if details["type"] in _BOUND_DESCRIPTIONS:
        expected = _BOUND_DESCRIPTIONS[details["type"]].format(**details["ctx"])
        return f"{dotted_key}: expected {expected}, got {value}."
    members = _find_types(cls, keys)
    if details["type"] == "literal_error":
        suggestion = suggest_choice(details["input"], _list_choices(members))
        return f"{dotted_key}: unknown value {value}. {suggestion}"
    expected = " or ".join(map(_describe_type, members))
    return f"{dotted_key}: expected {expected}, got {value}."


def _find_types(cls: type[Config], keys: Iterable[str | int]) -> list[Any]:
    """Return the writable types of the value that `keys` address in a section of class `cls`."""
    members: list[Any] = [cls]
    for key in keys:
        if is_config_class(members[0]):
            settings = list_writable_settings(members[0])
            members = list_writable_types(next(item for item in settings if item.key == key))
        elif get_origin(members[0]) is Mapping:
            return [float, str, bool]
        else:
            members = [get_args(member)[0] for member in members if get_origin(member) is tuple]
    return members


def _describe_type(member: Any) -> str:
    if get_origin(member) is Literal:
        return " or ".join(map(repr, get_args(member)))
    if get_origin(member) is tuple:
        return "a list"
    return _TYPE_DESCRIPTIONS.get(member, "a section of `key: value` pairs")
