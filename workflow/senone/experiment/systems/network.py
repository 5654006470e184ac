"""What `frame` and `sequence` systems share: their checks, archives and training stages."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from senone.config.architectures import ARCHITECTURES, get_architecture_class, is_user_module
from senone.config.base import (
    Config,
    config_class,
    list_settings,
    require_resolved,
)
from senone.config.corpus import CorpusConfig
from senone.config.egs import ArchiveConfig
from senone.config.features import FeatureConfig
from senone.config.stages import VectorsStageConfig
from senone.config.training import HalvingConfig, NetworkTrainingConfig
from senone.egs import Merger, Splitter
from senone.experiment.dependencies import find_base_system
from senone.experiment.file_fingerprints import (
    fingerprint_file,
    fingerprint_module,
    fingerprint_table,
)
from senone.experiment.systems.base import (
    PlanContext,
    ResolutionContext,
    System,
    TorchSystem,
    Workload,
)
from senone.experiment.systems.inheritance import LAYER_DEFAULTS, InheritingNetwork
from senone.experiment.validation import validate_settings
from senone.formats.frame_source import FRAMES_PER_HOUR
from senone.utils.errors import InputError
from senone.utils.hashing import hash_json
from senone.utils.suggestions import suggest_choice

_ESTIMATED_INPUT_DIM = 600
_ESTIMATED_MEL_BINS = 40


class ConditionalDefaults(NamedTuple):
    """The defaults that apply while the setting `key` has `value`."""

    key: str
    value: object
    settings: Mapping[str, Any]


@config_class
class NetworkSystem(InheritingNetwork, TorchSystem):
    training_config_class: ClassVar[type[NetworkTrainingConfig]]
    conditional_defaults: ClassVar[tuple[ConditionalDefaults, ...]] = ()

    @property
    def has_weights(self) -> bool:
        """Whether the user supplies weights for the training frames."""
        return False

    @property
    def has_filterbank_input(self) -> bool:
        return self.features.kind == "fbank" and not self.use_adapted_features

    @property
    def archives_need_model(self) -> bool:
        """Whether writing the archives needs the base system's tree or feature transforms."""
        return bool(self.align_with and self.use_adapted_features)

    # Settings.

    def resolve_settings(self, context: ResolutionContext) -> Self:
        written = {**context.written_settings}
        if "network" in written:
            written["network"] = _resolve_network_name(self.network)
        context = context._replace(written_settings=written)
        system = super(NetworkSystem, self.from_dict(written)).resolve_settings(context)
        system = replace(system, network_options=system._validate_network_options())
        system._check_architecture()
        system._check_training(context)
        return system

    def list_conditional_defaults(self, settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        architecture = get_architecture_class(settings["network"])
        defaults = [architecture.default_settings.get(self.kind, {})]
        for key, value, conditional_settings in self.conditional_defaults:
            if settings.get(key) == value:
                defaults.append(conditional_settings)
        return defaults

    def _validate_network_options(self) -> Mapping[str, Any]:
        """Validate the hyperparameters that a built-in architecture adds to the shared ones."""
        if is_user_module(self.network) or not self._list_option_keys():
            return self.network_options
        for key in self.network_options:
            if key in LAYER_DEFAULTS:
                raise InputError(
                    f"network_options.{key}: this is a setting of the system. Move it."
                )
        shared = self.resolve_auto_sizes(1).to_params()
        keys = {item.key for item in list_settings(self.architecture_class)}
        values = {key: shared[key] for key in keys & LAYER_DEFAULTS.keys()}
        values = validate_settings(
            self.architecture_class, {**values, **self.network_options}, "network_options"
        )
        return {key: values[key] for key in self.network_options}

    def _list_option_keys(self) -> list[str]:
        keys = (item.key for item in list_settings(self.architecture_class))
        return [key for key in keys if key not in LAYER_DEFAULTS]

    def _check_architecture(self) -> None:
        architecture = self.architecture_class
        has_mel_bins = self.features.kind != "mfcc" and not self.use_adapted_features
        if architecture.requires_filterbank and not (has_mel_bins and self.input.type == "plain"):
            raise InputError(
                f"network: {self.network} needs plain filterbanks. Remove `adapted`, `input.type` "
                "and `features.kind`, or choose another network."
            )
        if architecture.requires_chunks and (not self.chunks or self.chunks.sizes == (1,)):
            raise InputError(
                f"chunks.frames: {self.network} cannot train on single frames. Set a larger size."
            )
        if self.input.matrix_path and self.input.type != "transf":
            raise InputError("input.matrix: only `type: transf` uses it. Set input.type to that.")
        if self.kept_layer_count and not self.start_from:
            raise InputError("keep_layers: name the network that has them as `start_from`.")

    def _check_training(self, context: ResolutionContext) -> None:
        if self.chunks:
            try:
                Splitter.from_config(self.chunks, (0, 0))
                Merger(self.chunks.minibatch_rule or 1)
            except InputError as error:
                raise InputError(f"chunks.{error}") from None
        if self.schedule == "halving" and self.averaged_epoch_count > 1:
            raise InputError(
                "average: `schedule: halving` ends with its last accepted epoch, so it cannot "
                "average. Remove one of the two."
            )
        if self.schedule != "halving" and self.halving != HalvingConfig():
            raise InputError("halving: only `schedule: halving` uses these settings. Set that.")
        name = self.get_embedding_system(context.systems)
        if name and not context.systems[name].provides_embeddings:
            raise InputError(
                f"append: expected an `xvector` system or a file, but {name!r} is of kind "
                f"`{context.systems[name].kind}`."
            )

    def find_unused_settings(self, context: ResolutionContext) -> dict[str, str]:
        unused = super().find_unused_settings(context)
        written = context.written_settings
        used_keys = {"network", *(item.key for item in list_settings(self.architecture_class))}
        if self._list_option_keys():
            used_keys.add("network_options")
        for key, default in LAYER_DEFAULTS.items():
            if key not in used_keys and written.get(key, default) != default:
                unused[key] = f"`network: {self.network}` does not use this setting. Remove it."
                if is_user_module(self.network):
                    unused[key] += " Your module's arguments go under `network_options`."
        features = self.features
        extra_bin_count = features.extra_fbank_bins if isinstance(features, FeatureConfig) else 0
        if written.get("plain_bands", extra_bin_count) != extra_bin_count:
            unused["plain_bands"] = (
                "this needs an `adapted` network without `start_from` or `input_from`, a corpus "
                "with audio, and a GMM without deltas. Remove it."
            )
        return unused

    # Files and stages.

    def fingerprint_files(
        self, corpus: CorpusConfig, systems: Mapping[str, System]
    ) -> dict[str, str]:
        fingerprints = {}
        if self.appended_vectors and not self.get_embedding_system(systems):
            fingerprints["append"] = fingerprint_table("append", self.appended_vectors, corpus)
        if self.input.matrix_path:
            fingerprints["matrix"] = fingerprint_file("input.matrix", self.input.matrix_path)
        if is_user_module(self.network):
            fingerprints["network"] = fingerprint_module("network", self.network)
        return fingerprints

    def get_egs_directory(self, context: PlanContext) -> str:
        return f"{self.align_with or 'corpus'}-{hash_json(self.list_archive_inputs(context))}"

    def list_archive_inputs(self, context: PlanContext) -> list[object]:
        """Return the settings that, beside `align_with`, determine the archives' content."""
        inputs: list[object] = [self.features.to_params(), self.cmvn]
        if self.archives_need_model:
            inputs += [find_base_system(context.name, context.systems), self.use_adapted_features]
        return inputs

    def create_archive_config(self, context: PlanContext) -> ArchiveConfig:
        return ArchiveConfig(
            seed=context.experiment.seed,
            cmvn=self.cmvn,
            use_adapted_features=bool(self.use_adapted_features),
        )

    def list_targets(self, context: PlanContext) -> list[str]:
        targets = super().list_targets(context)
        if self.get_embedding_system(context.systems):
            targets += [context.paths.speaker_model, context.paths.backend]
        return targets

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        vector_fingerprint = context.fingerprints.get("append")
        return super().create_stage_configs(context) | {
            "egs": self.create_archive_config(context),
            "vectors": VectorsStageConfig(
                corpus=context.experiment.corpus,
                vector_path=self.appended_vectors if vector_fingerprint else None,
                vector_fingerprint=vector_fingerprint,
            ),
            "train_network": self.training_config_class.from_config(
                self,
                matrix_fingerprint=context.fingerprints.get("matrix"),
                module_fingerprint=context.fingerprints.get("network"),
            ),
        }

    def estimate_workload(self, hours: float, systems: Mapping[str, System]) -> Workload:
        config = self.resolve_auto_sizes(hours)
        layers = config
        source = systems.get(self.start_from or "")
        if isinstance(source, NetworkSystem) and not self.kept_layer_count:
            layers = source.resolve_auto_sizes(hours)
        width = require_resolved(layers.width)
        layer_count = require_resolved(layers.layer_count)
        if layers.dilations:
            layer_count = 1 + len(layers.dilations)
        layer_weight_count = self.architecture_class.estimate_layer_weight_count(
            width, require_resolved(layers.rank)
        )
        output_dim = min(600 + 100 * hours, 8000)  # The tree does not exist yet.
        # The weights of a 3x3 convolution are applied once per mel bin.
        convolution_weight_count = (
            _ESTIMATED_MEL_BINS * 9 * require_resolved(layers.filter_count) ** 2
        )
        subsampling = self.chunks.subsampling if self.chunks else 1
        epoch_frames = hours * FRAMES_PER_HOUR * len(self.speeds) / subsampling
        affine_weight_count = (
            layer_count * layer_weight_count + (_ESTIMATED_INPUT_DIM + output_dim) * width
        )
        return Workload(
            weight_count=affine_weight_count + convolution_weight_count,
            frame_count=require_resolved(config.epoch_count) * epoch_frames,
            minibatch_frames=require_resolved(config.batch_size),
            activations_per_frame=layer_count * width + output_dim,
        )


def _resolve_network_name(network: str) -> str:
    if is_user_module(network):
        return network
    if network.lower() not in ARCHITECTURES:
        raise InputError(
            f"network: unknown value {network!r}. {suggest_choice(network, ARCHITECTURES)} Name "
            "your own module as module:Class."
        )
    return network.lower()
