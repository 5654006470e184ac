"""Network training: the trainer's settings, and the configs of the `train_network` stage."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

from senone.config.architectures import (
    Activation,
    ArchitectureConfig,
    AutoSizes,
    get_architecture_class,
    select_by_hours,
)
from senone.config.augmentation import FeatureAugmentationConfig, SpeedPerturbationConfig
from senone.config.base import Config, Role, Size, config_class, declare_setting
from senone.config.egs import ChunkConfig, ExampleConfig, MinibatchConfig, SupervisionConfig
from senone.config.features import MAX_MEL_BINS, FeatureTransformConfig

FrameLoss = Literal["cross_entropy", "squared_error"]
Splice = int | tuple[int, ...]  # Context frames on each side, or frame offsets.
MAX_WIDTH = 16384

_MIN_AUTO_EPOCHS = 3
_MAX_AUTO_EPOCHS = 20


@config_class
class TrainerConfig(MinibatchConfig):
    """What the training of acoustic and speaker networks shares."""

    augmentation: FeatureAugmentationConfig = declare_setting(
        "Feature augmentation.", default=FeatureAugmentationConfig(), key="augment"
    )
    optimizer: Literal["adamw", "muon"] = declare_setting(
        "The optimizer of the `one_cycle` schedule. `muon` needs fewer steps, but each is slower.",
        default="adamw",
        key="optimiser",
    )
    epoch_count: Size = declare_setting(
        "Passes over the training set. With `schedule: halving`, the maximum.",
        default="auto",
        key="epochs",
        minimum=1,
    )
    learning_rate: float = declare_setting(
        "The peak learning rate, which is reached after a tenth of the training. With `schedule: "
        "halving`, the initial rate, for gradients that are summed over the minibatch.",
        default=0.004,
        exclusive_minimum=0,
    )
    weight_decay: float = declare_setting(
        "Decoupled weight decay, as in AdamW.", default=0.02, minimum=0
    )
    dropout_schedule: tuple[float, ...] = declare_setting(
        "The dropout probability. A list has one per epoch, and its last value persists.",
        default=(0.0,),
        key="dropout",
        minimum=0,
        exclusive_maximum=1,
        min_items=1,
    )
    max_gradient_norm: float = declare_setting(
        "The gradient is clipped to this norm. 0 disables clipping.",
        default=0.0,
        key="max_gradient",
        minimum=0,
    )
    max_weight_norm: float = declare_setting(
        "The maximum norm of each unit's weights. 0 disables the constraint.",
        default=0.0,
        key="max_norm",
        minimum=0,
    )
    averaged_epoch_count: int = declare_setting(
        "The model is the average of the weights after this many final epochs.",
        default=1,
        key="average",
        minimum=1,
    )


@config_class
class HalvingConfig(Config):
    """The settings of `schedule: halving` (Kaldi's newbob schedule)."""

    min_epochs: int = declare_setting(
        "These first epochs are always accepted, and cannot end the training.", default=0, minimum=0
    )
    keep_rate_epochs: int = declare_setting(
        "These first epochs are always accepted, and keep the learning rate.", default=0, minimum=0
    )
    start_threshold: float = declare_setting(
        "Halving starts once the relative improvement of the dev loss falls below this.",
        default=0.01,
        key="start_below",
    )
    stop_threshold: float = declare_setting(
        "After that, a relative improvement below this ends the training.",
        default=0.001,
        key="stop_below",
    )
    factor: float = declare_setting(
        "Multiplies the learning rate.", default=0.5, exclusive_minimum=0, maximum=1
    )
    momentum: float = declare_setting("SGD momentum.", default=0.0, minimum=0, exclusive_maximum=1)
    l1_penalty: float = declare_setting("The L1 weight penalty per frame.", default=0.0, minimum=0)
    l2_penalty: float = declare_setting("The L2 weight penalty per frame.", default=0.0, minimum=0)


@config_class
class InputConfig(Config):
    """The transform of the spliced input frames."""

    type: Literal["plain", "traps", "transf"] = declare_setting(
        "`plain` is none, `traps` a windowed DCT along time, and `transf` a matrix followed by a "
        "second splice.",
        default="plain",
    )
    traps_basis: int = declare_setting(
        "The DCT coefficients that `traps` keeps per feature dimension.",
        default=11,
        minimum=1,
        maximum=201,
    )
    matrix_path: str | None = declare_setting(
        "A Kaldi matrix for `transf`. The default is the LDA+MLLT matrix of the aligning GMM, on "
        "that GMM's features.",
        default=None,
        key="matrix",
        role=Role.PATH,
    )
    splice_after: Splice = declare_setting(
        "The splice after that matrix.",
        default=5,
        minimum=0,
        item_minimum=-100,
        maximum=100,
        min_items=1,
        unique_items=True,
    )
    standard_deviation: float = declare_setting(
        "Each input dimension is normalised to zero mean and this standard deviation (global "
        "CMVN).",
        default=1.0,
        key="deviation",
        exclusive_minimum=0,
    )


@config_class
class LayerConfig(Config):
    """The architecture's name, and the hyperparameters that architectures share."""

    network: str = declare_setting(
        "A built-in architecture, or your own `torch.nn.Module` as `module:Class`.", default="dnn"
    )
    network_options: Mapping[str, Any] = declare_setting(
        "Further keyword arguments of your own module.", default_factory=dict
    )
    layer_count: Size = declare_setting(
        "The number of hidden layers, after any convolutions over the mel bins.",
        default="auto",
        key="layers",
        minimum=1,
        maximum=1000,
    )
    width: Size = declare_setting(
        "The units of each hidden layer, or the LSTM cells per direction.",
        default="auto",
        minimum=1,
        maximum=MAX_WIDTH,
    )
    activation: Activation = declare_setting(
        "The activation of fully connected layers. `relu` implies layer normalisation, and "
        "`sigmoid` Kaldi's weight initialisation.",
        default="relu",
    )
    bottleneck_dim: int = declare_setting(
        "The size of a linear bottleneck, which one more hidden layer follows. 0 is none.",
        default=0,
        key="bottleneck",
        minimum=0,
        maximum=MAX_WIDTH,
    )
    filter_count: Size = declare_setting(
        "The filters of a CNN's first convolution. Its last has twice as many.",
        default="auto",
        key="filters",
        minimum=1,
        maximum=4096,
    )
    pitch_dim: int = declare_setting(
        "The number of final feature dimensions, such as pitch, that bypass a CNN's convolutions.",
        default=0,
        key="pitch",
        minimum=0,
    )
    rank: Size = declare_setting(
        "The inner dimension of a TDNN's factorised (TDNN-F) layers. 0 gives plain TDNN layers.",
        default="auto",
        minimum=0,
        maximum=MAX_WIDTH,
    )
    dilations: tuple[int, ...] = declare_setting(
        "The context on each side of each TDNN layer after the first. It replaces `layers`.",
        default=(),
        minimum=0,
        maximum=100,
    )
    warm_up_frames: int = declare_setting(
        "The extra left context of a recurrent network, and for `blstm` also the right context.",
        default=12,
        key="warm_up",
        minimum=0,
    )

    @property
    def architecture_class(self) -> type[ArchitectureConfig]:
        return get_architecture_class(self.network)


@config_class
class NetworkTrainingConfig(
    SpeedPerturbationConfig, TrainerConfig, LayerConfig, ExampleConfig, FeatureTransformConfig
):
    """What frame-level and sequence-level training share."""

    kind: Literal["frame", "sequence"]
    align_with: str | None = declare_setting(
        "The system whose alignments this one is trained on.", default=None, omit_default=True
    )
    use_adapted_features: bool | None = declare_setting(
        "Train on the features of the underlying GMM, after its LDA+MLLT and fMLLR transforms. "
        "The default is true after `sat`, unless other settings need untransformed features.",
        default=None,
        key="adapted",
        omit_default=True,
    )
    extra_fbank_bins: int = declare_setting(
        "An `adapted` network also gets an untransformed filterbank with this many mel bins. It "
        "needs audio, and a GMM without deltas.",
        default=0,
        key="plain_bands",
        minimum=0,
        maximum=MAX_MEL_BINS,
        excluded=(1, 2),
    )
    # None if it follows from the width of a GMM's LDA matrix.
    splice: Splice | None = declare_setting(
        "The context frames on each side, or a list of frame offsets.",
        default=7,
        minimum=0,
        item_minimum=-100,
        maximum=100,
        min_items=1,
        unique_items=True,
    )
    input: InputConfig = declare_setting(
        "The transform of the spliced frames.", default=InputConfig()
    )
    input_from: str | None = declare_setting(
        "A network of this experiment, which may be pretrained, whose features and input transform "
        "this one reuses.",
        default=None,
        omit_default=True,
    )
    start_from: str | None = declare_setting(
        "Such a network to fine-tune: its features, input transform, sizes and weights are reused.",
        default=None,
        omit_default=True,
    )
    kept_layer_count: int = declare_setting(
        "Reuse only this many of that network's lowest hidden layers. 0 reuses the whole network.",
        default=0,
        key="keep_layers",
        minimum=0,
    )
    schedule: Literal["one_cycle", "halving"] = declare_setting(
        "The learning rate schedule: a warm-up and a cosine decay, or Kaldi's SGD, which halves "
        "the rate according to the dev loss.",
        default="one_cycle",
    )
    halving: HalvingConfig = declare_setting(
        "The settings of `schedule: halving`.", default=HalvingConfig()
    )
    portion_count: int = declare_setting(
        "Split each epoch into this many portions, and evaluate on the dev set after each.",
        default=1,
        key="portions",
        minimum=1,
        maximum=1000,
    )
    matrix_fingerprint: str | None = declare_setting(
        default=None, key="input.matrix", is_derived=True
    )
    module_fingerprint: str | None = declare_setting(
        default=None, key="module", is_derived=True, omit_default=True
    )

    @property
    def curriculum_epoch_count(self) -> int:
        return 0

    def resolve_auto_sizes(self, hours: float) -> Self:
        """Return a copy in which each `auto` size has its value for `hours` of speech."""
        sizes = self.architecture_class.get_auto_sizes(hours, self.width)
        return replace(
            self,
            layer_count=resolve_size(self.layer_count, sizes.layer_count),
            width=resolve_size(self.width, sizes.width),
            filter_count=resolve_size(self.filter_count, sizes.filter_count),
            rank=resolve_size(self.rank, sizes.rank),
            batch_size=resolve_size(self.batch_size, self._get_auto_batch_size(hours, sizes)),
            epoch_count=resolve_size(self.epoch_count, self._get_auto_epoch_count(hours)),
        )

    def _get_auto_batch_size(self, hours: float, sizes: AutoSizes) -> int:
        return sizes.batch_size

    def _get_auto_pass_count(self, hours: float) -> int:
        """Return the passes over one hour of speech."""
        architecture = self.architecture_class
        # Of the feature augmentations, only noise applies to fMLLR features, so they overfit.
        if self.use_adapted_features and 0.3 <= hours < 2 and architecture.adapted_pass_count:
            return architecture.adapted_pass_count
        return architecture.pass_count

    def _get_auto_epoch_count(self, hours: float) -> int:
        if self.schedule == "halving":
            return _MAX_AUTO_EPOCHS + self.curriculum_epoch_count
        scale = max(hours, 0.01) ** -0.2 / len(self.speeds)
        epoch_count = round(self._get_auto_pass_count(hours) * scale)
        epoch_count = min(max(epoch_count, _MIN_AUTO_EPOCHS), _MAX_AUTO_EPOCHS)
        return epoch_count + self.curriculum_epoch_count


@config_class
class OutputBlockConfig(Config):
    """A range of outputs with its own softmax and loss, for multi-task training."""

    output_count: int = declare_setting("The number of classes.", key="outputs", minimum=1)
    loss: FrameLoss | None = declare_setting(
        "The block's loss. The default is the system's `loss`.", default=None, omit_default=True
    )
    weight: float | None = declare_setting(
        "Multiplies the block's loss. The default is 1.", default=None, omit_default=True, minimum=0
    )


@config_class
class FrameTrainingConfig(NetworkTrainingConfig):
    kind: Literal["frame"] = "frame"
    tree: str | None = declare_setting(
        "The system whose decision tree and graph this one uses, if not that of `align_with`. "
        "Without `align_with`, the corpus's `labels` are pdf ids of this tree.",
        default=None,
        omit_default=True,
    )
    loss: FrameLoss = declare_setting(
        "Cross-entropy after a softmax, or half the squared error of linear outputs.",
        default="cross_entropy",
    )
    blocks: tuple[OutputBlockConfig, ...] = declare_setting(
        "Ranges of outputs, each with its own softmax and loss. Decoding uses the first.",
        default=(),
    )


@config_class
class CurriculumConfig(Config):
    """Begin the training with short utterances."""

    epoch_count: int = declare_setting(
        "How many of the epochs use only short utterances.", default=0, key="epochs", minimum=0
    )
    max_word_count: int = declare_setting(
        "The maximum number of words in a short utterance.", default=1, key="words", minimum=1
    )


@config_class
class SequenceTrainingConfig(SupervisionConfig, NetworkTrainingConfig):
    kind: Literal["sequence"] = "sequence"
    network: str = "tdnn"
    splice: Splice | None = 2
    learning_rate: float = 0.008
    weight_decay: float = 0.1
    max_gradient_norm: float = 5.0
    speeds: tuple[float, ...] = (0.9, 1.0, 1.1)
    augmentation: FeatureAugmentationConfig = FeatureAugmentationConfig(noise=0.1)
    chunks: ChunkConfig = declare_setting(
        "How utterances are split into chunks. Without `align_with` they stay whole.",
        default=ChunkConfig(sizes=(140, 100, 160), subsampling=3, shift_inputs=True),
    )
    alignment_tolerance: int = declare_setting(
        "The input frames by which a phone may deviate from its alignment.",
        default=5,
        key="tolerance",
        minimum=0,
        maximum=1000,
    )
    leaky_hmm_coefficient: float = declare_setting(
        "The leaky HMM coefficient: the fraction of the denominator's forward probability that "
        "restarts on each frame.",
        default=0.1,
        key="leak",
        minimum=1e-6,
        maximum=1,
    )
    cross_entropy_weight: float = declare_setting(
        "For `mmi`, the weight of cross-entropy regularisation, on a second output that learns the "
        "numerator's posteriors.",
        default=0.3,
        key="cross_entropy",
        minimum=0,
    )
    output_penalty: float = declare_setting(
        "For `mmi`, the weight of an L2 penalty on the outputs. For `ml`, of a penalty on their "
        "exponentials; 0 applies a softmax instead.",
        default=5e-5,
        minimum=0,
    )
    prior_scale: float = declare_setting(
        "Multiplies the log priors that are subtracted from the outputs, in training and decoding.",
        default=0.0,
        minimum=0,
        maximum=2,
    )
    curriculum: CurriculumConfig = declare_setting(
        "Begin the training with short utterances.", default=CurriculumConfig()
    )

    @property
    def curriculum_epoch_count(self) -> int:
        return self.curriculum.epoch_count

    def _get_auto_batch_size(self, hours: float, sizes: AutoSizes) -> int:
        # The cost of Muon's orthogonalisation does not depend on the minibatch size.
        medium_size = 1536 if self.optimizer == "muon" else 768
        return select_by_hours(hours, 384, medium_size, medium_size, 3072)

    def _get_auto_pass_count(self, hours: float) -> int:
        return 33 if self.align_with else 54


def resolve_size(size: Size, auto_value: int) -> int:
    return auto_value if size == "auto" else size
