"""Speaker networks, the supervector and the stored speaker model."""

import copy

import numpy as np
import pytest
import torch

from senone.config.features import SpeechFrameConfig
from senone.config.speaker import SPEAKER_ARCHITECTURES
from senone.formats.feature_metadata import FeatureMetadata, PrecomputedFeatures
from senone.speaker.classifier import SpeakerClassifier, add_angular_margin
from senone.speaker.embedder import Embedder, EmbedderConfig
from senone.speaker.model import SpeakerModel
from senone.speaker.supervector import GmmSupervector

FEATURE_DIM = 3
EMBEDDING_DIM = 8

for_each_architecture = pytest.mark.parametrize("architecture", SPEAKER_ARCHITECTURES)


def create_embedder(architecture):
    torch.manual_seed(0)
    return Embedder(EmbedderConfig(architecture, FEATURE_DIM, 16, EMBEDDING_DIM))


@for_each_architecture
def test_stored_model_embeds_utterances_of_any_length(tmp_path, architecture):
    speech = np.random.default_rng(0).normal(110, 4, (10_003, FEATURE_DIM)).astype(np.float32)
    features = FeatureMetadata(
        PrecomputedFeatures(FEATURE_DIM, 0.01), speech_frames=SpeechFrameConfig()
    )
    supervector = GmmSupervector.fit([speech], 0)
    original = SpeakerModel(create_embedder(architecture), supervector, features)
    original.save(tmp_path / "model")
    model = SpeakerModel.load(tmp_path / "model")
    np.testing.assert_array_equal(model.embed(speech[:99]), original.embed(speech[:99]))

    # The utterance is two segments, of which the second is extended to 25 frames.
    last_segment = np.pad(speech[-3:], [(11, 11), (0, 0)], "edge")
    expected = (10_000 * model.embed(speech[:-3]) + 3 * model.embed(last_segment)) / 10_003
    assert model.embed(speech)[:EMBEDDING_DIM] == pytest.approx(expected[:EMBEDDING_DIM], abs=1e-4)

    silence = np.zeros((300, FEATURE_DIM), np.float32)
    assert np.isfinite(model.embed(silence[:1])).all()
    speech_then_silence = np.vstack([speech[:200], silence])
    expected = model.embed(speech_then_silence[:227])  # The VAD's context keeps 27 silent frames.
    assert model.embed(speech_then_silence) == pytest.approx(expected, abs=1e-5)


@for_each_architecture
def test_padded_minibatch_gives_the_embeddings_of_single_examples(architecture):
    embedder = create_embedder(architecture).eval()
    lengths = torch.tensor([60, 31, 25, 4])
    frames = torch.randn(4, 60, FEATURE_DIM)
    expected = torch.cat(
        [embedder(example[None, :length]) for example, length in zip(frames, lengths, strict=True)]
    )
    torch.testing.assert_close(embedder(frames, lengths), expected)


@for_each_architecture
def test_padding_affects_neither_training_outputs_nor_gradients_nor_statistics(architecture):
    embedder = create_embedder(architecture)
    padded_embedder = copy.deepcopy(embedder)
    frames = torch.randn(8, 40, FEATURE_DIM)
    padded_frames = torch.cat([frames, 9 + torch.randn(8, 15, FEATURE_DIM)], 1)
    expected = embedder(frames)
    actual = padded_embedder(padded_frames, torch.full((8,), 40))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(padded_embedder.state_dict(), embedder.state_dict())

    output_gradient = torch.randn_like(expected)
    expected_gradients = torch.autograd.grad(expected, embedder.parameters(), output_gradient)
    actual_gradients = torch.autograd.grad(actual, padded_embedder.parameters(), output_gradient)
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-2, rtol=1e-2)


def test_checkpoint_state_has_the_released_keys():
    config = EmbedderConfig("ecapa", FEATURE_DIM, 16, EMBEDDING_DIM)
    classifier = SpeakerClassifier(config, speaker_count=5, is_angular=True)
    state = classifier.state_dict()
    assert state.keys() >= {
        "embedder.chain.mean",
        "embedder.pooled.first.linear.weight",
        "embedder.pooled.blocks.0.groups.1.norm.running_var",
        "embedder.embed.bias",
        "output.weight",
    }
    restored = SpeakerClassifier(config, speaker_count=5, is_angular=True)
    restored.load_state_dict(state)
    torch.testing.assert_close(list(restored.parameters()), list(classifier.parameters()))


def test_xvector_has_the_published_layer_sizes_and_context():
    embedder = Embedder(EmbedderConfig("tdnn", 30, 512, 512))
    shapes = [tuple(weight.shape) for weight in embedder.parameters() if weight.ndim == 2]
    assert shapes == [(512, 150), (512, 1536), (512, 1536), (512, 512), (1500, 512), (512, 3000)]
    frame_outputs = embedder.encoder.layers(embedder.input_transform(torch.randn(2, 40, 30)))
    assert frame_outputs.shape == (2, 26, 1500)


def test_angular_margin_lowers_only_the_target_cosine_monotonically():
    angles = torch.linspace(0.01, 3.14, 99)
    cosines = torch.stack([angles.cos(), angles.sin()], 1)
    labels = torch.zeros(99, 1, dtype=int)
    target_cosines, other_cosines = add_angular_margin(cosines, labels, 0.3).T
    torch.testing.assert_close(target_cosines[:85], (angles[:85] + 0.3).cos())
    assert (target_cosines.diff() < 0).all()
    assert (target_cosines < cosines[:, 0]).all()
    assert other_cosines.equal(cosines[:, 1])


def test_supervector_recovers_a_speaker_offset_despite_the_phone_distribution():
    rng = np.random.default_rng(0)
    phone_means = 9 * rng.normal(size=(4, 6))
    speaker_offset = np.arange(6) / 3

    def sample_frames(phone_probabilities):
        means = rng.choice(phone_means, 2000, p=phone_probabilities)
        return (means + rng.normal(size=(2000, 6))).astype(np.float32)

    model = GmmSupervector.fit([sample_frames([0.25] * 4) for _ in range(5)], 0)
    for phone_probabilities in [0.27, 0.27, 0.23, 0.23], [0.23, 0.23, 0.27, 0.27]:
        frames = sample_frames(phone_probabilities)
        component_offsets = model.compute_supervector(frames + speaker_offset).reshape(-1, 6)
        estimated_offset = component_offsets.T @ np.sqrt(model.weights)
        error_of_plain_mean = frames.mean(0) - phone_means.mean(0)
        assert abs(estimated_offset - speaker_offset).max() < abs(error_of_plain_mean).max() / 3


def test_supervector_is_finite_after_estimation_from_one_frame():
    model = GmmSupervector.fit([np.ones((1, 2), np.float32)], 0)
    frames = 9 * np.random.default_rng(0).normal(size=(4, 2))
    assert np.isfinite(model.compute_supervector(frames)).all()
