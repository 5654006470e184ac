"""The trainer: frame-level losses, optimizers, schedules, initialisation and checkpoints."""

import contextlib
import io
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from interruption import InterruptingCheckpoint, TrainingInterrupted
from senone.config.base import config_class
from senone.config.training import FrameTrainingConfig
from senone.egs.speed_perturbation import SpeedPerturbedSource
from senone.formats import read_tsv
from senone.formats.checkpoint import Checkpoint
from senone.formats.kaldi import archive_writer, encode_matrix, read_archive, read_matrix
from senone.nnet.devices import is_bfloat16_faster
from senone.nnet.losses.frame import FrameLoss, compute_frame_losses
from senone.nnet.output_blocks import OutputBlock
from senone.nnet.training import acoustic_model
from senone.nnet.training.factory import create_optimizer, create_schedule
from senone.nnet.training.hooks import TrainingHook
from senone.nnet.training.monitor import TrainingMonitor
from senone.nnet.training.optimizers import ParameterGroup, set_learning_rate
from senone.nnet.training.schedules import SchedulerState
from senone.nnet.training.trainer import Trainer
from senone.utils.errors import InputError
from toy_training import (
    BUILT_IN_NETWORKS,
    CLASS_COUNT,
    CPU_CONTEXT,
    FEATURE_DIM,
    KALDI_SETTINGS,
    assemble_dataset,
    assert_weights_equal,
    get_weights,
    make_config,
    make_dataset,
    make_utterance,
    train_toy_network,
)


def open_checkpoint(directory, interval_seconds=99):
    return Checkpoint(directory / "checkpoint", "key", interval_seconds)


def append_vector(vector_dim):
    """Return the dataset options that give each utterance a constant vector."""
    return {"ivector": ("utterance", lambda _: np.ones((1, vector_dim), np.float32))}


def test_hard_labels_give_the_same_losses_as_soft_labels():
    torch.manual_seed(0)
    outputs = torch.randn(9, 6, dtype=torch.float64)
    hard_labels = torch.arange(9)[:, None] % 4
    soft_labels = torch.cat([hard_labels, torch.ones(9, 1)], 1).double()
    torch.testing.assert_close(
        compute_frame_losses(outputs, hard_labels, [OutputBlock(6)]),
        compute_frame_losses(outputs, soft_labels, [OutputBlock(6)]),
        check_dtype=False,
    )


def test_block_losses_are_weighted_and_summed():
    torch.manual_seed(0)
    outputs = torch.randn(9, 6, dtype=torch.float64)
    labels = torch.tensor([[0, 2, 5, 0.25, 0.75, -3]] * 9).double()
    blocks = [OutputBlock(4), OutputBlock(2, "squared_error", loss_weight=0.1)]
    targets = torch.tensor([0.25, 0, 0.75, 0]).double().expand(9, 4)
    log_posteriors = outputs[:, :4].log_softmax(1)
    divergences = torch.nn.functional.kl_div(log_posteriors, targets, reduction="none").sum(1)
    squared_errors = outputs[:, 4] ** 2 + (outputs[:, 5] + 3) ** 2
    torch.testing.assert_close(
        compute_frame_losses(outputs, labels, blocks).losses, divergences + 0.05 * squared_errors
    )


def test_blocks_learn_classification_and_regression_together(tmp_path):
    def add_regression_target(labels):
        """Output `label` has the target 1, and output 4 the target `label - 2`."""
        ones = np.ones_like(labels)
        return np.column_stack([labels, 4 * ones, ones, labels - 2]).astype(np.float32)

    options = {"map_labels": add_regression_target, "class_count": 5}
    blocks = [{"outputs": 4}, {"outputs": 1, "loss": "squared_error", "weight": 2}]
    model = train_toy_network(tmp_path, options, blocks=blocks, epochs=6).model
    frames, labels = make_utterance()
    outputs = model.compute_posteriors(frames)
    assert np.allclose(outputs[:, :4].sum(1), 1)
    assert (outputs[:, :4].argmax(1) == labels).mean() > 0.95
    assert abs(outputs[:, 4] - (labels - 2)).mean() < 0.2

    with pytest.raises(InputError, match="negative target"):
        train_toy_network(tmp_path, options)
    with pytest.raises(InputError, match="have 4 outputs, but the labels have 5"):
        train_toy_network(tmp_path, options, blocks=blocks[:1])


def test_squared_error_trains_linear_outputs(tmp_path):
    model = train_toy_network(tmp_path, loss="squared_error", epochs=6).model
    frames, _ = make_utterance()
    assert abs(model.compute_logits(frames).amax(1) - 1).mean() < 0.2


def test_frame_weights_scale_the_loss_and_the_priors(tmp_path):
    class_weights = np.array([0, 1, 1, 3], np.float32)
    result = train_toy_network(tmp_path, {"weight": ("output", class_weights.take)})
    label_source = make_dataset(40).streams["output"].source
    labels = np.concatenate([labels[:, 0] for _, labels in label_source.items()])
    assert result.model.class_counts == pytest.approx(np.bincount(labels) * class_weights)
    assert result.history[-1]["dev_accuracy"] > 95
    frames, _ = make_utterance()
    assert result.model.compute_posteriors(frames)[:, 0].max() < 0.2
    assert result.model.compute_log_likelihoods(frames)[:, 0].max() < -1000


@pytest.mark.parametrize(
    ("dev_losses", "settings", "learning_rates", "rejected_epochs", "final_epoch"),
    [
        ([9, 5, 4.99, 4, 3.9, 3.8999], {}, [8, 8, 4, 2, 1], [], 5),
        ([9, 5, 6, 7], {}, [8, 8, 4], [2, 3], 3),
        ([9, 10, 11, 5], {"keep_rate_epochs": 2}, [8, 8, 8], [], None),
        ([9, 10, 11, 12, 13], {"min_epochs": 3, "factor": 0.25}, [8, 2, 2, 2], [4], 4),
        ([9, math.nan, 5], {"min_epochs": 3}, [8, 4], [1], None),
        ([9, 8, 7.5], {"start_below": 0.2, "stop_below": 0.1}, [8, 4], [], 2),
    ],
)
def test_halving_schedule_follows_kaldi(
    dev_losses, settings, learning_rates, rejected_epochs, final_epoch
):
    config = make_config(learning_rate=8, epochs=20, halving=settings)
    schedule = create_schedule(config, halving=config.halving)
    states = [schedule.compute_state(dev_losses[: epoch + 1]) for epoch in range(len(dev_losses))]
    for epoch, (before, after) in enumerate(itertools.pairwise(states), 1):
        assert before.learning_rate == learning_rates[epoch - 1]
        assert after.is_accepted == (epoch not in rejected_epochs)
        assert after.is_finished == (epoch == final_epoch)


def test_sgd_matches_kaldi(kaldi, tmp_path, monkeypatch):
    """From the same weights, an epoch of full minibatches in order gives the same outputs."""
    streams = make_dataset(40).streams
    frames = np.vstack([frames for _, frames in streams["input"].source.items()])[:1280] - 5
    labels = np.vstack([labels for _, labels in streams["output"].source.items()])[:1280]
    dataset = assemble_dataset({"0": frames}, {"0": labels})
    initial_weights = {}

    def record_weights_and_skip_cmvn(network, *_):
        for name, values in network.state_dict().items():
            initial_weights[name] = values.tolist()

    monkeypatch.setattr(acoustic_model, "initialize_input_transform", record_weights_and_skip_cmvn)
    settings = {"layers": 1, "splice": 0, "epochs": 1, "shuffle_blocks": 0}
    settings["halving"] = {"min_epochs": 1, "momentum": 0.5, "l2_penalty": 1e-3}
    model = train_toy_network(
        tmp_path, train_set=dataset, dev_set=dataset, **KALDI_SETTINGS, **settings
    ).model

    def format_affine(name, bias_rate):
        weight = initial_weights[f"{name}.weight"]
        bias = initial_weights[f"{name}.bias"]
        rows = "\n".join(" ".join(map(str, row)) for row in weight)
        header = f"<AffineTransform> {len(bias)} {len(weight[0])} <BiasLearnRateCoef> {bias_rate}"
        return f"{header} [\n{rows} ] [ {' '.join(map(str, bias))} ]"

    components = [
        format_affine("hidden.0.linear", 1),
        "<Sigmoid> 24 24",
        format_affine("output", 0.1),
        "<Softmax> 4 4",
    ]
    (tmp_path / "initial").write_text("\n".join(["<Nnet>", *components, "</Nnet>\n"]))
    (tmp_path / "ali").write_text(f"0 {' '.join(map(str, labels[:, 0]))}\n")
    with archive_writer(tmp_path / "feats") as write_entry:
        write_entry("0", encode_matrix(frames))
    kaldi(
        "nnet-train-frmshuff --use-gpu=no --randomize=false --minibatch-size=128 --momentum=0.5 "
        "--l2-penalty=1e-3 ark:feats 'ark:ali-to-post ark:ali ark:-|' initial final; "
        "nnet-forward final ark:feats ark:out",
        tmp_path,
    )
    expected = dict(read_archive(tmp_path / "out", read_matrix))["0"]
    assert expected.max(1).mean() > 0.5
    # Kaldi applies the L2 penalty before a step, and senone after it.
    np.testing.assert_allclose(model.compute_posteriors(frames), expected, atol=6e-4)


@pytest.mark.parametrize("optimizer_name", ["adamw", "muon", "sgd"])
def test_parameter_groups_have_separate_learning_rate_and_weight_decay(optimizer_name):
    torch.manual_seed(0)
    gradient = torch.randn(16, 16)
    default, slower, decayed = (torch.nn.Parameter(torch.ones(16, 16)) for _ in range(3))
    groups = [
        ParameterGroup({"default": default}),
        ParameterGroup({"slower": slower}, learning_rate_scale=0.25),
        ParameterGroup({"decayed": decayed}, weight_decay=0.5),
    ]
    if optimizer_name == "sgd":
        config = make_config(batch_size=1)
        optimizer = create_optimizer(groups, config, config.halving)
    else:
        optimizer = create_optimizer(groups, make_config(optimiser=optimizer_name, weight_decay=0))
    for parameter in default, slower, decayed:
        parameter.grad = gradient.clone()
    set_learning_rate(optimizer, 0.1)
    optimizer.step()
    assert (default - 1).abs().mean() > 0.01
    torch.testing.assert_close(slower - 1, 0.25 * (default - 1))
    torch.testing.assert_close(decayed, default - 0.1 * 0.5)


@dataclass
class ConstantSchedule:
    max_epoch_count: int
    rejects_epochs = False

    def compute_state(self, dev_losses):
        return SchedulerState(is_finished=len(dev_losses) > self.max_epoch_count)

    def get_learning_rate(self, state, elapsed_epochs):
        return 0.05


class RecordingHook(TrainingHook):
    def __init__(self):
        self.steps_by_epoch = {}

    def prepare_epoch(self, epoch):
        self._steps = self.steps_by_epoch.setdefault(epoch, [])

    def finish_step(self, step, learning_rate):
        self._steps.append((step, learning_rate))


def test_trainer_takes_any_network_loss_optimizer_schedule_and_hook(tmp_path):
    config = make_config()
    dataset = make_dataset(20)
    loader = dataset.create_loader(config, (0, 0), CPU_CONTEXT)
    frame_loss = FrameLoss(dataset.streams, None, config)

    def train_linear_classifier(checkpoint, hooks=()):
        torch.manual_seed(0)
        network = torch.nn.Linear(FEATURE_DIM, CLASS_COUNT)
        trainer = Trainer(
            network=network,
            loss=lambda network, batch, epoch: frame_loss(network(batch["input"] - 5), batch),
            optimizer=torch.optim.NAdam(network.parameters()),  # Its state has another scalar.
            schedule=ConstantSchedule(2),
            hooks=hooks,
            config=config,
            checkpoint=checkpoint,
            distributed_context=CPU_CONTEXT,
            monitor=TrainingMonitor(),
        )
        history = trainer.train(lambda epoch: loader, loader)
        assert history[-1]["dev_accuracy"] > 95
        return network.weight

    hook = RecordingHook()
    expected_weight = train_linear_classifier(Checkpoint(tmp_path / "other", "key", 99), [hook])
    expected_steps = [(step, 0.05) for step in range(len(loader))]
    assert hook.steps_by_epoch == {0: expected_steps, 1: expected_steps}

    with pytest.raises(TrainingInterrupted):
        train_linear_classifier(InterruptingCheckpoint(tmp_path / "checkpoint", 5))
    assert torch.equal(train_linear_classifier(open_checkpoint(tmp_path)), expected_weight)


def test_rejected_epochs_do_not_change_the_model(tmp_path):
    def corrupt_labels(labels):
        return np.where(np.arange(len(labels)) % 3, labels, 0)

    options = {"dev_set": make_dataset(8, seed=1, map_labels=corrupt_labels), **KALDI_SETTINGS}
    result = train_toy_network(tmp_path, epochs=20, **options)
    last_accepted_epoch = max(metrics["epoch"] for metrics in result.history if metrics["accepted"])
    assert last_accepted_epoch < len(result.history) < 20
    assert_weights_equal(result, train_toy_network(tmp_path, epochs=last_accepted_epoch, **options))


@pytest.mark.parametrize("settings", [{}, {"schedule": "halving", "halving": {"min_epochs": 2}}])
def test_diverged_training_fails_and_leaves_a_finite_checkpoint(tmp_path, settings):
    checkpoint = open_checkpoint(tmp_path, interval_seconds=0)
    with pytest.raises(InputError, match="Lower `learning_rate`"):
        train_toy_network(tmp_path, checkpoint=checkpoint, learning_rate=1e30, **settings)
    _, arrays = checkpoint.load()
    weights = [values for name, values in arrays.items() if name.startswith("network.")]
    assert len(weights) == 12
    assert all(np.isfinite(values).all() for values in weights)


def test_l1_penalty_makes_weights_sparse(tmp_path):
    halving = {"l1_penalty": 1e-2, "min_epochs": 3}
    weights = get_weights(train_toy_network(tmp_path, **KALDI_SETTINGS, halving=halving))
    assert (weights["hidden.0.linear.weight"] == 0).float().mean() > 0.1


def test_max_norm_bounds_each_units_weights(tmp_path):
    weights = get_weights(train_toy_network(tmp_path, max_norm=0.2))
    assert weights["hidden.1.linear.weight"].norm(dim=1).max() == pytest.approx(0.2, abs=1e-4)


def test_gradient_clipping_limits_the_updates(tmp_path):
    def get_final_loss(max_gradient):
        result = train_toy_network(tmp_path, **KALDI_SETTINGS, max_gradient=max_gradient)
        return result.history[-1]["loss"]

    assert get_final_loss(0) < 0.5
    assert get_final_loss(1e-3) > 1.2


def test_dropout_follows_its_schedule(tmp_path):
    history = train_toy_network(tmp_path, dropout=[0, 0.9, 0], epochs=4).history
    assert [metrics["loss"] > 0.8 for metrics in history[1:]] == [True, False, False]


class UtteranceRecorder(TrainingMonitor):
    def __init__(self):
        super().__init__()
        self.ids_by_epoch = []

    def track_batches(self, batches, *arguments):
        self.ids_by_epoch.append(set())
        for batch in super().track_batches(batches, *arguments):
            self.ids_by_epoch[-1].update(batch.utterances)
            yield batch


def test_portions_alternate_and_count_as_epochs(tmp_path):
    recorder = UtteranceRecorder()
    assert len(train_toy_network(tmp_path, monitor=recorder, portions=3, epochs=2).history) == 6
    first_pass = recorder.ids_by_epoch[:3]
    assert first_pass == recorder.ids_by_epoch[3:]
    assert list(map(len, first_pass)) == [14, 13, 13]
    assert len(set().union(*first_pass)) == 40


def test_curriculum_epochs_use_only_its_utterances(tmp_path):
    @config_class
    class CurriculumTrainingConfig(FrameTrainingConfig):
        curriculum_epoch_count = 2

    config = CurriculumTrainingConfig.from_config(make_config())
    dataset = make_dataset(40)
    loss = FrameLoss(dataset.streams, None, config)
    recorder = UtteranceRecorder()
    arguments = dataset, dataset, loss, config, open_checkpoint(tmp_path), CPU_CONTEXT, recorder
    acoustic_model.train_network(*arguments, curriculum_ids={"3", "7"})
    assert recorder.ids_by_epoch == [{"3", "7"}, {"3", "7"}, set(dataset.utterance_ids)]


def test_averaging_takes_the_mean_weights_and_reestimates_batch_norm(tmp_path):
    saved_arrays = []

    class RecordingCheckpoint(Checkpoint):
        def save(self, header, arrays):
            saved_arrays.append({name: values.copy() for name, values in arrays.items()})

    checkpoint = RecordingCheckpoint(tmp_path / "checkpoint", "key", 99)
    result = train_toy_network(tmp_path, checkpoint=checkpoint, network="tdnn", average=2)

    def is_mean_of_last_epochs(name):
        mean = np.mean([arrays[f"network.{name}"] for arrays in saved_arrays[1:]], 0)
        return np.allclose(get_weights(result)[name], mean, atol=1e-6)

    assert len(saved_arrays) == 3
    assert is_mean_of_last_epochs("output.weight")
    assert not is_mean_of_last_epochs("hidden.0.norm.running_mean")


def test_averaging_is_the_same_after_resuming_from_the_last_epoch(tmp_path):
    options = {"network": "tdnn", "average": 2, "dropout": [0.3]}
    expected = train_toy_network(tmp_path, checkpoint=open_checkpoint(tmp_path), **options)
    resumed = train_toy_network(tmp_path, checkpoint=open_checkpoint(tmp_path), **options)
    assert_weights_equal(resumed, expected)


def test_speed_perturbation_resamples_frames_and_labels_alike(tmp_path):
    streams = make_dataset(2).streams
    frames = SpeedPerturbedSource(streams["input"].source, [0.5, 1, 1.1])
    labels = SpeedPerturbedSource(streams["output"].source, [0.5, 1, 1.1])
    frame_count = frames.rows("0")
    assert frames.rows("0 0.5") == 2 * frame_count
    assert frames.rows("0 1.1") == round(frame_count / 1.1)
    assert (frames["0 0.5"][::2] == frames["0"]).all()
    classes = frames["1 1.1"].reshape(-1, 4, 5).sum(2).argmax(1)
    assert (classes == labels["1 1.1"][:, 0]).mean() > 0.95

    plain = train_toy_network(tmp_path, speeds=[1], epochs=1)
    perturbed = train_toy_network(tmp_path, speeds=[0.5, 1], epochs=1)
    assert perturbed.train_loader.planner.frame_count == 3 * plain.train_loader.planner.frame_count
    assert (perturbed.model.class_counts == plain.model.class_counts).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"dropout": [0.1], "augment": {"noise": 0.3, "time_mask": 0.1}},
        {"network": "tdnn", "average": 3, "speeds": [0.9, 1]},
        {"network": "tdnn", "chunks": {"frames": [-1]}, "batch_size": 200},  # With padding.
        {"network": "cnn1d"},
        {"network": "cnn2d", "optimiser": "muon", "filters": 16},
        KALDI_SETTINGS | {"halving": {"momentum": 0.9}, "learning_rate": 0.001, "portions": 2},
    ],
)
def test_training_resumes_within_an_epoch_bit_for_bit(tmp_path, settings):
    expected = train_toy_network(tmp_path, **settings)
    for save_count in 20, 25:
        checkpoint = InterruptingCheckpoint(tmp_path / "checkpoint", save_count)
        with pytest.raises(TrainingInterrupted):
            train_toy_network(tmp_path, checkpoint=checkpoint, **settings)
    header, _ = open_checkpoint(tmp_path).load()
    assert header["step"] > 0

    resumed = train_toy_network(tmp_path, checkpoint=open_checkpoint(tmp_path), **settings)
    assert_weights_equal(resumed, expected)
    for metrics, expected_metrics in zip(resumed.history, expected.history, strict=True):
        assert metrics["dev_loss"] == expected_metrics["dev_loss"]


def list_copied_modules(source_model, model):
    """Return the modules that have the same weight matrix, or CMVN scale, in both models."""
    weights = model.network.state_dict()
    module_names = []
    for name, source_values in source_model.network.state_dict().items():
        # The constraint changes a TDNN-F layer's `down.weight` at any learning rate.
        if not name.endswith(("chain.deviation", "linear.weight", "up.weight", "output.weight")):
            continue
        has_same_shape = name in weights and weights[name].shape == source_values.shape
        if has_same_shape and torch.allclose(weights[name], source_values, atol=1e-5):
            module_names.append(name.rsplit(".", 2)[0])
    return module_names


@pytest.mark.parametrize("network", ["dnn", "tdnn"])
def test_training_starts_from_a_source_network(tmp_path, network):
    input_settings = {"type": "traps", "traps_basis": 3, "deviation": 2}
    source = train_toy_network(tmp_path, network=network, input=input_settings).model

    def initialize_model(dataset_options=None, source_model=source, **settings):
        settings |= {"learning_rate": 1e-9, "epochs": 1, "width": 9}
        return train_toy_network(
            tmp_path, dataset_options, source_model=source_model, **settings
        ).model

    assert list_copied_modules(source, initialize_model(input_from="source")) == ["chain"]
    deeper = initialize_model(start_from="source", keep_layers=1, layers=3)
    assert list_copied_modules(source, deeper) == ["chain", "hidden.0"]
    assert len(deeper.network.hidden) == 3
    lower_modules = ["chain", "hidden.0", "hidden.1"]
    copy = initialize_model(start_from="source")
    assert list_copied_modules(source, copy) == [*lower_modules, "output"]
    with_other_classes = initialize_model({"class_count": 7}, start_from="source")
    assert list_copied_modules(source, with_other_classes) == lower_modules
    with pytest.raises(InputError, match=r"keep_layers: expected at most the 2 .* got 3"):
        initialize_model(start_from="source", keep_layers=3)

    frames, _ = make_utterance()
    with_vector = initialize_model(append_vector(2), start_from="source")
    posteriors = with_vector.compute_posteriors(np.pad(frames, [(0, 0), (0, 2)], constant_values=5))
    assert (posteriors.argmax(1) == source.compute_posteriors(frames).argmax(1)).all()
    with pytest.raises(InputError, match="a vector of 2, got 20 and 3"):
        initialize_model(append_vector(3), with_vector, input_from="source")
    with pytest.raises(InputError, match="features of dimension 22, got 20"):
        with_vector.compute_logits(frames)


@pytest.mark.parametrize("network", BUILT_IN_NETWORKS)
def test_bfloat16_gives_nearly_the_loss_of_float32(tmp_path, network):
    def get_loss(precision):
        settings = {"network": network, "precision": precision, "epochs": 1}
        return train_toy_network(tmp_path, append_vector(2), **settings).history[0]["loss"]

    float32_loss = get_loss("float32")
    bfloat16_loss = get_loss("bfloat16")
    assert bfloat16_loss != float32_loss
    assert bfloat16_loss == pytest.approx(float32_loss, rel=0.05)


def test_bfloat16_is_not_chosen_for_a_small_network_on_a_cpu():
    assert not is_bfloat16_faster(torch.device("cpu"), 1000)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_appears_only_on_a_terminal(tmp_path, caplog, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    with contextlib.redirect_stderr(stderr), caplog.at_level("INFO"):
        train_toy_network(tmp_path, monitor=TrainingMonitor("toy", tmp_path / "metrics.tsv"))
    assert ("toy epoch 2/3:" in stderr.getvalue()) == is_terminal
    assert "Epoch 2 of 3: accuracy" in caplog.text

    first_row, _, last_row = read_tsv(tmp_path / "metrics.tsv")
    assert float(first_row["learning_rate"]) > float(last_row["learning_rate"]) > 0
    assert float(first_row["frames_per_second"]) > 0
    assert 0 < float(first_row["percent_waiting"]) < 100


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("chunks", [{}, {"chunks": {"frames": [-1]}}], ids=["default", "padded"])
@pytest.mark.parametrize("network", BUILT_IN_NETWORKS)
def test_gpu_training_matches_the_cpu_and_resumes(tmp_path, network, chunks):
    expected = train_toy_network(tmp_path, network=network, **chunks)
    options = {"device": "cuda:0", "precision": "auto", "network": network, **chunks}
    checkpoint = InterruptingCheckpoint(tmp_path / "checkpoint", 40)
    with pytest.raises(TrainingInterrupted):
        train_toy_network(tmp_path, checkpoint=checkpoint, **options)
    history = train_toy_network(tmp_path, checkpoint=open_checkpoint(tmp_path), **options).history
    assert history[-1]["dev_loss"] == pytest.approx(expected.history[-1]["dev_loss"], abs=0.05)
