"""The configs of the stages that read users' files, or combine several groups of settings.

A user's file is not an input of its rule. Its fingerprint is in the params and its path is not, so
editing the file reruns the stage and moving it does not. The other stages take a config from
another module of this package as it is.
"""

from typing import Any, Literal

from senone.config.base import Config, Role, SeedConfig, config_class, declare_setting
from senone.config.corpus import CorpusConfig, LabelConfig
from senone.config.decoding import AlignmentConfig, DecodeConfig
from senone.config.features import AnyFeatureConfig
from senone.config.speaker import SpeakerChunkConfig, SpeakerDataConfig

LmVocabulary = Literal["lexicon", "text"]


@config_class
class ListingStageConfig(Config):
    """A stage that reads the corpus listing, which the main process writes."""

    listing_directory: str = declare_setting(role=Role.PATH)


@config_class
class CorpusStageConfig(Config):
    """A stage that opens the corpus's audio or stored features."""

    corpus: CorpusConfig = declare_setting(role=Role.PATH)


@config_class
class HeadersStageConfig(ListingStageConfig, CorpusStageConfig):
    audio_fingerprint: str = declare_setting(key="audio")


@config_class
class TranscriptsStageConfig(ListingStageConfig):
    text_fingerprint: str = declare_setting(key="text")


@config_class
class LabelsStageConfig(LabelConfig):
    label_fingerprint: str = declare_setting(key="files")
    state_list_fingerprint: str = declare_setting(key="states")


@config_class
class LexiconStageConfig(Config):
    lexicon_path: str | None = declare_setting(role=Role.PATH)
    lexicon_fingerprint: str = declare_setting(key="file")


@config_class
class LanguageModelStageConfig(ListingStageConfig):
    """Reads `lm_path` if there is one, and otherwise estimates an n-gram."""

    lm_path: str | None = declare_setting(role=Role.PATH)
    text_paths: tuple[str, ...] = declare_setting(role=Role.PATH)
    has_user_lexicon: bool = declare_setting(role=Role.PATH)
    order: int
    vocabulary: LmVocabulary
    lm_fingerprint: str | None = declare_setting(default=None, key="file", omit_default=True)
    text_fingerprint: str | None = declare_setting(default=None, key="text", omit_default=True)

    def to_params(self) -> dict[str, Any]:
        params = super().to_params()
        if self.lm_path:
            del params["order"], params["vocabulary"]
        return params


@config_class
class ImportStageConfig(Config):
    """For `import_model` and `import_lexicon`."""

    model_directory: str = declare_setting(role=Role.PATH)
    file_fingerprint: str = declare_setting(key="file")


@config_class
class FeaturesStageConfig(CorpusStageConfig, SeedConfig):
    features: AnyFeatureConfig = declare_setting(key="options")
    job_count: int = declare_setting(key="jobs")
    # An edit to a recording's samples need not change the audio table, which is the rule's input.
    audio_fingerprint: str = declare_setting(key="audio")


@config_class
class SpeakerStatsStageConfig(ListingStageConfig):
    """For the rule `speakers`. The limit can stop it, but does not change its output."""

    max_rejected_fraction: float = declare_setting(key="max_rejected", role=Role.EXECUTION)


@config_class
class AuditStageConfig(ListingStageConfig):
    has_speaker_system: bool = declare_setting(key="voices")
    max_rejected_fraction: float = declare_setting(key="max_rejected")


@config_class
class ScoreStageConfig(DecodeConfig, AlignmentConfig):
    """This stage stores the alignment beams in the model directory, with the tuned weights."""

    beams: tuple[float, ...] = declare_setting(default=AlignmentConfig().beams, omit_default=True)


@config_class
class VectorsStageConfig(CorpusStageConfig):
    """The path and its fingerprint are None if `append` names an `xvector` system."""

    vector_path: str | None = declare_setting(role=Role.PATH)
    vector_fingerprint: str | None = declare_setting(key="file")


@config_class
class WeightsStageConfig(Config):
    frame_weights_path: str | None = declare_setting(role=Role.PATH)
    utterance_weights_path: str | None = declare_setting(role=Role.PATH)
    allow_commands: bool = declare_setting(role=Role.PATH)
    frame_weights_fingerprint: str | None = declare_setting(key="frame_weights")
    utterance_weights_fingerprint: str | None = declare_setting(key="utterance_weights")


@config_class
class SpeechStageConfig(CorpusStageConfig, SpeakerDataConfig):
    noise_fingerprint: str = declare_setting(key="disturb.noises")
    rir_fingerprint: str = declare_setting(key="disturb.impulses")


@config_class
class RangesStageConfig(SeedConfig):
    """`chunks` is None exactly if the user supplies `range_paths`."""

    range_paths: tuple[str, ...] = declare_setting(role=Role.PATH)
    range_fingerprint: str = declare_setting(key="files")
    chunks: SpeakerChunkConfig | None = declare_setting(default=None, omit_default=True)


@config_class
class TrialsStageConfig(ListingStageConfig):
    test_trials_path: str | None = declare_setting(role=Role.PATH)
    dev_trials_path: str | None = declare_setting(role=Role.PATH)
    test_trials_fingerprint: str = declare_setting(key="trials")
    dev_trials_fingerprint: str = declare_setting(key="dev_trials")


@config_class
class ReportStageConfig(CorpusStageConfig):
    include_audio: bool = declare_setting(key="audio")
