"""Train the network of a `frame` or `sequence` system, from its examples to a model."""

import logging
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from senone.config.training import NetworkTrainingConfig, SequenceTrainingConfig
from senone.egs.epoch_planner import BLOCK_FRAMES
from senone.egs.loader import Batch, Loader
from senone.egs.speed_perturbation import parse_perturbed_id
from senone.egs.streams import read_stream
from senone.formats.checkpoint import Checkpoint
from senone.formats.feature_metadata import FeatureMetadata
from senone.nnet.devices import DistributedContext
from senone.nnet.losses.interface import AcousticLoss, LossOutput
from senone.nnet.model import NeuralModel
from senone.nnet.network import Network
from senone.nnet.training.augmentation import FeatureAugmenter
from senone.nnet.training.batch_forward import BatchForward
from senone.nnet.training.examples import ExampleDataset
from senone.nnet.training.factory import create_trainer
from senone.nnet.training.initialization import (
    build_network_config,
    copy_weights,
    create_seeded_network,
    inherit_network_config,
    initialize_input_transform,
)
from senone.nnet.training.monitor import Metrics, TrainingMonitor
from senone.nnet.training.optimizers import ParameterGroup
from senone.utils.errors import InputError
from senone.utils.types import Array

log = logging.getLogger(__name__)
_CMVN_SAMPLE_FRAMES = 4 * BLOCK_FRAMES
_KALDI_LEARNING_RATE_SCALE = 0.1  # For the bottleneck's matrices and the output bias.


class TrainingResult(NamedTuple):
    model: NeuralModel
    history: list[Metrics]
    train_loader: Loader  # Of the first portion, set to the first epoch.
    skip_reasons: dict[str, str]  # By utterance id.


def train_network(
    train_set: ExampleDataset,
    dev_set: ExampleDataset,
    loss: AcousticLoss,
    config: NetworkTrainingConfig,
    checkpoint: Checkpoint,
    distributed_context: DistributedContext,
    monitor: TrainingMonitor | None = None,
    *,
    source_model: NeuralModel | None = None,
    transform_matrix: Array | None = None,
    curriculum_ids: Container[str] = (),
) -> TrainingResult:
    """Train a network, resuming from `checkpoint` if that exists.

    `source_model` is that of `start_from` or `input_from`, `transform_matrix` is for
    `input.type: transf`, and `curriculum_ids` are the utterances of the curriculum's epochs.
    """
    device = distributed_context.device
    input_features = train_set.input_features
    config = config.resolve_auto_sizes(input_features.count_hours(train_set.utterance_ids))
    if distributed_context.is_main_process:
        world_size = distributed_context.world_size
        settings = config.to_params()
        log.info("Training on %s in %d process(es) with %s", device.type, world_size, settings)

    features = FeatureMetadata.from_header(input_features.metadata["features"])
    features = features.with_deltas(config.delta_order, config.delta_window)
    sample = _read_feature_sample(train_set, config)
    network = _initialize_network(train_set, loss, config, sample, source_model, transform_matrix)
    batch_forward = _create_batch_forward(torch.cat(sample).to(device), features, config)
    del sample

    perturbed_set, skip_reasons = _filter_usable(train_set.perturb_speed(config.speeds), loss)
    if not perturbed_set.utterance_ids:
        utterance_id, reason = min(skip_reasons.items())
        raise InputError(f"No training utterance can be used. {utterance_id}: {reason}")

    def create_train_loader(utterance_ids: list[str]) -> Loader:
        subset = perturbed_set.select_utterances(utterance_ids)
        return subset.create_loader(config, network.context, distributed_context)

    portions = _split_into_portions(perturbed_set.utterance_ids, config.portion_count)
    portion_loaders = [create_train_loader(portion) for portion in portions]
    curriculum_loader = None
    if config.curriculum_epoch_count:
        short_ids = _select_curriculum_copies(perturbed_set.utterance_ids, curriculum_ids)
        curriculum_loader = create_train_loader(short_ids)
    for loader in portion_loaders:
        skip_reasons |= loader.skipped
    loss.scan_targets(
        utterance_id for utterance_id in train_set.utterance_ids if utterance_id not in skip_reasons
    )
    if skip_reasons and distributed_context.is_main_process:
        log.info("%d training utterances are skipped. See skipped.tsv.", len(skip_reasons))

    dev_set, dev_skip_reasons = _filter_usable(dev_set, loss)
    dev_loader = None
    if dev_set.utterance_ids:
        dev_loader = dev_set.create_dev_loader(
            config, network.context, distributed_context, loss.subsampling
        )

    def get_train_loader(epoch: int) -> Loader:
        curriculum_end = config.curriculum_epoch_count * len(portion_loaders)
        if curriculum_loader is not None and epoch < curriculum_end:
            return curriculum_loader
        return portion_loaders[epoch % len(portion_loaders)]

    def compute_loss(network: Network[Any], batch: Batch, epoch: int) -> LossOutput:
        outputs = batch_forward(network, batch, epoch)
        with torch.autocast(device.type, enabled=False):
            return loss(outputs, batch)

    is_halving = config.schedule == "halving"
    trainer = create_trainer(
        network.to(device),
        compute_loss,
        config,
        checkpoint,
        distributed_context,
        monitor or TrainingMonitor(),
        portion_count=config.portion_count,
        halving=config.halving if is_halving else None,
        parameter_groups=_group_parameters_for_sgd(network) if is_halving else None,
    )
    history = trainer.train(get_train_loader, dev_loader)

    first_loader = portion_loaders[0]
    first_loader.set_epoch(0)
    network.eval()
    with torch.no_grad():
        samples = ((batch_forward(network, batch, 0), batch) for batch in first_loader)
        class_counts = loss.estimate_class_counts(samples)
    model = NeuralModel(
        loss.hmm, network.cpu().float(), loss.blocks, class_counts, features, loss.class_names
    )
    return TrainingResult(model, history, first_loader, skip_reasons | dev_skip_reasons)


def find_curriculum_utterances(
    transcripts: Mapping[str, Sequence[str]], config: NetworkTrainingConfig
) -> set[str]:
    """Return the ids of the utterances that are short enough for the curriculum, if any."""
    if not isinstance(config, SequenceTrainingConfig):
        return set()
    max_word_count = config.curriculum.max_word_count
    return {key for key, words in transcripts.items() if len(words) <= max_word_count}


def _select_curriculum_copies(
    perturbed_ids: list[str], curriculum_ids: Container[str]
) -> list[str]:
    selected_ids = [
        perturbed_id
        for perturbed_id in perturbed_ids
        if parse_perturbed_id(perturbed_id)[0] in curriculum_ids
    ]
    if not selected_ids:
        raise InputError("curriculum.words: no training utterance has so few words. Raise it.")
    return selected_ids


def _split_into_portions(utterance_ids: list[str], portion_count: int) -> list[list[str]]:
    portion_count = min(portion_count, len(utterance_ids))
    portions = np.array_split(np.array(utterance_ids, object), portion_count)
    return [portion.tolist() for portion in portions]


def _read_feature_sample(dataset: ExampleDataset, config: NetworkTrainingConfig) -> list[Tensor]:
    """Return the features of the first utterances, which are a random sample."""
    dtype = np.float64 if config.precision == "float64" else np.float32
    frame_counts = list(map(dataset.input_features.rows, dataset.utterance_ids))
    utterance_count = np.searchsorted(np.cumsum(frame_counts), _CMVN_SAMPLE_FRAMES) + 1
    frames = read_stream(dataset.streams["input"], dataset.utterance_ids[:utterance_count], dtype)
    return list(torch.from_numpy(frames).split(frame_counts[:utterance_count]))


def _filter_usable(
    dataset: ExampleDataset, loss: AcousticLoss
) -> tuple[ExampleDataset, dict[str, str]]:
    """Return the utterances that every stream has and `loss` accepts, and why others are not."""
    skip_reasons = loss.find_unusable_utterances(dataset.input_features, dataset.utterance_ids)
    for stream_name, stream in dataset.streams.items():
        for utterance_id in dataset.utterance_ids:
            if utterance_id not in stream.frame_source:
                skip_reasons[utterance_id] = f"is missing from {stream_name}."
    usable_ids = [key for key in dataset.utterance_ids if key not in skip_reasons]
    return dataset.select_utterances(usable_ids), skip_reasons


def _initialize_network(
    train_set: ExampleDataset,
    loss: AcousticLoss,
    config: NetworkTrainingConfig,
    sample: Sequence[Tensor],
    source_model: NeuralModel | None,
    transform_matrix: Array | None,
) -> Network[Any]:
    vector_stream = train_set.streams.get("ivector")
    network_config = build_network_config(
        config,
        feature_dim=sample[0].shape[1],
        output_dim=sum(block.output_dim for block in loss.blocks),
        appended_dim=vector_stream.frame_source.column_count if vector_stream else 0,
        subsampling=loss.subsampling,
        transform_matrix=transform_matrix,
    )
    if source_model:
        network_config = inherit_network_config(network_config, source_model.network.config, config)
    network = create_seeded_network(network_config, config)
    if loss.starts_from_zero_outputs:
        for parameter in network.output.parameters():
            parameter.detach().zero_()
    if source_model:
        copy_weights(network, source_model.network, config, _has_same_classes(loss, source_model))
    else:
        standard_deviation = config.input.standard_deviation
        initialize_input_transform(network, sample, transform_matrix, standard_deviation)
    return network


def _has_same_classes(loss: AcousticLoss, model: NeuralModel) -> bool:
    if loss.hmm and model.hmm:
        return all(map(np.array_equal, loss.hmm.tree, model.hmm.tree))
    return not (loss.hmm or model.hmm) and loss.class_names == model.class_names


def _create_batch_forward(
    sample_frames: Tensor, features: FeatureMetadata, config: NetworkTrainingConfig
) -> BatchForward:
    """The statistics of `sample_frames` set the scale of the augmentation."""
    augmenter = FeatureAugmenter(
        config.augmentation,
        features=None if config.use_adapted_features else features.extractor_config,
        mean=sample_frames.mean(0),
        standard_deviation=sample_frames.std(0, correction=0),
    )
    chunks = config.chunks
    return BatchForward(augmenter, chunks.subsampling if chunks and chunks.shift_inputs else 1)


def _group_parameters_for_sgd(network: Network[Any]) -> list[ParameterGroup]:
    """As in Kaldi, the bottleneck's matrices and the output bias have a lower learning rate."""
    bottleneck_parameters = *network.bottleneck.parameters(), *network.post_bottleneck.parameters()
    scaled_parameters = {parameter for parameter in bottleneck_parameters if parameter.ndim == 2}
    scaled_parameters |= {
        parameter for parameter in network.output.parameters() if parameter.ndim == 1
    }
    default_group = ParameterGroup({})
    scaled_group = ParameterGroup({}, _KALDI_LEARNING_RATE_SCALE)
    for name, parameter in network.named_parameters():
        group = scaled_group if parameter in scaled_parameters else default_group
        group.parameters[name] = parameter
    return [default_group, scaled_group]
