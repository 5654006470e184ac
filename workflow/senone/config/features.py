"""Feature extraction, CMVN, deltas and voice activity detection."""

from typing import Literal

from senone.config.base import Config, Size, config_class, declare_setting, redeclare_setting

SpeakerCmvnMode = Literal["none", "mean", "mean_and_variance"]
CmvnMode = Literal["none", "mean", "mean_and_variance", "online"]
SlidingCmvnMode = Literal["none", "sliding", "sliding_variance"]
MAX_MEL_BINS = 256

# The framing of MFCC and filterbank features, and so of a user's labels or weights for audio.
SPECTRAL_FRAME_LENGTH_MS = 25
SPECTRAL_FRAME_SHIFT_MS = 10


@config_class
class FeatureConfig(Config):
    """Feature extraction from audio, with a 25 ms window and a 10 ms frame shift."""

    kind: Literal["mfcc", "fbank"] = declare_setting(
        "MFCCs, or log mel filterbank energies.", default="mfcc"
    )
    sample_rate: Size = declare_setting(
        "Audio is resampled to this rate, in Hz. `auto` is the most frequent rate in the training "
        "set, but at most 16000.",
        default="auto",
        minimum=4000,
        maximum=96000,
        multiple_of=100,
    )
    mel_bin_count: int = declare_setting(
        "The number of mel bins.", default=23, key="bands", minimum=3, maximum=MAX_MEL_BINS
    )
    cepstral_count: int = declare_setting(
        "The number of cepstral coefficients for `mfcc`; at most `bands`.",
        default=13,
        key="coefficients",
        minimum=1,
    )
    low_hz: float = declare_setting(
        "The lower edge of the lowest mel bin.", default=20.0, minimum=0
    )
    high_hz: float = declare_setting(
        "The upper edge of the highest mel bin. Zero or less is an offset from the Nyquist "
        "frequency.",
        default=0.0,
    )
    use_energy: bool = declare_setting(
        "Make the log energy the first dimension: instead of C0, or before the mel bins.",
        default=False,
        key="energy",
    )
    dither: float = declare_setting(
        "The standard deviation of added noise, on the 16-bit scale. It keeps the features of "
        "digital silence finite.",
        default=1.0,
        minimum=0,
    )
    extra_fbank_bins: int = declare_setting(
        "The mel bins of a second filterbank, which follow the other dimensions.",
        default=0,
        key="beside",
        is_derived=True,
        omit_default=True,
    )


@config_class
class StoredFeatureConfig(Config):
    """Features that the corpus supplies, from Kaldi or HTK."""

    kind: Literal["stored"] = "stored"


AnyFeatureConfig = FeatureConfig | StoredFeatureConfig


@config_class
class DeltaConfig(Config):
    delta_order: int = declare_setting(
        "The highest order of the appended delta features.",
        default=0,
        key="deltas",
        minimum=0,
        maximum=3,
    )


@config_class
class FeatureTransformConfig(DeltaConfig):
    """What an acoustic model applies to stored features: CMVN, then deltas."""

    cmvn: CmvnMode = declare_setting(
        "Per-speaker CMVN. `online` subtracts the mean of the last six seconds instead.",
        default="mean_and_variance",
        key="normalise",
    )


@config_class
class GmmFeatureTransformConfig(FeatureTransformConfig):
    cmvn: SpeakerCmvnMode = redeclare_setting(
        default="mean_and_variance", description="Per-speaker CMVN."
    )


@config_class
class VadConfig(Config):
    """Energy-based voice activity detection (VAD), on the first feature dimension."""

    enabled: bool = declare_setting(
        "If false, every frame counts as speech.", default=True, key="detect"
    )
    energy_threshold: float = declare_setting(
        "A frame is voiced if its log energy exceeds this plus `scale` times the utterance's mean.",
        default=5.5,
        key="threshold",
    )
    energy_mean_scale: float = declare_setting(
        "The weight of the utterance's mean log energy in the threshold.",
        default=0.5,
        key="scale",
        minimum=0,
    )
    context_frames: int = declare_setting(
        "The frames on each side that take part in a frame's decision.",
        default=30,
        key="context",
        minimum=0,
    )
    voiced_proportion: float = declare_setting(
        "The fraction of those frames that must be voiced.",
        default=0.05,
        key="proportion",
        exclusive_minimum=0,
        exclusive_maximum=1,
    )


@config_class
class SlidingCmvnConfig(Config):
    """The window of sliding CMVN."""

    window_frames: int = declare_setting(
        "Its length, in frames.", default=300, key="window", minimum=1
    )
    centered: bool = declare_setting(
        "If false, the window ends at the current frame.", default=True, key="centred"
    )
    min_window_frames: int = declare_setting(
        "The minimum length of a window that is not centred.", default=100, key="minimum", minimum=1
    )


@config_class
class SpeechFrameConfig(Config):
    """What a speaker model applies to features: sliding CMVN, then VAD."""

    vad: VadConfig = declare_setting("Voice activity detection.", default=VadConfig(), key="speech")
    cmvn: SlidingCmvnMode = declare_setting(
        "Sliding-window CMVN, of the mean or also of the variance. It removes channel effects, but "
        "in short utterances also speaker information.",
        default="none",
        key="normalise",
    )
    sliding_cmvn: SlidingCmvnConfig = declare_setting(
        "The window of sliding CMVN.", default=SlidingCmvnConfig(), key="sliding"
    )
