"""The base class of all configs, field metadata, and conversion to and from JSON values.

`senone.experiment.validation` validates users' values against this metadata.
"""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import Enum
from types import UnionType
from typing import (
    Any,
    Literal,
    NamedTuple,
    Self,
    TypedDict,
    TypeVar,
    Union,
    Unpack,
    dataclass_transform,
    get_args,
    get_origin,
)

Size = int | Literal["auto"]  # `auto` is resolved from the corpus's duration.
DEFAULT_SEED = 777

_Instance = TypeVar("_Instance")
_SETTINGS_BY_CLASS: dict[type, tuple["Setting", ...]] = {}


class Role(Enum):
    """How a change to a setting causes reruns."""

    RESULT = "result"  # Its value is in the stage's params.
    PATH = "path"  # It locates or selects input data, whose fingerprint is in the params.
    EXECUTION = "execution"  # It changes no result, and reruns nothing.


class Bounds(TypedDict, total=False):
    """Constraints on a value. Those on numbers also apply to the items of a list."""

    minimum: float
    maximum: float
    exclusive_minimum: float
    exclusive_maximum: float
    item_minimum: float  # Replaces `minimum` for the items of a list.
    multiple_of: int
    excluded: tuple[int, ...]
    min_items: int
    max_items: int
    unique_items: bool
    allow_empty: bool  # Whether a string may be empty.


class Setting(NamedTuple):
    """A config field and its metadata."""

    name: str  # In Python.
    key: str  # In config files, params and model headers. A dot addresses a nested section.
    type: Any
    default: Any  # `dataclasses.MISSING` if the field is required.
    description: str
    role: Role
    is_derived: bool  # Whether senone computes it, so that users cannot write it.
    omit_default: bool  # Whether the serialized form lacks the key while it has its default.
    bounds: Bounds


def declare_setting(
    description: str = "",
    *,
    default: Any = MISSING,
    default_factory: Any = MISSING,
    key: str | None = None,
    role: Role = Role.RESULT,
    is_derived: bool = False,
    omit_default: bool = False,
    **bounds: Unpack[Bounds],
) -> Any:
    """Declare a config field. `Setting` describes the arguments.

    A field that is added to a released stage needs `omit_default`, or else the stage's params
    change and every existing experiment reruns it.
    """
    metadata = {
        "key": key,
        "description": description,
        "role": role,
        "is_derived": is_derived,
        "omit_default": omit_default,
        "bounds": bounds,
    }
    return field(default=default, default_factory=default_factory, metadata=metadata)


def redeclare_setting(*, default: Any = MISSING, description: str) -> Any:
    """Redeclare an inherited field with another description, and keep its other metadata.

    To change only the default or the type, redeclare the field with a plain value.
    """
    return field(default=default, metadata={"description": description})


@dataclass_transform(
    kw_only_default=True, frozen_default=True, field_specifiers=(declare_setting, redeclare_setting)
)
def config_class(cls: type[_Instance]) -> type[_Instance]:
    """Make `cls` a frozen, keyword-only dataclass."""
    # `Config` defines the comparison and `repr` once, which halves the time of these imports.
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


@config_class
class Config:
    """A group of settings. Sequences are tuples, and nested sections are other configs."""

    def to_params(self) -> dict[str, Any]:
        """Return the settings that change results, as JSON values under their released keys."""
        return _serialize_config(self, results_only=True)

    def to_dict(self) -> dict[str, Any]:
        """Return all settings, including paths and execution settings, as JSON values."""
        return _serialize_config(self, results_only=False)

    @classmethod
    def from_params(cls, params: Mapping[str, Any], **field_values: Any) -> Self:
        """Invert `to_params`. Unknown keys are ignored, and missing ones take their defaults.

        `field_values` supplies fields by their Python names, such as paths, which params lack.
        """
        return cls(**_deserialize_fields(cls, params, results_only=True) | field_values)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. Unknown keys are ignored, and missing ones take their defaults."""
        return cls(**_deserialize_fields(cls, values, results_only=False))

    @classmethod
    def from_config(cls, source: "Config", **field_values: Any) -> Self:
        """Copy the fields that `source` shares with this class, and add `field_values`."""
        names = {item.name for item in fields(cls)} & {item.name for item in fields(source)}
        return cls(**{name: getattr(source, name) for name in names} | field_values)

    def with_settings(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with `changes`, under released keys, merged in section by section."""
        values = merge_settings(self.to_dict(), changes)
        return replace(self, **_deserialize_fields(type(self), values, results_only=False))

    def _get_values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, item.name) for item in fields(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config) or type(other) is not type(self):
            return NotImplemented
        return self._get_values() == other._get_values()

    def __hash__(self) -> int:
        return hash(self._get_values())

    def __repr__(self) -> str:
        arguments = (f"{item.name}={getattr(self, item.name)!r}" for item in fields(self))
        return f"{type(self).__name__}({', '.join(arguments)})"


@config_class
class SeedConfig(Config):
    seed: int = declare_setting(
        "The random seed. A system's own `seed` applies only to that system's training.",
        default=DEFAULT_SEED,
        minimum=0,
    )


def require_resolved(size: Size) -> int:
    """Narrow the type of a size whose `auto` has been resolved."""
    if size == "auto":
        raise ValueError("expected a resolved size, got 'auto'")
    return size


def merge_settings(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `changes`, recursively where both have a section."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = merge_settings(base[key], value)
        else:
            merged[key] = value
    return merged


def list_settings(cls: type[Config]) -> tuple[Setting, ...]:
    """Return the fields of `cls`. A redeclared field inherits the metadata that it omits."""
    if cls not in _SETTINGS_BY_CLASS:
        _SETTINGS_BY_CLASS[cls] = _collect_settings(cls)
    return _SETTINGS_BY_CLASS[cls]


def _collect_settings(cls: type[Config]) -> tuple[Setting, ...]:
    settings = []
    for item in fields(cls):
        metadata = dict(declare_setting().metadata)
        for base in reversed(cls.__mro__):
            if item.name in vars(base).get("__annotations__", {}):
                metadata |= vars(base)["__dataclass_fields__"][item.name].metadata
        metadata["key"] = metadata["key"] or item.name
        default = item.default if item.default_factory is MISSING else item.default_factory()
        settings.append(Setting(name=item.name, type=item.type, default=default, **metadata))
    return tuple(settings)


def get_default_settings(cls: type[Config]) -> dict[str, Any]:
    """Return what `to_dict` would give for the fields of `cls` that have a default."""
    return {
        item.key: serialize_value(item.default)
        for item in list_settings(cls)
        if item.default is not MISSING and not item.omit_default and "." not in item.key
    }


def list_union_members(annotation: Any) -> tuple[Any, ...]:
    """Return the alternatives of a union, or else `annotation` alone."""
    if get_origin(annotation) in (Union, UnionType):
        return get_args(annotation)
    return (annotation,)


def is_config_class(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Config)


def serialize_value(value: Any, results_only: bool = False) -> Any:
    """Convert a field's value to a JSON value."""
    if isinstance(value, Config):
        return value.to_params() if results_only else value.to_dict()
    if isinstance(value, tuple | list):
        return [serialize_value(item, results_only) for item in value]
    if isinstance(value, Mapping):
        return {key: serialize_value(item, results_only) for key, item in value.items()}
    return value


def _serialize_config(config: Config, results_only: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for item in list_settings(type(config)):
        value = getattr(config, item.name)
        if results_only and item.role is not Role.RESULT:
            continue
        if item.omit_default and value == item.default:
            continue
        section, _, key = item.key.rpartition(".")
        if not section:
            values[key] = serialize_value(value, results_only)
        elif results_only:  # A fingerprint, which takes the key of the path in that section.
            values[section][key] = value
    return values


def _deserialize_fields(
    cls: type[Config], values: Mapping[str, Any], results_only: bool
) -> dict[str, Any]:
    field_values = {}
    for item in list_settings(cls):
        if results_only and item.role is not Role.RESULT:
            continue
        section, _, key = item.key.rpartition(".")
        if section and not results_only:
            continue
        source = values.get(section, {}) if section else values
        if key in source:
            field_values[item.name] = _deserialize_value(item.type, source[key], results_only)
    return field_values


def _deserialize_value(annotation: Any, value: Any, results_only: bool) -> Any:
    for member in list_union_members(annotation):
        if isinstance(value, list | tuple) and get_origin(member) is tuple:
            item_type = get_args(member)[0]
            return tuple(_deserialize_value(item_type, item, results_only) for item in value)
        if isinstance(value, Mapping) and is_config_class(member) and _accepts_kind(member, value):
            return member.from_params(value) if results_only else member.from_dict(value)
    return value


def _accepts_kind(cls: type[Config], values: Mapping[str, Any]) -> bool:
    """Select among the config classes of a union by the literal type of their `kind`."""
    for item in list_settings(cls):
        if item.key == "kind" and "kind" in values:
            return values["kind"] in get_args(item.type)
    return True
