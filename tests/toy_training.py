"""A frame classification task so small that a network learns it in a second."""

import numpy as np
import torch

from senone.config.architectures import get_architecture_class
from senone.config.training import FrameTrainingConfig, SequenceTrainingConfig
from senone.egs import Stream
from senone.formats.checkpoint import Checkpoint
from senone.formats.feature_metadata import FeatureMetadata, PrecomputedFeatures
from senone.formats.frame_source import InMemorySource
from senone.nnet.devices import DistributedContext
from senone.nnet.losses.frame import FrameLoss
from senone.nnet.model import NeuralModel
from senone.nnet.network import create_network
from senone.nnet.output_blocks import OutputBlock
from senone.nnet.training.acoustic_model import train_network
from senone.nnet.training.examples import ExampleDataset
from senone.nnet.training.initialization import build_network_config, initialize_input_transform

FEATURE_DIM = 20
CLASS_COUNT = 4
FEATURE_METADATA = FeatureMetadata(PrecomputedFeatures(FEATURE_DIM, frame_shift=0.01))
CPU_CONTEXT = DistributedContext(torch.device("cpu"))
BUILT_IN_NETWORKS = ["dnn", "cnn1d", "cnn2d", "lstm", "blstm", "tdnn"]
KALDI_SETTINGS = {"schedule": "halving", "activation": "sigmoid", "learning_rate": 0.008}
_SMALL_SETTINGS = {
    "width": 24,
    "layers": 2,
    "filters": 4,
    "splice": 2,
    "epochs": 3,
    "batch_size": 128,
    "precision": "float32",
    "augment": {"band_shift": 0, "gain": 0, "noise": 0},
}


def make_config(kind="frame", **settings):
    """Return a small network's resolved config. `settings` have the keys of a config file."""
    config = FrameTrainingConfig() if kind == "frame" else SequenceTrainingConfig()
    architecture = get_architecture_class(settings.get("network", config.network))
    for changes in architecture.default_settings.get(kind, {}), _SMALL_SETTINGS, settings:
        config = config.with_settings(changes)
    return config.resolve_auto_sizes(hours=0.01)


def make_source(arrays, **metadata):
    source = InMemorySource(arrays)
    source.metadata = metadata
    return source


def assemble_dataset(features, labels, class_count=CLASS_COUNT):
    """`features` and `labels` map utterance ids to arrays."""
    streams = {
        "input": Stream(make_source(features, features=FEATURE_METADATA.to_header())),
        "output": Stream(make_source(labels, pdfs=class_count), "output", step=1),
    }
    return ExampleDataset(streams, list(features))


def make_dataset(
    utterance_count, seed=0, delay=0, map_labels=None, class_count=CLASS_COUNT, **extra_streams
):
    """Each frame raises one range of its features, which gives the label `delay` frames later.

    Each of `extra_streams` is a role, and a function from an utterance's labels to its array.
    """
    rng = np.random.default_rng(seed)
    features = {}
    labels = {}
    for utterance_id in map(str, range(utterance_count)):
        classes = rng.integers(CLASS_COUNT, size=rng.integers(60, 120))
        patterns = np.eye(CLASS_COUNT)[classes].repeat(FEATURE_DIM // CLASS_COUNT, 1)
        noise = rng.normal(size=patterns.shape)
        features[utterance_id] = (5 + 3 * patterns + noise).astype(np.float32)
        delayed_classes = np.roll(classes, delay)
        labels[utterance_id] = map_labels(delayed_classes) if map_labels else delayed_classes
    dataset = assemble_dataset(features, labels, class_count)
    for name, (role, make_array) in extra_streams.items():
        arrays = {utterance_id: make_array(labels[utterance_id]) for utterance_id in labels}
        dataset.streams[name] = Stream(make_source(arrays), role, step=1)
    return dataset


def make_utterance():
    """Return the features and the labels of an utterance that is not in a training set."""
    streams = make_dataset(1, seed=5).streams
    return streams["input"].source["0"], streams["output"].source["0"][:, 0]


def train_toy_network(
    directory,
    dataset_options=None,
    *,
    train_set=None,
    dev_set=None,
    checkpoint=None,
    device="cpu",
    monitor=None,
    source_model=None,
    **settings,
):
    """`dataset_options` are for `make_dataset`, and `settings` for `make_config`."""
    torch.set_num_threads(1)
    config = make_config(**settings)
    train_set = train_set or make_dataset(40, **dataset_options or {})
    dev_set = dev_set or make_dataset(8, seed=1, **dataset_options or {})
    if checkpoint is None:
        checkpoint = Checkpoint(
            directory / f"checkpoint{len(list(directory.iterdir()))}", "key", 99
        )
    loss = FrameLoss(train_set.streams, None, config)
    context = DistributedContext(torch.device(device))
    return train_network(
        train_set, dev_set, loss, config, checkpoint, context, monitor, source_model=source_model
    )


def make_untrained_model(transform_matrix=None, appended_dim=0, subsampling=1, **settings):
    """Return a model with random weights and five outputs."""
    network_config = build_network_config(
        make_config(**{"rank": 4} | settings),
        feature_dim=FEATURE_DIM,
        output_dim=5,
        appended_dim=appended_dim,
        subsampling=subsampling,
        transform_matrix=transform_matrix,
    )
    network = create_network(network_config)
    initialize_input_transform(network, [torch.randn(99, FEATURE_DIM)], transform_matrix, 1)
    return NeuralModel(None, network, [OutputBlock(5)], np.ones(5), FEATURE_METADATA)


def get_weights(result):
    return result.model.network.state_dict()


def assert_weights_equal(result, expected_result):
    torch.testing.assert_close(get_weights(result), get_weights(expected_result), atol=0, rtol=0)
