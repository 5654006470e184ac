"""The built-in acoustic network architectures. Each is a config class here, and a module.

An instance holds the hyperparameters that its module reads, with `auto` resolved. A field whose
key is among the system's settings, such as `width`, takes that value. Any other field is set under
`network_options`, so an architecture can add hyperparameters without a change elsewhere.
"""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

from senone.config.base import Config, Size, config_class, declare_setting

Activation = Literal["relu", "sigmoid", "tanh", "prelu"]
ARCHITECTURES: dict[str, type["ArchitectureConfig"]] = {}

_HOUR_THRESHOLDS = (0.3, 2, 30)
_Architecture = TypeVar("_Architecture", bound=type["ArchitectureConfig"])


@dataclass(frozen=True, kw_only=True)
class AutoSizes:
    """The values of the settings that are `auto`."""

    layer_count: int
    width: int
    batch_size: int
    filter_count: int = 0
    rank: int = 0


def select_by_hours(hours: float, tiny: int, small: int, medium: int, large: int) -> int:
    """Return the value for a training set of under 0.3, 2 or 30 hours, or of more."""
    return (tiny, small, medium, large)[bisect_right(_HOUR_THRESHOLDS, hours)]


@config_class
class ArchitectureConfig(Config):
    name: ClassVar[str]  # The value of the `network` setting.
    module_path: ClassVar[str]  # `package.module:Class`, which only jobs import.
    # Defaults that replace those of a kind of system, under released keys.
    default_settings: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    requires_filterbank: ClassVar[bool] = False  # Whether it convolves over untransformed mel bins.
    min_mel_bins: ClassVar[int] = 0
    requires_chunks: ClassVar[bool] = False  # Whether it cannot train on single frames.
    # Passes over one hour of speech, from which a `frame` system's `epochs: auto` is scaled.
    pass_count: ClassVar[int] = 12
    adapted_pass_count: ClassVar[int | None] = None  # For a small corpus of fMLLR features.

    @classmethod
    def get_auto_sizes(cls, hours: float, width: Size) -> AutoSizes:
        """Return the sizes for `hours` of speech. `width` is the system's setting."""
        return AutoSizes(
            layer_count=select_by_hours(hours, 3, 3, 4, 6),
            width=select_by_hours(hours, 256, 512, 512, 1024),
            batch_size=select_by_hours(hours, 256, 512, 512, 2048),
        )

    @classmethod
    def estimate_layer_weight_count(cls, width: int, rank: int) -> int:
        """Estimate the weights of one hidden layer, for resource requests."""
        return width**2


def register_architecture(cls: _Architecture) -> _Architecture:
    ARCHITECTURES[cls.name] = cls
    return cls


@config_class
class LayerStackConfig(ArchitectureConfig):
    """Hidden layers, an optional bottleneck, and a linear output layer."""

    layer_count: int = declare_setting(key="layers")
    width: int
    activation: Activation = "relu"
    bottleneck_dim: int = declare_setting(default=0, key="bottleneck")


@register_architecture
@config_class
class DnnConfig(LayerStackConfig):
    name = "dnn"
    module_path = "senone.nnet.architectures.dnn:Dnn"
    default_settings: ClassVar = {"sequence": {"splice": 10}}
    adapted_pass_count = 4


@config_class
class CnnConfig(LayerStackConfig):
    requires_filterbank = True
    pass_count = 9
    auto_filter_counts: ClassVar[tuple[int, int, int, int]]

    filter_count: int = declare_setting(key="filters")
    pitch_dim: int = declare_setting(default=0, key="pitch")

    @classmethod
    def get_auto_sizes(cls, hours: float, width: Size) -> AutoSizes:
        return replace(
            super().get_auto_sizes(hours, width),
            layer_count=select_by_hours(hours, 1, 2, 2, 4),
            filter_count=select_by_hours(hours, *cls.auto_filter_counts),
        )


@register_architecture
@config_class
class Cnn1dConfig(CnnConfig):
    name = "cnn1d"
    module_path = "senone.nnet.architectures.cnn:Cnn1d"
    default_settings: ClassVar = {"sequence": {"splice": 7}}
    min_mel_bins = 19
    auto_filter_counts = (32, 64, 128, 128)


@register_architecture
@config_class
class Cnn2dConfig(CnnConfig):
    name = "cnn2d"
    module_path = "senone.nnet.architectures.cnn:Cnn2d"
    default_settings: ClassVar = {
        "frame": {"splice": 0, "chunks": {"frames": [24]}},
        "sequence": {"splice": 0},
    }
    min_mel_bins = 4
    auto_filter_counts = (16, 16, 32, 64)


@config_class
class RecurrentConfig(LayerStackConfig):
    requires_chunks = True
    pass_count = 9
    adapted_pass_count = 5
    auto_widths: ClassVar[tuple[int, int, int, int]]

    warm_up_frames: int = declare_setting(default=0, key="warm_up")

    @classmethod
    def get_auto_sizes(cls, hours: float, width: Size) -> AutoSizes:
        return AutoSizes(
            layer_count=select_by_hours(hours, 2, 2, 3, 4),
            width=select_by_hours(hours, *cls.auto_widths),
            batch_size=select_by_hours(hours, 512, 512, 1024, 4096),
        )


@register_architecture
@config_class
class LstmConfig(RecurrentConfig):
    name = "lstm"
    module_path = "senone.nnet.architectures.lstm:Lstm"
    default_settings: ClassVar = {
        "frame": {"splice": [-2, 0, 2, 4, 6], "chunks": {"frames": [40]}, "max_gradient": 5.0},
        "sequence": {"splice": [-1, 0, 1, 3, 5, 7]},
    }
    auto_widths = (128, 256, 384, 640)

    @classmethod
    def estimate_layer_weight_count(cls, width: int, rank: int) -> int:
        return 8 * width**2


@register_architecture
@config_class
class BlstmConfig(RecurrentConfig):
    name = "blstm"
    module_path = "senone.nnet.architectures.lstm:Blstm"
    default_settings: ClassVar = {
        "frame": {"splice": 1, "chunks": {"frames": [48]}, "max_gradient": 5.0}
    }
    auto_widths = (96, 160, 256, 512)

    @classmethod
    def estimate_layer_weight_count(cls, width: int, rank: int) -> int:
        return 24 * width**2


@register_architecture
@config_class
class TdnnConfig(LayerStackConfig):
    name = "tdnn"
    module_path = "senone.nnet.architectures.tdnn:Tdnn"
    default_settings: ClassVar = {"frame": {"splice": 1, "chunks": {"frames": [32]}}}

    rank: int = 0
    dilations: tuple[int, ...] = ()

    @classmethod
    def get_auto_sizes(cls, hours: float, width: Size) -> AutoSizes:
        auto_width = select_by_hours(hours, 192, 256, 384, 1024)
        return replace(
            super().get_auto_sizes(hours, width),
            layer_count=select_by_hours(hours, 6, 7, 9, 15),
            width=auto_width,
            rank=(auto_width if width == "auto" else width) // 4,
        )

    @classmethod
    def estimate_layer_weight_count(cls, width: int, rank: int) -> int:
        return 4 * width * rank if rank else 3 * width**2


@config_class
class UserModuleConfig(ArchitectureConfig):
    """A user's `torch.nn.Module`, named as `module:Class`."""

    name = "module:Class"
    module_path = "senone.nnet.architectures.user_module:UserNetwork"

    import_path: str = declare_setting(key="network")
    options: Mapping[str, Any] = declare_setting(default_factory=dict, key="network_options")


def is_user_module(network: str) -> bool:
    return ":" in network


def get_architecture_class(network: str) -> type[ArchitectureConfig]:
    """Return the config class for a value of the `network` setting."""
    return UserModuleConfig if is_user_module(network) else ARCHITECTURES[network]


def create_architecture(params: Mapping[str, Any]) -> ArchitectureConfig:
    """Build the config that `params["network"]` names, from resolved params or a model header."""
    values = {**params.get("network_options", {}), **params}
    return get_architecture_class(params["network"]).from_params(values)
