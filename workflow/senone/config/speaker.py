"""Speaker embeddings: training data, the network and the scoring back end."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Literal, Self

from senone.config.augmentation import (
    FeatureAugmentationConfig,
    NoiseReverbConfig,
    SpeedPerturbationConfig,
)
from senone.config.base import (
    Config,
    SeedConfig,
    Size,
    config_class,
    declare_setting,
    redeclare_setting,
)
from senone.config.features import SpeechFrameConfig
from senone.config.training import MAX_WIDTH, TrainerConfig, resolve_size

# The shortest `auto` chunk. A speaker network extends shorter inputs to this length.
MIN_CHUNK_FRAMES = 25

_HOUR_THRESHOLDS = (1, 30, 300)  # Of speech frames, with all augmented copies.
_AUTO_EMBEDDING_DIMS = (64, 128, 192, 256)
_AUTO_BATCH_SIZES = (32, 64, 128, 256)
_MAX_AUTO_EPOCHS = 30


@dataclass(frozen=True, kw_only=True)
class SpeakerArchitecture:
    """A built-in speaker network."""

    module_path: str  # `package.module:Class`, which only jobs import.
    auto_widths: tuple[int, int, int, int]  # By `_HOUR_THRESHOLDS`.
    weights_per_squared_width: int  # For resource requests.
    activations_per_width: int


SPEAKER_ARCHITECTURES = {
    "tdnn": SpeakerArchitecture(
        module_path="senone.speaker.xvector:XvectorEncoder",
        auto_widths=(64, 128, 256, 512),
        weights_per_squared_width=10,
        activations_per_width=7,
    ),
    "ecapa": SpeakerArchitecture(
        module_path="senone.speaker.ecapa:EcapaEncoder",
        auto_widths=(48, 64, 256, 512),
        weights_per_squared_width=20,
        activations_per_width=14,
    ),
}


@config_class
class SpeakerDataConfig(SpeedPerturbationConfig, SpeechFrameConfig, SeedConfig):
    """The speech frames that a speaker network trains on."""

    speeds: tuple[float, ...] = redeclare_setting(
        default=(0.9, 1.0, 1.1),
        description="Speed perturbation. Each speed of a speaker counts as another speaker.",
    )
    noise_reverb: NoiseReverbConfig = declare_setting(
        "Augmentation with noise and reverberation.", default=NoiseReverbConfig(), key="disturb"
    )
    compress: bool = declare_setting(
        "Store the speech frames with one byte per value.", default=True
    )

    @property
    def copies_per_utterance(self) -> int:
        """The number of versions of each training utterance, including the original."""
        return len(self.speeds) * (1 + self.noise_reverb.copy_count)


@config_class
class SpeakerChunkConfig(Config):
    """How a speaker system's training chunks are sampled. `auto` depends on the corpus."""

    min_frames: Size = declare_setting(
        "The minimum chunk length, in speech frames.", default="auto", key="shortest", minimum=1
    )
    max_frames: Size = declare_setting(
        "The maximum chunk length, in speech frames.", default="auto", key="longest", minimum=1
    )
    coverage: float = declare_setting(
        "The total length of all chunks, as a multiple of the number of speech frames.",
        default=3.0,
        exclusive_minimum=0,
        maximum=1000,
    )
    archive_count: Size = declare_setting(
        "The number of archives. Each has chunks of one length.",
        default="auto",
        key="archives",
        minimum=1,
    )
    repeat_count: Size = declare_setting(
        "The chunks per speaker in each archive.", default="auto", key="repeats", minimum=1
    )
    max_archive_frames: int = declare_setting(
        "An archive ends once it has this many frames.",
        default=10_000_000,
        key="archive_frames",
        minimum=1,
    )


@config_class
class EmbedderTrainingConfig(TrainerConfig):
    """The config of the `train_embedder` stage."""

    kind: Literal["xvector"] = "xvector"
    network: str = declare_setting("The x-vector TDNN, or ECAPA-TDNN.", default="ecapa")
    width: Size = declare_setting(
        "The channels of the frame-level layers.", default="auto", minimum=1, maximum=MAX_WIDTH
    )
    embedding_dim: Size = declare_setting(
        "The dimension of an embedding.",
        default="auto",
        key="embedding",
        minimum=1,
        maximum=MAX_WIDTH,
    )
    loss: Literal["softmax", "angular"] = declare_setting(
        "Cross-entropy after a plain softmax, or with an additive angular margin (AAM-softmax).",
        default="angular",
    )
    margin: float = declare_setting(
        "The margin of `angular`, in radians.", default=0.2, minimum=0, maximum=1
    )
    optimizer: Literal["adamw", "muon"] = redeclare_setting(
        default="muon", description="The optimizer. `muon` needs fewer steps, but each is slower."
    )
    augmentation: FeatureAugmentationConfig = FeatureAugmentationConfig(
        band_shift=0.0, gain=0.0, noise=0.0
    )
    batch_size: Size = redeclare_setting(
        default="auto", description="Chunks per minibatch, summed over all devices."
    )
    epoch_count: Size = redeclare_setting(default="auto", description="Passes over the chunks.")
    weight_decay: float = 0.1
    max_gradient_norm: float = 5.0
    precision: Literal["auto", "bfloat16", "float32"] = "auto"

    @property
    def architecture(self) -> SpeakerArchitecture:
        return SPEAKER_ARCHITECTURES[self.network]

    def resolve_auto_sizes(self, hours: float, chunk_hours: float) -> Self:
        """Return a copy in which each `auto` size has its value.

        `hours` counts the speech frames of all copies, and `chunk_hours` one epoch's chunks.
        """
        size_index = bisect_left(_HOUR_THRESHOLDS, hours)
        epoch_count = round(get_auto_pass_count(hours) * hours / chunk_hours)
        return replace(
            self,
            width=resolve_size(self.width, self.architecture.auto_widths[size_index]),
            embedding_dim=resolve_size(self.embedding_dim, _AUTO_EMBEDDING_DIMS[size_index]),
            batch_size=resolve_size(self.batch_size, _AUTO_BATCH_SIZES[size_index]),
            epoch_count=resolve_size(self.epoch_count, min(max(epoch_count, 1), _MAX_AUTO_EPOCHS)),
        )


def get_auto_pass_count(hours: float) -> int:
    """Return how often `epochs: auto` visits each speech frame."""
    return 15 if hours <= _HOUR_THRESHOLDS[0] else 6


@config_class
class BackendConfig(Config):
    """The back end, which scores a pair of embeddings."""

    kind: Literal["cosine", "plda"] = declare_setting(
        "The cosine similarity of centred embeddings, or PLDA after an LDA.", default="plda"
    )
    supervector_scale: float = declare_setting(
        "The LDA also takes the mean supervector of an eight-component GMM, scaled to this "
        "multiple of the embedding's standard deviation. It compensates for few training "
        "speakers. 0 omits it.",
        default=16.0,
        key="spectrum",
        minimum=0,
    )
    lda_dim: int = declare_setting(
        "The maximum output dimension of the LDA, which is also less than the speaker count.",
        default=200,
        key="dimensions",
        minimum=1,
    )
    lda_smoothing: float = declare_setting(
        "The LDA adds this fraction of the mean within-speaker variance to each dimension's. "
        "Kaldi adds none.",
        default=0.1,
        key="smoothing",
        minimum=0,
    )
    cohort_size: int = declare_setting(
        "Adaptive score normalisation (AS-norm) uses this many closest training speakers of each "
        "side. 0 disables it.",
        default=0,
        key="cohort",
        minimum=0,
        excluded=(1,),
    )
