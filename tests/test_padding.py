"""Padding affects neither batch normalisation nor attention."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from senone.nnet.layers import BatchNorm
from senone.nnet.masking import make_length_mask
from senone.nnet.training.batch_forward import BatchForward
from toy_training import (
    CPU_CONTEXT,
    FEATURE_DIM,
    make_config,
    make_dataset,
    make_untrained_model,
)


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


@pytest.mark.parametrize("momentum", [0.1, None])
@pytest.mark.parametrize("affine", [True, False])
def test_masked_batch_norm_equals_batch_norm_of_the_valid_frames(momentum, affine):
    masked_norm = BatchNorm(3, momentum=momentum, affine=affine).double()
    for parameter in masked_norm.parameters():
        torch.nn.init.normal_(parameter)
    reference_norm = deepcopy(masked_norm)

    def compute_gradients(outputs, values, norm):
        return torch.autograd.grad(outputs.sin().sum(), [values, *norm.parameters()])

    for lengths in torch.tensor([[7, 4, 1], [2, 7, 7]]):
        values = torch.randn(3, 7, 3, dtype=torch.float64, requires_grad=True)
        mask = make_length_mask(lengths, 7)
        actual = masked_norm(values, lengths)[mask]
        expected = reference_norm(values[mask])
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(
            compute_gradients(actual, values, masked_norm),
            compute_gradients(expected, values, reference_norm),
        )
        torch.testing.assert_close(masked_norm.state_dict(), reference_norm.state_dict())


def test_masked_batch_norm_gradient_is_exact_on_padding_too():
    norm = BatchNorm(2).double()
    values = torch.randn(2, 4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda values: norm(values, torch.tensor([4, 2])), [values])


def test_masked_batch_norm_of_one_valid_frame_is_finite():
    norm = BatchNorm(2)
    assert norm(torch.randn(1, 4, 2), torch.tensor([1])).isfinite().all()
    assert norm.running_var.isfinite().all()


def test_masked_batch_norm_keeps_float32_statistics_under_autocast():
    norm = BatchNorm(2, momentum=1)
    values = (100 + 4 * torch.randn(2, 50, 2)).bfloat16()
    lengths = torch.tensor([50, 20])
    with torch.autocast("cpu", torch.bfloat16):
        assert norm(values, lengths).dtype == torch.bfloat16
    expected_mean = values[make_length_mask(lengths, 50)].float().mean(0)
    torch.testing.assert_close(norm.running_mean, expected_mean)


@pytest.mark.parametrize("subsampling", [1, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {"network": "tdnn", "layers": 4},
        {"network": "tdnn", "dilations": [1, 0, 3], "rank": 0},
        {"network": "cnn1d"},
        {"network": "cnn2d", "pitch": 1},
        {"network": "lstm"},
        {"network": "user_networks:SelfAttention"},
    ],
    ids=str,
)
def test_training_step_is_independent_of_the_padding(settings, subsampling):
    initial_network = make_untrained_model(subsampling=subsampling, **settings).network.double()
    context_frames = sum(initial_network.context)
    output_counts = torch.tensor([9, 5, 1])
    lengths = context_frames + subsampling * output_counts
    frames = torch.randn(3, lengths.max(), FEATURE_DIM, dtype=torch.float64)

    def run_training_step(frames, lengths):
        network = deepcopy(initial_network).train()
        logits = network(frames, lengths)
        valid_logits = logits[make_length_mask(output_counts, logits.shape[1])]
        gradients = torch.autograd.grad(valid_logits.sin().sum(), list(network.parameters()))
        return valid_logits, gradients, network.state_dict()

    longer_frames = torch.nn.functional.pad(frames, (0, 0, 0, 2 * subsampling))
    longer_frames[~make_length_mask(lengths, longer_frames.shape[1])] = 5
    torch.testing.assert_close(
        run_training_step(longer_frames, lengths), run_training_step(frames, lengths)
    )

    # No valid frame is masked: full lengths give what no lengths do.
    output_counts = torch.full([3], 9)
    torch.testing.assert_close(
        run_training_step(frames, lengths.max().expand(3)), run_training_step(frames, None)
    )


def record_lengths(network, batch):
    """Return the lengths that `BatchForward` gives to `network`."""
    calls = []
    with network.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
        BatchForward()(network, batch, 0)
    ((_, lengths, *_),) = calls
    return lengths


@pytest.mark.parametrize("subsampling", [1, 3])
def test_lengths_cover_the_context_and_the_outputs_within_each_utterance(subsampling):
    network = make_untrained_model(subsampling=subsampling, network="tdnn").network
    chunks = {"frames": [-1], "subsampling": subsampling, "minibatch": "4"}
    loader = make_dataset(12).create_loader(
        make_config(chunks=chunks), network.context, CPU_CONTEXT
    )
    batch = max(loader, key=lambda batch: np.ptp(batch.utterance_lengths))
    output_counts = (batch.weights > 0).sum(1)
    assert output_counts.min() < output_counts.max()
    expected_lengths = sum(network.context) + subsampling * output_counts
    assert torch.equal(record_lengths(network, batch), expected_lengths)

    longest_lengths = np.full_like(batch.utterance_lengths, batch.utterance_lengths.max())
    assert record_lengths(network, replace(batch, utterance_lengths=longest_lengths)) is None
