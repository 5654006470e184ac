"""The `corpus` section."""

from typing import Literal

from senone.config.base import Config, Role, config_class, declare_setting

CorpusFormat = Literal["folder", "manifest", "kaldi", "librispeech", "htk", "sphinx", "tidigits"]


@config_class
class CorpusSourceConfig(Config):
    """The format and the paths of one corpus."""

    format: CorpusFormat = declare_setting("The corpus's layout.", role=Role.PATH)
    path: str | None = declare_setting(
        "The corpus's directory, manifest or HTK script file.", default=None, role=Role.PATH
    )
    train_paths: tuple[str, ...] = declare_setting(
        "One or more such paths, all of whose utterances belong to the training set.",
        default=(),
        key="train",
        role=Role.PATH,
    )
    dev_paths: tuple[str, ...] = declare_setting(
        "The same for the dev set.", default=(), key="dev", role=Role.PATH
    )
    test_paths: tuple[str, ...] = declare_setting(
        "The same for the test set.", default=(), key="test", role=Role.PATH
    )

    def get_paths_by_set(self) -> dict[str, tuple[str, ...]]:
        return {"train": self.train_paths, "dev": self.dev_paths, "test": self.test_paths}


@config_class
class AdditionalCorpusConfig(CorpusSourceConfig):
    """A corpus that is pooled with the main one."""

    name: str | None = declare_setting(
        "A prefix for its utterance and speaker ids, which keeps them unique. The default is the "
        "stem of its path; `''` adds no prefix.",
        default=None,
        role=Role.PATH,
        allow_empty=True,
    )


@config_class
class LabelConfig(CorpusSourceConfig):
    """How to read the user's frame labels."""

    allow_commands: bool = declare_setting(
        "Run the shell commands in Kaldi script files that senone cannot interpret itself.",
        default=False,
        role=Role.PATH,
    )
    label_paths: tuple[str, ...] = declare_setting(
        "Frame labels: HTK master label files for `format: htk`, otherwise Kaldi pdf alignments "
        "or posteriors.",
        default=(),
        key="labels",
        role=Role.PATH,
    )
    state_list_path: str | None = declare_setting(
        "The HTK state list that maps label names to classes.",
        default=None,
        key="states",
        role=Role.PATH,
    )
    class_count: int | None = declare_setting(
        "The number of classes. The default is the length of the state list, or else the highest "
        "label plus one.",
        default=None,
        key="classes",
        minimum=1,
        maximum=1 << 20,
    )
    label_tolerance: int = declare_setting(
        "An utterance is skipped if its label count differs from the expected count by more.",
        default=2,
        minimum=0,
    )
    label_subsampling: int = declare_setting(
        "The number of frames per label.", default=1, minimum=1
    )


@config_class
class CorpusConfig(LabelConfig):
    """The speech to train and test on."""

    additional_corpora: tuple[AdditionalCorpusConfig, ...] = declare_setting(
        "Further corpora to pool with this one.", default=(), key="also", role=Role.PATH
    )
    max_rejected_fraction: float = declare_setting(
        "The run stops if more than this fraction of a set, and more than three utterances, are "
        "rejected.",
        default=0.1,
        key="max_rejected",
        minimum=0,
        maximum=1,
    )
    source: Literal["auto", "audio", "features"] = declare_setting(
        "What to read from a Kaldi data directory. `auto` reads the audio, unless there is none "
        "or the stored features have `labels`.",
        default="auto",
        role=Role.PATH,
    )
    utterance_list_path: str | None = declare_setting(
        "A file with an utterance id at the start of each line. Other utterances are ignored.",
        default=None,
        key="only",
        role=Role.PATH,
    )
    transcript_paths: tuple[str, ...] = declare_setting(
        "HTK master label files with the word transcripts.", default=(), key="text", role=Role.PATH
    )
    speaker_map_path: str | None = declare_setting(
        "For `format: htk`, a file of `utterance speaker` lines. Without it, CMVN is per "
        "utterance.",
        default=None,
        key="speakers",
        role=Role.PATH,
    )
    path_prefix: str | None = declare_setting(
        "A directory to prepend to each path in HTK script files.",
        default=None,
        key="prefix",
        role=Role.PATH,
    )
    held_out_fraction: float = declare_setting(
        "The fraction of the training utterances that becomes a dev or test set, if the corpus "
        "lacks one.",
        default=0.1,
        key="held_out",
        exclusive_minimum=0,
        maximum=0.5,
    )
    repartition: bool = declare_setting(
        "Pool all sets and split them by utterance into 70% train, 20% test and 10% dev. The sets "
        "then share speakers.",
        default=False,
    )
    split_seed: int = declare_setting(
        "Selects the held-out speakers. It is separate from `seed`, so that runs with different "
        "seeds are scored on the same sets.",
        default=0,
        minimum=0,
    )
    requires_all_sets: bool = declare_setting(
        "False if all systems are pretrained, so that any one set suffices.",
        default=True,
        key="trains",
        is_derived=True,
    )
    detect_sets: bool = declare_setting(
        "Whether directories named train, dev and test are sets. False for inference.",
        default=True,
        key="sets",
        is_derived=True,
        omit_default=True,
    )

    @property
    def has_stored_features(self) -> bool:
        """Whether the corpus supplies another toolkit's features instead of audio."""
        return self.source == "features"
