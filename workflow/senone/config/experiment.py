"""The top level of a config file, except for `systems`."""

from senone.config.base import Role, SeedConfig, config_class, declare_setting
from senone.config.corpus import CorpusConfig
from senone.config.execution import DeviceConfig, TrainingStorageConfig
from senone.config.features import FeatureConfig
from senone.config.stages import LmVocabulary


@config_class
class ExperimentConfig(DeviceConfig, TrainingStorageConfig, SeedConfig):
    """The settings that all systems share."""

    name: str = declare_setting("Outputs go to `results/<name>/`.")
    corpus: CorpusConfig = declare_setting("The speech to train and test on.")
    lexicon_path: str | None = declare_setting(
        "A pronunciation lexicon. Without one, each word is spelled by its letters.",
        default=None,
        key="lexicon",
        role=Role.PATH,
    )
    lm_path: str | None = declare_setting(
        "A language model in ARPA format, plain or gzipped. Without one, an n-gram is estimated "
        "from the training transcripts.",
        default=None,
        key="lm",
        role=Role.PATH,
    )
    lm_text_paths: tuple[str, ...] = declare_setting(
        "Text files with one sentence per line, which are added to the training transcripts of an "
        "estimated language model.",
        default=(),
        key="lm_text",
        role=Role.PATH,
    )
    lm_vocabulary: LmVocabulary = declare_setting(
        "The vocabulary of an estimated language model: all words of the lexicon, or only those "
        "of the text.",
        default="lexicon",
    )
    lm_order: int = declare_setting(
        "The n-gram order of an estimated language model.", default=3, minimum=1, maximum=5
    )
    job_count: int = declare_setting(
        "The number of shards. It changes no result, and an experiment keeps the value of its "
        "first run.",
        default=2,
        key="jobs",
        role=Role.EXECUTION,
        minimum=1,
        maximum=2000,
    )
    # The loader passes the written keys to each system, so this is None in a resolved config.
    features: FeatureConfig | None = declare_setting(
        "Feature settings for every system. A system's own `features` take precedence.",
        default=None,
        omit_default=True,
    )
    report_audio: bool = declare_setting(
        "Embed the audio of the plotted alignments in report.html.", default=False
    )
