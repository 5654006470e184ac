"""The architectures, the input transform and feature augmentation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from senone.alignment.acoustic_model import LazyFrameScores
from senone.config import architectures
from senone.config.augmentation import FeatureAugmentationConfig
from senone.config.base import config_class
from senone.config.features import FeatureConfig
from senone.features import add_deltas
from senone.features.cmvn import apply_online_cmvn
from senone.formats.kaldi import archive_writer, encode_matrix, read_archive, read_matrix
from senone.nnet import linear, windowing
from senone.nnet.architectures.tdnn import TdnnfLayer
from senone.nnet.input_transform import InputTransform, InputTransformConfig
from senone.nnet.layers import DenseLayer
from senone.nnet.model import NeuralModel
from senone.nnet.network import Network, create_network
from senone.nnet.training.augmentation import FeatureAugmenter
from senone.nnet.training.batch_forward import BatchForward
from senone.nnet.training.initialization import (
    build_network_config,
    initialize_input_transform,
    load_transform_matrix,
)
from senone.utils.errors import InputError
from toy_training import (
    BUILT_IN_NETWORKS,
    CPU_CONTEXT,
    FEATURE_DIM,
    make_config,
    make_dataset,
    make_untrained_model,
    make_utterance,
    train_toy_network,
)

NO_AUGMENTATION = FeatureAugmentationConfig(band_shift=0, gain=0, noise=0)
LSTM_SETTINGS = {"splice": 0, "layers": 1, "epochs": 10, "learning_rate": 0.03}
# The inference window covers an utterance, as the training's examples do.
ATTENTION_SETTINGS = {"chunks": {"frames": [-1]}, "network_options": {"window": 200}}
ATTENTION_SETTINGS["learning_rate"] = 0.02


@pytest.fixture(autouse=True)
def seed_generators():
    torch.manual_seed(0)
    np.random.seed(0)


def make_random_frames(frame_count, feature_dim=FEATURE_DIM):
    return np.random.normal(size=(frame_count, feature_dim)).astype(np.float32)


@pytest.mark.parametrize(
    ("network", "delay", "settings"),
    [
        ("dnn", 2, {}),
        ("dnn", -7, {"splice": [-1, 7]}),
        ("dnn", 0, {"activation": "tanh"}),
        ("dnn", 0, {"activation": "prelu"}),
        ("cnn1d", 2, {"filters": 16}),
        ("cnn2d", 3, {"splice": 0, "filters": 8, "epochs": 6}),
        ("lstm", 2, LSTM_SETTINGS),
        ("blstm", -2, LSTM_SETTINGS),
        ("tdnn", -4, {"splice": 0, "dilations": [1, 3], "rank": 8, "epochs": 10}),
        ("tdnn", 5, {"splice": 0, "dilations": [5], "rank": 0, "epochs": 6}),
        ("user_networks:CausalConvolution", 3, {"splice": 0, "learning_rate": 0.05}),
        ("user_networks:SelfAttention", 2, ATTENTION_SETTINGS),
    ],
)
def test_network_learns_labels_that_depend_on_its_context(tmp_path, network, delay, settings):
    result = train_toy_network(tmp_path, {"delay": delay}, network=network, **settings)
    dev_accuracy = result.history[-1]["dev_accuracy"]
    assert dev_accuracy > 80

    result.model.save(tmp_path / "model")
    model = NeuralModel.load(tmp_path / "model")
    dev_streams = make_dataset(8, seed=1, delay=delay).streams
    labels = dev_streams["output"].source
    is_correct = [
        model.compute_posteriors(frames).argmax(1) == labels[utterance_id][:, 0]
        for utterance_id, frames in dev_streams["input"].source.items()
    ]
    assert 100 * np.concatenate(is_correct).mean() == pytest.approx(dev_accuracy, abs=0.5)


def test_lstm_has_no_right_context(tmp_path):
    result = train_toy_network(tmp_path, {"delay": -2}, network="lstm", splice=0)
    assert result.history[-1]["dev_accuracy"] < 40


@config_class
class FunnelConfig(architectures.ArchitectureConfig):
    name = "funnel"
    module_path = f"{__name__}:Funnel"

    width: int
    reduction: int = 2


class Funnel(Network[FunnelConfig]):
    def create_hidden_layers(self, input_dim):
        width = self.architecture.width
        narrow_width = width // self.architecture.reduction
        return [DenseLayer(input_dim, width, "relu"), DenseLayer(width, narrow_width, "relu")]


def test_new_architecture_needs_only_a_config_class_and_a_module(tmp_path, monkeypatch):
    monkeypatch.setitem(architectures.ARCHITECTURES, "funnel", FunnelConfig)
    result = train_toy_network(tmp_path, network="funnel", network_options={"reduction": 3})
    assert result.history[-1]["dev_accuracy"] > 80

    result.model.save(tmp_path / "model")
    model = NeuralModel.load(tmp_path / "model")
    assert [layer.output_dim for layer in model.network.hidden] == [24, 8]
    frames, _ = make_utterance()
    assert torch.equal(model.compute_logits(frames), result.model.compute_logits(frames))


def shorten_lstm_memory(network):
    """Make any LSTM forget its initial state within its warm-up."""
    for name, values in network.state_dict().items():
        if "weight_hh" in name:
            values *= 0.1
        elif "bias_hh" in name:
            values *= -99 * (values == 1)  # Only the forget gate's biases are 1.


@pytest.mark.parametrize("network", [*BUILT_IN_NETWORKS, "transf"])
@pytest.mark.parametrize("subsampling", [1, 3])
def test_outputs_are_the_same_for_chunks_windows_and_utterances(network, subsampling, monkeypatch):
    matrix = None
    settings = {"network": network}
    if network == "transf":
        matrix = np.random.normal(size=(6, 5 * FEATURE_DIM + 1))
        settings = {"input": {"type": "transf", "splice_after": 3}}
    model = make_untrained_model(matrix, 2, subsampling, layers=4, warm_up=30, **settings)
    shorten_lstm_memory(model.network)
    dataset = make_dataset(3, ivector=("input", lambda labels: make_random_frames(len(labels), 2)))
    inputs = {
        utterance_id: np.hstack([frames, dataset.streams["ivector"].source[utterance_id]])
        for utterance_id, frames in dataset.input_features.items()
    }
    expected = {utterance_id: model.compute_logits(inputs[utterance_id]) for utterance_id in inputs}
    tolerance = {"atol": 1e-3, "rtol": 0}

    config = make_config(chunks={"frames": [12], "subsampling": subsampling})
    for batch in dataset.create_loader(config, model.network.context, CPU_CONTEXT):
        outputs = BatchForward()(model.network, batch, 0)
        for actual, utterance_id, start in zip(
            outputs, batch.utterances, batch.start_frames, strict=True
        ):
            expected_rows = expected[utterance_id][start // subsampling :][: len(actual)]
            torch.testing.assert_close(actual[: len(expected_rows)], expected_rows, **tolerance)

    frames = inputs["0"]
    lazy_scores = LazyFrameScores(model.compute_logits, frames, model.context_frames, subsampling)
    torch.testing.assert_close(lazy_scores[9:15], expected["0"][9:15], **tolerance)

    monkeypatch.setattr(windowing, "_DEFAULT_WINDOW_OUTPUTS", 7)
    torch.testing.assert_close(model.compute_logits(frames), expected["0"], **tolerance)
    assert len(expected["0"]) == len(lazy_scores) == -(-len(frames) // subsampling)
    assert model.compute_logits(frames[:1]).shape == (1, 5)
    assert model.compute_logits(frames[:0]).shape == (0, 5)


def find_affected_outputs(model, frame_index):
    """Return the indices of the outputs that change with one of 150 input frames."""
    frames = make_random_frames(150)
    changed_frames = frames.copy()
    changed_frames[frame_index] += 1
    is_affected = (model.compute_logits(frames) != model.compute_logits(changed_frames)).any(1)
    return set(np.flatnonzero(is_affected).tolist())


def test_blstm_infers_in_its_training_chunks():
    affected_outputs = find_affected_outputs(make_untrained_model(network="blstm", warm_up=2), 60)
    assert set(range(55, 65)) <= affected_outputs <= set(range(48, 96))


@pytest.mark.parametrize(
    ("window", "subsampling", "frame_index", "expected_outputs", "expected_context"),
    [
        (40, 1, 45, range(40, 80), 0),
        ([40, 10], 1, 60, range(40, 80), 10),
        ([40, 10], 1, 45, range(80), 10),
        ([40, 10], 1, 115, range(80, 150), 10),
        ([40, 10], 3, 75, range(14, 42), 12),  # The sizes are rounded up to 42 and 12 frames.
    ],
)
def test_unbounded_context_is_limited_to_the_inference_window(
    window, subsampling, frame_index, expected_outputs, expected_context
):
    model = make_untrained_model(
        subsampling=subsampling,
        network="user_networks:SelfAttention",
        network_options={"window": window},
        splice=0,
    )
    assert find_affected_outputs(model, frame_index) == set(expected_outputs)
    assert len(model.compute_logits(make_random_frames(100))) == -(-100 // subsampling)
    assert model.context_frames == expected_context


def test_subsampling_within_the_network_changes_no_output():
    frames = make_random_frames(50)
    subsampled_model = make_untrained_model(subsampling=3, network="tdnn", layers=5)
    full_rate_model = make_untrained_model(network="tdnn", layers=5)
    full_rate_model.network.load_state_dict(subsampled_model.network.state_dict())
    assert [layer.frame_step for layer in subsampled_model.network.hidden] == [1, 1, 3, 3, 3]
    torch.testing.assert_close(
        subsampled_model.compute_logits(frames), full_rate_model.compute_logits(frames)[::3]
    )


def test_pitch_bypasses_the_convolutions():
    network = make_untrained_model(network="cnn1d", pitch=1, splice=1).network.eval()
    values = torch.randn(2, 1, 3 * FEATURE_DIM)
    pitch = values[..., FEATURE_DIM - 1 :: FEATURE_DIM]
    torch.testing.assert_close(network.frontend(values)[..., -3:], pitch)
    with pytest.raises(InputError, match="needs at least 19 mel bins, but the features have 17"):
        make_untrained_model(network="cnn1d", pitch=3)


def is_semi_orthogonal(layer):
    factor = layer.get_semi_orthogonal_factor()
    gram = factor @ factor.T
    return torch.allclose(gram / gram.diag().mean(), torch.eye(len(gram)), atol=0.02)


def test_tdnnf_factor_becomes_semi_orthogonal_in_training(tmp_path):
    network = train_toy_network(tmp_path, network="tdnn", rank=6).model.network
    assert is_semi_orthogonal(network.hidden[1])
    assert not is_semi_orthogonal(TdnnfLayer(24, 6, 1))


def test_sigmoid_network_has_kaldis_initial_weights():
    network = make_untrained_model(activation="sigmoid", width=400, bottleneck=100).network
    layers = [layer.linear for layer in network.hidden]
    layers += [network.bottleneck, network.post_bottleneck.linear]
    gains = np.array([12**-0.5, 1, 0.75, 0.75])
    fan_sums = np.array([500, 800, 500, 500])
    deviations = [layer.weight.std().item() for layer in layers]
    assert deviations == pytest.approx(gains * 3.5 * (2 / fan_sums) ** 0.5, rel=0.03)
    assert layers[1].bias.mean().item() == pytest.approx(-2, abs=0.2)
    assert not network.output.bias.any()


def test_bottleneck_outputs_determine_the_logits(tmp_path):
    model = train_toy_network(tmp_path, bottleneck=3).model
    frames, _ = make_utterance()
    bottleneck_outputs = torch.from_numpy(model.compute_bottleneck(frames))
    assert bottleneck_outputs.shape == (len(frames), 3)
    logits = model.network.output(model.network.post_bottleneck(bottleneck_outputs[None]))[0]
    torch.testing.assert_close(logits, model.compute_logits(frames))


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        ("nowhere:Net", {}, "No module named 'nowhere'"),
        ("builtins:print", {}, "not a subclass"),
        ("user_networks:CausalConvolution", {"kernel_size": 2}, "Set its `context`"),
        ("user_networks:SelfAttention", {"window": 0}, "expected a positive frame count"),
        ("user_networks:SelfAttention", {"window": [9, -1]}, r"got \[9, -1\]"),
    ],
)
def test_invalid_user_module_raises_input_error(tmp_path, network, options, message):
    with pytest.raises(InputError, match=message):
        train_toy_network(tmp_path, network=network, network_options=options)


def test_onednn_linear_matches_pytorch(monkeypatch):
    layer = linear.Linear(7, 5)
    values = torch.randn(3, 9, 7, requires_grad=True)
    monkeypatch.setattr(linear, "MIN_ONEDNN_MULTIPLICATIONS", 0)

    def compute_outputs_and_gradients(use_onednn):
        monkeypatch.setattr(linear, "USE_ONEDNN", use_onednn)
        outputs = layer(values[:, ::2])
        return outputs, torch.autograd.grad(outputs.sin().sum(), [values, *layer.parameters()])

    torch.testing.assert_close(
        compute_outputs_and_gradients(True), compute_outputs_and_gradients(False)
    )


def test_onednn_gets_only_dense_operands(monkeypatch):
    """For other strides it uses its reference kernel, which is hundreds of times slower."""
    operands = []
    apply_linear = linear._apply_onednn_linear

    def record_operands(rows, weight, bias=None):
        operands.extend([rows, weight])
        return apply_linear(rows, weight, bias)

    monkeypatch.setattr(linear, "USE_ONEDNN", True)
    monkeypatch.setattr(linear, "MIN_ONEDNN_MULTIPLICATIONS", 0)
    monkeypatch.setattr(linear, "_apply_onednn_linear", record_operands)
    linear.Linear(7, 5)(torch.randn(4, 9, 7, requires_grad=True)[:, ::3]).sum().backward()
    assert len(operands) == 6
    assert all(operand.is_contiguous() or operand.T.is_contiguous() for operand in operands)


def test_band_shift_moves_all_mel_bins_but_not_the_energy():
    features = FeatureConfig(kind="fbank", mel_bin_count=9, use_energy=True)
    config = replace(NO_AUGMENTATION, band_shift=2)
    ramps = torch.arange(10.0).repeat(500, 3, 2)  # Static features and deltas.
    changes = FeatureAugmenter(config, features, torch.zeros(20), torch.ones(20))(ramps) - ramps
    shifts = changes[:, :1, 5:6]
    assert -2 <= shifts.min() < -1.8
    assert 1.8 < shifts.max() <= 2
    assert not changes[:, :, ::10].any()
    torch.testing.assert_close(changes[:, :, 13:17], shifts.expand(-1, 3, 4))


def test_specaugment_replaces_whole_bands_and_frames_by_the_mean():
    def find_masked_values(**settings):
        mean = torch.full([40], 7.0)
        augmenter = FeatureAugmenter(replace(NO_AUGMENTATION, **settings), None, mean, mean)
        return augmenter(torch.ones(400, 100, 40)) == 7

    band_mask = find_masked_values(band_mask=8)
    assert (band_mask == band_mask[:, :1]).all()
    assert 6 < band_mask[:, 0].sum(1).float().mean() < 8
    time_mask = find_masked_values(time_mask=0.1)
    assert (time_mask == time_mask[:, :, :1]).all()
    assert 0.08 < time_mask.float().mean() < 0.11


def format_kaldi_components(transform_type, matrix):
    """Return the components of steps/nnet/train.sh, for 5 features and their deltas."""

    def format_splice(input_dim, offsets):
        return f"<Splice> {input_dim * len(offsets)} {input_dim} [ {' '.join(map(str, offsets))} ]"

    def format_transform(values):
        rows = "\n".join(" ".join(map(str, row)) for row in values.tolist())
        return f"<LinearTransform> {len(values)} {values.shape[1]} [\n{rows} ]"

    if transform_type == "plain":
        return [format_splice(10, [-6, -1, 0, 4])]
    first_splice = format_splice(10, range(-3, 4))
    if transform_type == "transf":
        return [first_splice, format_transform(matrix), format_splice(6, range(-2, 3))]
    window = np.diag(np.hamming(7))
    dct = (2 / 7) ** 0.5 * np.cos(np.pi / 7 * np.outer(np.arange(4), np.arange(7) + 0.5))
    return [
        first_splice,
        format_transform(np.kron(window, np.eye(10))),
        format_transform(np.kron(dct, np.eye(10))),
    ]


@pytest.mark.parametrize("transform_type", ["plain", "traps", "transf"])
def test_input_transform_matches_kaldi(kaldi, tmp_path, transform_type):
    raw_features = {
        str(frame_count): make_random_frames(frame_count, 5) * np.arange(1, 6, dtype="f4") + 9
        for frame_count in (1, 4, 450, 900)
    }
    with archive_writer(tmp_path / "raw") as write_entry:
        for utterance_id, frames in raw_features.items():
            write_entry(utterance_id, encode_matrix(frames))
    matrix = make_random_frames(6, 70)
    (tmp_path / "matrix").write_bytes(b"\0B" + encode_matrix(matrix))
    components = format_kaldi_components(transform_type, matrix)
    (tmp_path / "transform").write_text("\n".join(["<Nnet>", *components, "</Nnet>\n"]))
    kaldi(
        "compute-cmvn-stats ark:raw global; apply-cmvn-online global ark:raw ark:- | "
        "add-deltas --delta-order=1 --delta-window=3 ark:- ark:frames; "
        "nnet-forward transform ark:frames ark:- | compute-cmvn-stats ark:- - | "
        "cmvn-to-nnet --std-dev=0.5 - - | nnet-concat transform - all; "
        "nnet-forward all ark:frames ark:out",
        tmp_path,
    )

    input_settings = {"type": transform_type, "traps_basis": 4, "splice_after": 2}
    if transform_type == "transf":
        input_settings["matrix"] = str(tmp_path / "matrix")
    splice = [-6, -1, 0, 4] if transform_type == "plain" else 3
    config = make_config(splice=splice, deltas=1, input=input_settings, layers=0)
    matrix = load_transform_matrix(config.input, "")
    global_mean = np.vstack(list(raw_features.values())).mean(0, float)
    features = {
        utterance_id: add_deltas(apply_online_cmvn(frames, global_mean), 1, 3)
        for utterance_id, frames in raw_features.items()
    }
    network = create_network(
        build_network_config(config, feature_dim=10, output_dim=1, transform_matrix=matrix)
    )
    initialize_input_transform(network, list(map(torch.from_numpy, features.values())), matrix, 0.5)

    expected = dict(read_archive(tmp_path / "out", read_matrix))
    assert expected.keys() == features.keys()
    output_dim = network.input_transform.output_dim
    for utterance_id, frames in features.items():
        actual = windowing.run_in_windows(network, network.compute_bottleneck, frames, output_dim)
        np.testing.assert_allclose(actual, expected[utterance_id], atol=1e-4)


def test_global_cmvn_of_a_constant_input_is_zero():
    transform = InputTransform(InputTransformConfig(2, [0]))
    transform.estimate_cmvn([torch.full((9, 2), 3.0)], 1)
    assert not transform(torch.full((1, 4, 2), 3.0)).any()


def test_transform_matrix_of_the_wrong_width_is_refused():
    with pytest.raises(InputError, match="has 7 columns, but 5 frames of 20 give 100"):
        make_untrained_model(np.ones((2, 7)), input={"type": "transf"})
