"""The network that a training starts from: random weights, or those of a source network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senone.config.architectures import TdnnConfig, is_user_module
from senone.config.base import require_resolved
from senone.config.training import InputConfig, LayerConfig, NetworkTrainingConfig
from senone.formats import PathLike
from senone.formats.binary import BinaryFile
from senone.formats.kaldi import read_matrix
from senone.gmm import Gmm
from senone.nnet.input_transform import InputTransformConfig, get_splice_offsets
from senone.nnet.network import Network, NetworkConfig, create_network, get_network_class
from senone.utils.errors import InputError
from senone.utils.seeding import derive_seed
from senone.utils.types import Array

_NEW_LAYER_DILATION = 3  # Of the TDNN layers above those that `keep_layers` reuses.


def load_transform_matrix(config: InputConfig, gmm_path: PathLike) -> Array | None:
    """Return the matrix for `input.type: transf`: the user's, or else the GMM's LDA+MLLT."""
    if config.type != "transf":
        return None
    if not config.matrix_path:
        projection = Gmm.load(gmm_path).projection
        if projection is None:
            raise InputError(
                "input.matrix: `type: transf` needs a matrix, and the aligning model has no LDA. "
                "Give a `matrix`, or align with an `lda` or `sat` system."
            )
        return projection
    with BinaryFile(config.matrix_path) as file:
        matrix = np.atleast_2d(read_matrix(file))
        if not (matrix.size and np.isfinite(matrix).all()):
            raise file.make_error(
                "the matrix is empty, or has values that are not finite. Correct `input.matrix`."
            )
    return matrix


def build_network_config(
    config: NetworkTrainingConfig,
    *,
    feature_dim: int,
    output_dim: int,
    appended_dim: int = 0,
    subsampling: int = 1,
    transform_matrix: Array | None = None,
) -> NetworkConfig:
    """Combine resolved settings with the data's dimensions. `feature_dim` includes deltas."""
    layers = LayerConfig.from_config(config)
    if issubclass(config.architecture_class, TdnnConfig) and config.dilations:
        layers = replace(layers, layer_count=1 + len(config.dilations))
    chunk_output_count = 0
    if config.chunks and get_network_class(config.architecture_class).infers_in_training_chunks:
        chunk_output_count = max(config.chunks.sizes[0], 0) // subsampling  # -1 is no splitting.
    return NetworkConfig(
        input_transform=_build_input_transform_config(config, feature_dim, transform_matrix),
        layers=layers,
        output_dim=output_dim,
        appended_dim=appended_dim,
        static_dim=feature_dim // (config.delta_order + 1),
        subsampling=subsampling,
        chunk_output_count=chunk_output_count,
    )


def _build_input_transform_config(
    config: NetworkTrainingConfig, feature_dim: int, matrix: Array | None
) -> InputTransformConfig:
    splice = config.splice
    if splice is None:  # It is the splice on which the GMM's LDA was estimated.
        splice = 0 if matrix is None else matrix.shape[1] // feature_dim // 2
    offsets = get_splice_offsets(splice)
    if matrix is None:
        row_count = config.input.traps_basis if config.input.type == "traps" else 0
        return InputTransformConfig(feature_dim, offsets, config.input.type, row_count)

    spliced_dim = len(offsets) * feature_dim
    if matrix.shape[1] not in (spliced_dim, spliced_dim + 1):  # It may end with a bias.
        raise InputError(
            f"input.matrix: has {matrix.shape[1]} columns, but {len(offsets)} frames of "
            f"{feature_dim} give {spliced_dim}. Set `features`, `deltas` and `splice` to those "
            "that it was estimated on."
        )
    offsets_after = get_splice_offsets(config.input.splice_after)
    return InputTransformConfig(feature_dim, offsets, config.input.type, len(matrix), offsets_after)


def inherit_network_config(
    target: NetworkConfig, source: NetworkConfig, config: NetworkTrainingConfig
) -> NetworkConfig:
    """Take the input transform of `source`, and for `start_from` also its layers."""
    setting_name = "start_from" if config.start_from else "input_from"
    source_dim = source.input_transform.feature_dim
    target_dim = target.input_transform.feature_dim
    if source_dim != target_dim or source.appended_dim not in (0, target.appended_dim):
        raise InputError(
            f"{setting_name}: that network expects {source_dim} features and a vector of "
            f"{source.appended_dim}, got {target_dim} and {target.appended_dim}. Check `append`."
        )
    if not config.start_from:
        return replace(target, input_transform=source.input_transform)
    layers = source.layers
    if config.kept_layer_count:
        layers = _stack_layers(source.layers, target.layers, config.kept_layer_count)
    return replace(
        source,
        layers=layers,
        output_dim=target.output_dim,
        appended_dim=target.appended_dim,
        subsampling=target.subsampling,
    )


def _stack_layers(source: LayerConfig, target: LayerConfig, kept_layer_count: int) -> LayerConfig:
    """Keep the lowest layers of `source`, and add new ones up to the depth of `target`."""
    if is_user_module(source.network) or kept_layer_count > require_resolved(source.layer_count):
        available_count = 0 if is_user_module(source.network) else source.layer_count
        raise InputError(
            f"keep_layers: expected at most the {available_count} built-in hidden layers of that "
            f"network, got {kept_layer_count}. Lower it."
        )
    layer_count = max(require_resolved(target.layer_count), kept_layer_count)
    dilations = source.dilations
    if dilations:
        new_dilations = (_NEW_LAYER_DILATION,) * (layer_count - kept_layer_count)
        dilations = dilations[: kept_layer_count - 1] + new_dilations
    return replace(
        source, layer_count=layer_count, dilations=dilations, bottleneck_dim=target.bottleneck_dim
    )


def create_seeded_network(
    network_config: NetworkConfig, config: NetworkTrainingConfig
) -> Network[Any]:
    torch.manual_seed(derive_seed(config.seed, "weights"))
    dtype = torch.float64 if config.precision == "float64" else torch.float32
    return create_network(network_config).to(dtype)


def initialize_input_transform(
    network: Network[Any],
    utterances: Sequence[Tensor],
    transform_matrix: Array | None,
    standard_deviation: float,
) -> None:
    """Set the `transf` matrix, and estimate global CMVN on [frames, feature_dim] `utterances`."""
    transform = network.input_transform
    if transform_matrix is not None:
        transform.matrix[:, : transform_matrix.shape[1]] = torch.tensor(transform_matrix)
    transform.estimate_cmvn(utterances, standard_deviation)


@torch.no_grad()
def copy_weights(
    target: Network[Any],
    source: Network[Any],
    config: NetworkTrainingConfig,
    has_same_classes: bool,
) -> None:
    """Copy the input transform, and the layers that `start_from` and `keep_layers` select."""
    if not config.start_from:
        prefixes = source.list_state_prefixes(0)
    elif config.kept_layer_count:
        prefixes = source.list_state_prefixes(config.kept_layer_count)
    else:
        prefixes = source.list_state_prefixes(None)
        if has_same_classes:
            prefixes.append("output.")
    target_state = target.state_dict()
    for name, values in source.state_dict().items():
        if name.startswith(tuple(prefixes)) and target_state[name].shape[:1] == values.shape[:1]:
            # The input columns of a newly appended vector start at zero, so it has no effect yet.
            target_state[name].zero_()[tuple(map(slice, values.shape))] = values
