"""Kaldi's nnet1 recipe for a sigmoid DNN, on the files `{train,dev}.{scp,post}`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from kaldi import join_values
from measure import Shell
from senone.config.training import FrameTrainingConfig
from senone.experiment.config_loader import resolve_config
from senone.nnet.training.factory import create_schedule

SPLICE_FRAMES = 5  # On each side.
# A `frame` system that trains as the recipe does.
_RECIPE_SYSTEM = {
    "kind": "frame",
    "align_with": "mono",
    "splice": SPLICE_FRAMES,
    "augment": {"noise": 0, "gain": 0, "band_shift": 0},
    "schedule": "halving",
    "activation": "sigmoid",
    "batch_size": 256,
}
_TRAIN_COMMAND = "nnet-train-frmshuff --use-gpu=no --minibatch-size=256 --feature-transform=chain"


def create_recipe_config(**settings: Any) -> FrameTrainingConfig:
    """Return senone's equivalent of the recipe, with further `settings` of a config file."""
    systems = {"mono": {"kind": "mono"}, "dnn": _RECIPE_SYSTEM | settings}
    experiment = {"name": "nnet1", "corpus": {"format": "sphinx", "path": "."}, "systems": systems}
    return FrameTrainingConfig.from_config(resolve_config(experiment).systems["dnn"])


def train_dnn(kaldi: Shell, layer_dims: Sequence[int], max_epoch_count: int) -> list[float]:
    """Write the network `best` and its feature transform `chain`.

    `layer_dims` start with the feature dimension, and end with the number of pdfs. Return the dev
    loss before training and after each epoch.
    """
    feature_dim, *output_dims = layer_dims
    offsets = range(-SPLICE_FRAMES, SPLICE_FRAMES + 1)
    spliced_dim = len(offsets) * feature_dim
    splice_component = f"<Splice> {spliced_dim} {feature_dim} [ {join_values(offsets)} ]"
    kaldi.write_lines("splice", [f"<Nnet> {splice_component} </Nnet>"])
    kaldi.write_lines("proto", _format_prototype([spliced_dim, *output_dims]))
    kaldi.run(
        "head -n 1000 train.scp | nnet-forward splice scp:- ark:- | compute-cmvn-stats ark:- - | "
        "cmvn-to-nnet - - | nnet-concat splice - chain",
        "nnet-initialize proto best",
    )

    config = create_recipe_config(epochs=max_epoch_count)
    schedule = create_schedule(config, halving=config.halving)
    dev_losses = [_compute_dev_loss(kaldi, "best")]
    state = schedule.compute_state(dev_losses)
    while not state.is_finished:
        kaldi.run(
            f"{_TRAIN_COMMAND} --learn-rate={state.learning_rate} "
            "scp:train.scp ark:train.post best new"
        )
        dev_losses.append(_compute_dev_loss(kaldi, "new"))
        state = schedule.compute_state(dev_losses)
        kaldi.run("mv new best" if state.is_accepted else "rm new")
    return dev_losses


def _compute_dev_loss(kaldi: Shell, model_filename: str) -> float:
    log_lines = kaldi.run(
        f"{_TRAIN_COMMAND} --cross-validate --randomize=false scp:dev.scp ark:dev.post "
        f"{model_filename} 2>&1 | grep AvgLoss:"
    )
    last_report = log_lines.split("AvgLoss:")[-1]
    return float(last_report.split()[0])


def _format_prototype(layer_dims: Sequence[int]) -> list[str]:
    """Return the input of nnet-initialize, with the initialisation of make_nnet_proto.py."""
    lines = []
    output_layer_index = len(layer_dims) - 2
    for index, (input_dim, output_dim) in enumerate(pairwise(layer_dims)):
        variance = 2 / (input_dim + output_dim)
        if index == 0:
            variance /= 12
        if index == output_layer_index:
            bias_options = "<BiasMean> 0 <BiasRange> 0 <BiasLearnRateCoef> 0.1"
            activation = "Softmax"
        else:
            bias_options = "<BiasMean> -2 <BiasRange> 4"
            activation = "Sigmoid"
        lines += [
            f"<AffineTransform> <InputDim> {input_dim} <OutputDim> {output_dim} "
            f"<ParamStddev> {3.5 * np.sqrt(variance)} {bias_options}",
            f"<{activation}> <InputDim> {output_dim} <OutputDim> {output_dim}",
        ]
    return lines
