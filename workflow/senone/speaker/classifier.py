"""The speaker classification head and loss, with which an embedder is trained."""

import math

import torch
from torch import Tensor, nn

from senone.nnet.layers import BatchNorm, Dropout
from senone.nnet.linear import Linear
from senone.speaker.embedder import Embedder, EmbedderConfig
from senone.speaker.layers import TdnnBlock

_COSINE_SCALE = 30  # The logit scale of AAM-softmax.
_MAX_COSINE = 1 - 1e-6  # Keeps the gradient of `acos` finite.


class SpeakerClassifier(nn.Module):
    """An embedder, and the layers after it that are discarded after training.

    With `is_angular` the loss is additive angular margin softmax (AAM-softmax), and otherwise a
    plain softmax after one more hidden layer.
    """

    def __init__(self, config: EmbedderConfig, speaker_count: int, is_angular: bool) -> None:
        super().__init__()
        embedding_dim = config.embedding_dim
        self._is_angular = is_angular
        self.embedder = Embedder(config)
        self.dropout = Dropout(0)
        norm = BatchNorm(embedding_dim, affine=False)
        if is_angular:
            self.head = nn.Sequential(norm)
        else:
            self.head = nn.Sequential(nn.ReLU(), norm, TdnnBlock(embedding_dim, embedding_dim))
        # The Muon optimizer excludes the layer with this name.
        self.output = Linear(embedding_dim, speaker_count, bias=not is_angular)

    def forward(
        self, frames: Tensor, lengths: Tensor | None, labels: Tensor, margin: float
    ) -> tuple[Tensor, Tensor]:
        """Return each example's loss, and whether its speaker scores highest without the margin.

        `labels` is [examples, 1].
        """
        hidden = self.head(self.embedder(frames, lengths))
        hidden = self.dropout(hidden[:, None])[:, 0]  # `Dropout` expects a time axis.
        with torch.autocast(frames.device.type, enabled=False):
            if self._is_angular:
                unit_embeddings = nn.functional.normalize(hidden.float())
                unit_weights = nn.functional.normalize(self.output.weight.float())
                scores = nn.functional.linear(unit_embeddings, unit_weights)
                logits = _COSINE_SCALE * add_angular_margin(scores, labels, margin)
            else:
                scores = self.output(hidden.float())
                logits = scores
            losses = nn.functional.cross_entropy(logits, labels[:, 0], reduction="none")
        return losses, scores.argmax(1) == labels[:, 0]


def add_angular_margin(cosines: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Add `margin` radians to the angle of each row's target class.

    Where that angle would exceed pi, a constant is subtracted from the cosine instead, so that the
    result stays continuous and monotonic.
    """
    target_cosines = cosines.gather(1, labels)
    rotated_cosines = (target_cosines.clamp(-_MAX_COSINE, _MAX_COSINE).acos() + margin).cos()
    shifted_cosines = target_cosines - 1 + math.cos(margin)
    is_below_pi = target_cosines > -math.cos(margin)
    return cosines.scatter(1, labels, rotated_cosines.where(is_below_pi, shifted_cosines))
