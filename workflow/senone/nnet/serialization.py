"""The stored form of a network's config and output blocks, and the upgrade of older files.

The string keys in this module are the file format.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from senone.config.training import LayerConfig
from senone.formats import PathLike, load_arrays
from senone.formats.arrays import ArrayDict, read_header
from senone.nnet.input_transform import InputTransformConfig, get_splice_offsets
from senone.nnet.network import NetworkConfig
from senone.nnet.output_blocks import OutputBlock

NETWORK_FORMAT = "network"
_LEGACY_FORMAT = "frame classifier"
# The order of the keys in released files, and the values of those that an older file lacks.
_SHAPE_DEFAULTS: Mapping[str, Any] = {
    "chain": None,
    "outputs": None,
    "appended": 0,
    "statics": 0,
    "subsampling": 1,
    "network": "dnn",
    "layers": 0,
    "width": 0,
    "activation": "relu",
    "bottleneck": 0,
    "filters": 0,
    "pitch": 0,
    "rank": 0,
    "dilations": (),
    "warm_up": 0,
    "piece": 0,
    "network_options": {},
}


def serialize_network_config(config: NetworkConfig) -> dict[str, Any]:
    """Return the value of the header's `shape`."""
    transform = config.input_transform
    return {
        **_SHAPE_DEFAULTS,
        **config.layers.to_params(),
        "chain": {
            "columns": transform.feature_dim,
            "offsets": transform.offsets,
            "type": transform.type,
            "rows": transform.matrix_row_count,
            "offsets_after": transform.offsets_after,
        },
        "outputs": config.output_dim,
        "appended": config.appended_dim,
        "statics": config.static_dim,
        "subsampling": config.subsampling,
        "piece": config.chunk_output_count,
    }


def deserialize_network_config(shape: Mapping[str, Any]) -> NetworkConfig:
    shape = {**_SHAPE_DEFAULTS, **shape}
    transform = shape["chain"]
    return NetworkConfig(
        input_transform=InputTransformConfig(
            feature_dim=transform["columns"],
            offsets=transform["offsets"],
            type=transform.get("type", "plain"),
            matrix_row_count=transform.get("rows", 0),
            offsets_after=transform.get("offsets_after", (0,)),
        ),
        layers=LayerConfig.from_params(shape),
        output_dim=shape["outputs"],
        appended_dim=shape["appended"],
        static_dim=shape["statics"],
        subsampling=shape["subsampling"],
        chunk_output_count=shape["piece"],
    )


def serialize_output_block(block: OutputBlock) -> list[Any]:
    """Return an item of the header's `blocks`."""
    return [block.output_dim, block.loss, block.loss_weight, block.prior_scale, block.score_weight]


def deserialize_output_block(values: Sequence[Any]) -> OutputBlock:
    """An older file lacks the last values, which then take their defaults."""
    field_names = "output_dim", "loss", "loss_weight", "prior_scale", "score_weight"
    return OutputBlock(**dict(zip(field_names, values, strict=False)))


def load_network_file(path: PathLike) -> tuple[dict[str, Any], ArrayDict]:
    """Return a model file's header and arrays, in the current format."""
    if read_header(path).get("format") == _LEGACY_FORMAT:
        return _upgrade_frame_classifier(*load_arrays(path, _LEGACY_FORMAT))
    return load_arrays(path, NETWORK_FORMAT)


def _upgrade_frame_classifier(
    header: dict[str, Any], arrays: ArrayDict
) -> tuple[dict[str, Any], ArrayDict]:
    """Convert the legacy format, which held a `dnn` as one `nn.Sequential`."""
    legacy_shape = header["shape"]
    offsets = get_splice_offsets(legacy_shape["splice"])
    copied_keys = legacy_shape.keys() & {"outputs", "appended", "layers", "width"}
    shape = {key: legacy_shape[key] for key in copied_keys}
    shape["chain"] = {"columns": legacy_shape["columns"], "offsets": offsets}

    # Its global CMVN came before the splice.
    for name in "mean", "deviation":
        arrays[f"network.chain.{name}"] = np.tile(arrays.pop(f"network.{name}"), len(offsets))

    # Each hidden layer was four modules, of which the first two have parameters.
    layer_count = legacy_shape["layers"]
    module_names = {4 * layer_count: "output"}
    for index in range(layer_count):
        module_names[4 * index] = f"hidden.{index}.linear"
        module_names[4 * index + 1] = f"hidden.{index}.norm"
    for module_index, module_name in module_names.items():
        for parameter_name in "weight", "bias":
            values = arrays.pop(f"network.layers.{module_index}.{parameter_name}")
            arrays[f"network.{module_name}.{parameter_name}"] = values
    return header | {"shape": shape, "blocks": [[legacy_shape["outputs"]]]}, arrays
