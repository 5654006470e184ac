"""What every kind of system declares, and how its settings are resolved."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from senone.config.augmentation import SpeedPerturbationConfig
from senone.config.base import (
    Config,
    Role,
    config_class,
    declare_setting,
    get_default_settings,
    merge_settings,
)
from senone.config.corpus import CorpusConfig
from senone.config.execution import DistributedConfig, ResourceConfig
from senone.config.experiment import ExperimentConfig
from senone.config.export import ExportConfig
from senone.config.features import AnyFeatureConfig, FeatureConfig, StoredFeatureConfig
from senone.config.stages import FeaturesStageConfig
from senone.config.training import TrainerConfig
from senone.experiment.result_paths import ResultPaths, fill_path
from senone.experiment.validation import list_writable_settings
from senone.utils.durations import parse_minutes
from senone.utils.errors import InputError
from senone.utils.hashing import hash_json

SYSTEM_KINDS: dict[str, type["System"]] = {}
FEATURE_KEYS = ("features", "normalise", "deltas")  # They define a GMM's input.

_SystemClass = TypeVar("_SystemClass", bound=type["System"])


class Dependency(NamedTuple):
    key: str  # The setting that names the other system.
    system_name: str
    needs_hmm: bool = True


class ResolutionContext(NamedTuple):
    name: str
    written_settings: Mapping[str, Any]  # The system's own, validated.
    shared_settings: Mapping[str, Any]  # Those of the top level that apply to every system.
    corpus: CorpusConfig
    systems: Mapping[str, "System"]  # The system's dependencies are already resolved.


class PlanContext(NamedTuple):
    name: str
    experiment: ExperimentConfig
    systems: Mapping[str, "System"]
    paths: ResultPaths
    shards: Sequence[str]
    audio_fingerprint: str
    fingerprints: Mapping[str, str]  # From the system's `fingerprint_files`.


@config_class
class System(Config):
    """One entry of `systems`. A subclass's docstring describes its kind in the manual."""

    is_trained: ClassVar[bool] = True
    reuses_parent_tree: ClassVar[bool] = False
    provides_fmllr: ClassVar[bool] = False  # A network after it is `adapted` by default.
    provides_embeddings: ClassVar[bool] = False  # A network can `append` them.

    kind: str = declare_setting("The kind of system.")
    features: AnyFeatureConfig = declare_setting("Feature extraction.", default=FeatureConfig())

    # Dependencies.

    @property
    def aligner(self) -> str | None:
        """The system whose alignments this one is trained on."""
        return None

    @property
    def parent(self) -> str | None:
        """The system whose tree, or else whose alignments, this one takes."""
        return self.aligner

    @property
    def initial_model_system(self) -> str | None:
        """The system whose model the training starts from."""
        return None

    def list_dependencies(self) -> list[Dependency]:
        """Return the systems that must be resolved before this one."""
        return [Dependency("align_with", self.aligner)] if self.aligner else []

    def list_input_systems(self, systems: Mapping[str, "System"]) -> list[str]:
        """Return all systems whose results the training reads."""
        return [dependency.system_name for dependency in self.list_dependencies()]

    @property
    def has_hmm(self) -> bool:
        """Whether the model can align and decode."""
        return False

    @property
    def is_network(self) -> bool:
        """Whether the model is a neural acoustic model."""
        return False

    @property
    def trains_on_corpus_labels(self) -> bool:
        return False

    @property
    def needs_transcripts(self) -> bool:
        return self.has_hmm and not self.trains_on_corpus_labels

    # Settings.

    def resolve_settings(self, context: ResolutionContext) -> Self:
        """Return the system with all defaults, given `self`, which has only the written settings.

        In rising precedence: the kind's defaults, the experiment's settings, conditional defaults,
        and the written settings. An error's message starts with the key within the system.
        """
        inherited = self.get_inherited_settings(context)
        settings = get_default_settings(type(self))
        writable_keys = {item.key for item in list_writable_settings(type(self))}
        shared = {
            key: value for key, value in context.shared_settings.items() if key in writable_keys
        }
        explicit = {**context.written_settings, **inherited}
        conditional_defaults = self.list_conditional_defaults(settings | explicit)
        for layer in shared, *conditional_defaults, context.written_settings:
            settings = merge_settings(settings, layer)
        system = self.from_dict(settings | inherited)
        if "features" in inherited or "features" not in writable_keys:
            return system
        written_features = merge_settings(shared, context.written_settings).get("features", {})
        features = _resolve_features(system.features, written_features, context.corpus)
        return replace(system, features=features)

    def get_inherited_settings(self, context: ResolutionContext) -> dict[str, Any]:
        """Return the settings that the system must take from its dependencies."""
        return {}

    def list_conditional_defaults(self, settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Return the defaults that follow from `settings`, in rising precedence."""
        return []

    def find_unused_settings(self, context: ResolutionContext) -> dict[str, str]:
        """Return an error message for each written key without effect on the resolved system."""
        features = self.features
        if not isinstance(features, FeatureConfig) or features.kind != "fbank":
            return {}
        coefficient_count = context.written_settings.get("features", {}).get("coefficients")
        default_count = get_default_settings(type(self))["features"]["coefficients"]
        if coefficient_count in (None, default_count, features.mel_bin_count):
            return {}
        message = "only `kind: mfcc` has cepstral coefficients. Set that, or remove this setting."
        return {"features.coefficients": message}

    def select_settings(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the values of those `keys` that the system has."""
        settings = self.to_dict()
        return {key: settings[key] for key in keys if key in settings}

    # Files.

    def fingerprint_files(
        self, corpus: CorpusConfig, systems: Mapping[str, "System"]
    ) -> dict[str, str]:
        """Fingerprint the user's files that the settings name, by key."""
        return {}

    @property
    def imported_lexicon_path(self) -> Path | None:
        """The lexicon that comes with a model from another experiment."""
        return None

    @property
    def feature_directory(self) -> str:
        """The name of the features' directory, which systems with equal `features` share."""
        return f"{self.features.kind}-{hash_json(self.features.to_params())}"

    def get_egs_directory(self, context: PlanContext) -> str | None:
        """Return the name of the directory of training archives, if the system has any."""
        return None

    def get_model_path(self, paths: ResultPaths) -> str:
        """Return the template of the model file's path."""
        raise NotImplementedError

    def get_scores_path(self, paths: ResultPaths) -> str:
        """Return the template of the path of the system's rows of scores.tsv."""
        raise NotImplementedError

    def list_targets(self, context: PlanContext) -> list[str]:
        """Return the path templates that the default target builds, beside the scores."""
        return []

    # Stages.

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        """Return the config of each stage that can run for the system, by stage."""
        features_config = FeaturesStageConfig(
            corpus=context.experiment.corpus,
            seed=context.experiment.seed,
            features=self.features,
            job_count=len(context.shards),
            audio_fingerprint=context.audio_fingerprint,
        )
        return {"features": features_config}


@config_class
class TrainedSystem(System):
    """A system with a training job."""

    resources: ResourceConfig = declare_setting(
        "What the training job requests from a scheduler.",
        default=ResourceConfig(),
        role=Role.EXECUTION,
        omit_default=True,
    )

    def resolve_settings(self, context: ResolutionContext) -> Self:
        system = super().resolve_settings(context)
        if system.resources.runtime is None:
            return system
        minutes = parse_minutes(str(system.resources.runtime), "resources.runtime")
        return replace(system, resources=replace(system.resources, runtime=max(minutes, 1)))


@config_class
class ExportingSystem(System):
    """A system with the setting `export`. A subclass narrows its values."""

    exports: tuple[str, ...] = declare_setting(
        "What to write for other toolkits.", default=(), key="export"
    )
    export_options: ExportConfig = declare_setting(
        "The options of `export`.", default=ExportConfig()
    )

    def list_targets(self, context: PlanContext) -> list[str]:
        targets = super().list_targets(context)
        for export in self.exports:
            targets += self.list_export_paths(export, context)
        return targets

    def list_export_paths(self, export: str, context: PlanContext) -> list[str]:
        return [fill_path(context.paths.export_directory, export=export)]

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        return super().create_stage_configs(context) | {"export": self.export_options}


class Workload(NamedTuple):
    """The size of a network's training, for resource requests."""

    weight_count: float
    frame_count: float  # Over all epochs, at the frame rate of most layers.
    minibatch_frames: float
    activations_per_frame: float


@config_class
class TorchSystem(SpeedPerturbationConfig, TrainerConfig, DistributedConfig, TrainedSystem):
    """A system that trains a network with PyTorch."""

    uses_triton: ClassVar[bool] = False

    def estimate_workload(self, hours: float, systems: Mapping[str, System]) -> Workload:
        """Estimate the training's size for a corpus of `hours` of audio."""
        raise NotImplementedError

    @property
    def has_filterbank_input(self) -> bool:
        return self.features.kind == "fbank"

    def find_unused_settings(self, context: ResolutionContext) -> dict[str, str]:
        unused = super().find_unused_settings(context)
        written = context.written_settings.get("augment", {})
        for key in "band_shift", "gain":
            if written.get(key) and not self.has_filterbank_input:
                unused[f"augment.{key}"] = (
                    "this applies only to `fbank` features that are not `adapted`. Remove it, or "
                    "use such features."
                )
        return unused


def register_system(cls: _SystemClass) -> _SystemClass:
    """Make a subclass of `System` available under the default of its `kind`."""
    SYSTEM_KINDS[get_default_settings(cls)["kind"]] = cls
    return cls


def expand_home(path: str | None) -> str | None:
    return path and os.path.expanduser(path)


@contextmanager
def prefix_errors(system_name: str) -> Iterator[None]:
    """Complete the key at the start of an `InputError` about one system."""
    try:
        yield
    except InputError as error:
        raise InputError(f"systems.{system_name}.{error}") from None


def _resolve_features(
    features: AnyFeatureConfig, written: Mapping[str, Any], corpus: CorpusConfig
) -> AnyFeatureConfig:
    if corpus.has_stored_features or not isinstance(features, FeatureConfig):
        if written:
            raise InputError(
                "features: the corpus has its own features. Remove these settings, or set "
                "corpus.source to audio."
            )
        return StoredFeatureConfig()
    if features.kind == "fbank":
        return replace(features, cepstral_count=features.mel_bin_count)
    if written.get("coefficients", 0) > features.mel_bin_count:
        raise InputError(
            f"features.coefficients ({features.cepstral_count}) must be at most features.bands "
            f"({features.mel_bin_count})."
        )
    return replace(features, cepstral_count=min(features.cepstral_count, features.mel_bin_count))
