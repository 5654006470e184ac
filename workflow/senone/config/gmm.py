"""GMM training and MAP adaptation: the configs of the `train_gmm` stage."""

from typing import Literal

from senone.config.base import SeedConfig, Size, config_class, declare_setting
from senone.config.decoding import AlignmentConfig
from senone.config.features import GmmFeatureTransformConfig

ALIGN_WITH_DESCRIPTION = "The system whose alignments this one is trained on."


@config_class
class GmmConfig(AlignmentConfig, GmmFeatureTransformConfig, SeedConfig):
    """What training and MAP adaptation share."""

    kind: Literal["mono", "tri", "lda", "sat", "adapted"]
    max_hours: float = declare_setting(
        "Train on a random subset of at most this many hours, which is held in memory.",
        default=10.0,
        exclusive_minimum=0,
    )


@config_class
class GmmTrainingConfig(GmmConfig):
    """Viterbi training. Each subclass adds the settings of one kind."""

    kind: Literal["mono", "tri", "lda", "sat"]
    delta_order: int = 2
    gaussian_count: Size = declare_setting(
        "The maximum number of Gaussians, over all pdfs.",
        default="auto",
        key="gaussians",
        minimum=1,
        maximum=10_000_000,
    )
    variance_smoothing: float = declare_setting(
        "Each Gaussian's variance is smoothed towards its pdf's, with the weight of this many "
        "frames.",
        default=10.0,
        key="smoothing",
        minimum=0,
    )
    iteration_count: int = declare_setting(
        "The number of training iterations. Gaussians are split during the first three quarters.",
        default=34,
        key="passes",
        minimum=2,
    )
    realign_iterations: tuple[int, ...] = declare_setting(
        "The iterations, counted from 1, that begin with a realignment.",
        default=(10, 20, 30),
        key="realign",
        minimum=1,
    )
    learn_pronunciations: bool = declare_setting(
        "Estimate pronunciation and silence probabilities from the last alignment.", default=True
    )


@config_class
class MonophoneTrainingConfig(GmmTrainingConfig):
    kind: Literal["mono"] = "mono"
    max_hours: float = 3.0
    iteration_count: int = 39
    realign_iterations: tuple[int, ...] = (*range(1, 11), *range(12, 21, 2), *range(23, 39, 3))


@config_class
class TriphoneTrainingConfig(GmmTrainingConfig):
    kind: Literal["tri", "lda", "sat"] = "tri"
    align_with: str = declare_setting(ALIGN_WITH_DESCRIPTION)
    leaf_count: Size = declare_setting(
        "The maximum number of decision tree leaves, and so of pdfs.",
        default="auto",
        key="leaves",
        minimum=1,
    )


@config_class
class LdaTrainingConfig(TriphoneTrainingConfig):
    kind: Literal["lda", "sat"] = "lda"
    delta_order: int = 0
    variance_smoothing: float = 40.0
    splice: int = declare_setting(
        "The context frames on each side that the LDA takes.", default=4, minimum=0, maximum=100
    )
    lda_dim: int = declare_setting(
        "The maximum output dimension of the LDA.",
        default=40,
        key="dimensions",
        minimum=1,
        maximum=200,
    )
    transform_iterations: tuple[int, ...] = declare_setting(
        "The iterations that re-estimate the MLLT or the fMLLR transforms.",
        default=(2, 4, 6, 12),
        key="transform",
        minimum=1,
    )


@config_class
class SatTrainingConfig(LdaTrainingConfig):
    kind: Literal["sat"] = "sat"


@config_class
class MapAdaptationConfig(GmmConfig):
    kind: Literal["adapted"] = "adapted"
    align_with: str = declare_setting("The GMM to adapt, which also supplies the alignments.")
    prior_frames: float = declare_setting(
        "The MAP prior weight (tau): each Gaussian's original mean counts as this many frames.",
        default=10.0,
        exclusive_minimum=0,
    )
