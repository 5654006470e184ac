"""Data augmentation: of audio, and of the features in a minibatch."""

from senone.config.base import Config, Role, config_class, declare_setting


@config_class
class SpeedPerturbationConfig(Config):
    speeds: tuple[float, ...] = declare_setting(
        "Speed perturbation: an epoch has each utterance at each of these speeds.",
        default=(1.0,),
        minimum=0.5,
        maximum=2,
        min_items=1,
        unique_items=True,
    )


@config_class
class NoiseReverbConfig(Config):
    """Copies of the training audio with additive noise and reverberation."""

    copy_count: int = declare_setting(
        "The number of augmented copies of each utterance at each speed.",
        default=1,
        key="copies",
        minimum=0,
        maximum=20,
    )
    noise_paths: tuple[str, ...] = declare_setting(
        "Recordings of noise, music or babble, or directories of them. The default is synthetic "
        "noise.",
        default=(),
        key="noises",
        role=Role.PATH,
    )
    rir_paths: tuple[str, ...] = declare_setting(
        "Room impulse responses (RIRs), or directories of them. The default is synthetic RIRs.",
        default=(),
        key="impulses",
        role=Role.PATH,
    )
    snr_range_db: tuple[float, ...] = declare_setting(
        "The lowest and the highest signal-to-noise ratio, in dB.",
        default=(5.0, 25.0),
        key="snr",
        minimum=-30,
        maximum=100,
        min_items=1,
        max_items=2,
    )
    reverb_probability: float = declare_setting(
        "The fraction of copies with reverberation. Half of those, and all others, get noise.",
        default=0.5,
        key="reverberation",
        minimum=0,
        maximum=1,
    )


@config_class
class FeatureAugmentationConfig(Config):
    """Random perturbations of each training example's features. Zero disables one."""

    band_shift: float = declare_setting(
        "Shift `fbank` features up or down by at most this many mel bins.", default=2.0, minimum=0
    )
    gain: float = declare_setting(
        "Add one offset to all `fbank` bins, of about this many standard deviations.",
        default=0.3,
        minimum=0,
    )
    noise: float = declare_setting(
        "Add Gaussian noise of this many standard deviations to each value.", default=0.4, minimum=0
    )
    band_mask: float = declare_setting(
        "SpecAugment: mask two ranges of feature dimensions, each at most this wide.",
        default=0.0,
        minimum=0,
    )
    time_mask: float = declare_setting(
        "SpecAugment: mask ranges of frames, about this fraction of all frames.",
        default=0.0,
        minimum=0,
        maximum=0.5,
    )
