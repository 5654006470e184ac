"""What a network inherits from other systems: features, an input transform and sizes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from senone.config.base import (
    Role,
    config_class,
    declare_setting,
    get_default_settings,
)
from senone.config.features import AnyFeatureConfig, FeatureConfig
from senone.config.gmm import GmmTrainingConfig, LdaTrainingConfig
from senone.config.training import InputConfig, LayerConfig, NetworkTrainingConfig
from senone.experiment.dependencies import find_base_system
from senone.experiment.systems.acoustic import AcousticSystem
from senone.experiment.systems.base import (
    FEATURE_KEYS,
    Dependency,
    ResolutionContext,
    System,
    expand_home,
)
from senone.experiment.validation import format_value
from senone.utils.errors import InputError

_INPUT_KEYS = (*FEATURE_KEYS, "delta_window", "splice", "input", "adapted")
LAYER_DEFAULTS = get_default_settings(LayerConfig)


@config_class
class NetworkSource(AcousticSystem):
    """A system that `start_from` and `input_from` can name, if its model is a network."""

    @property
    def takes_adapted_features(self) -> bool:
        raise NotImplementedError

    def get_layer_settings(self, systems: Mapping[str, System]) -> dict[str, Any]:
        """Return the model's values for the keys of `LayerConfig`."""
        raise NotImplementedError


@config_class
class InheritingNetwork(NetworkTrainingConfig, NetworkSource):
    features: AnyFeatureConfig = FeatureConfig(
        kind="fbank", mel_bin_count=40, cepstral_count=40, high_hz=-400.0
    )
    appended_vectors: str | None = declare_setting(
        "Vectors, such as i-vectors, to append to the spliced frames: an `xvector` system, or a "
        "Kaldi script file or archive (for `format: htk`, a script file) with one vector per "
        "speaker, utterance or frame.",
        default=None,
        key="append",
        role=Role.PATH,
        omit_default=True,
    )

    @property
    def aligner(self) -> str | None:
        return self.align_with

    @property
    def initial_model_system(self) -> str | None:
        """The network whose input transform, and perhaps weights, the training starts from."""
        return self.start_from or self.input_from

    def list_dependencies(self) -> list[Dependency]:
        dependencies = super().list_dependencies()
        if self.start_from:
            dependencies.append(Dependency("start_from", self.start_from, needs_hmm=False))
        if self.input_from:
            dependencies.append(Dependency("input_from", self.input_from, needs_hmm=False))
        return dependencies

    def list_input_systems(self, systems: Mapping[str, System]) -> list[str]:
        names = super().list_input_systems(systems)
        if embedding_system := self.get_embedding_system(systems):
            names.append(embedding_system)
        return names

    def get_embedding_system(self, systems: Mapping[str, System]) -> str | None:
        """Return the speaker system whose embeddings the network appends."""
        return self.appended_vectors if self.appended_vectors in systems else None

    @property
    def is_network(self) -> bool:
        return True

    @property
    def appends_vectors(self) -> bool:
        return self.appended_vectors is not None

    @property
    def takes_adapted_features(self) -> bool:
        return bool(self.use_adapted_features)

    def resolve_settings(self, context: ResolutionContext) -> Self:
        system = self
        if self._is_adapted_by_default(context):
            system = replace(self, use_adapted_features=True)
            context = context._replace(
                written_settings={**context.written_settings, "adapted": True}
            )
        system = super(InheritingNetwork, system).resolve_settings(context)
        system = replace(
            system,
            appended_vectors=expand_home(system.appended_vectors),
            input=replace(system.input, matrix_path=expand_home(system.input.matrix_path)),
            features=system._add_extra_filterbank(context),
        )
        system._check_written_settings_are_kept(context)
        return system

    def _find_base_system(self, context: ResolutionContext) -> str:
        return find_base_system(self.parent, context.systems) if self.parent else context.name

    def _is_adapted_by_default(self, context: ResolutionContext) -> bool:
        """Whether it follows a `sat` system, and no written setting needs other features."""
        base = context.systems[self._find_base_system(context)]
        if not self.align_with or not base.provides_fmllr or not isinstance(base, AcousticSystem):
            return False
        written = context.written_settings
        transform_defaults = NetworkTrainingConfig(kind=self.kind)
        needs_other_features = (
            self.use_adapted_features is not None
            or self.initial_model_system
            or written.get("features")
            or self.cmvn != transform_defaults.cmvn
            or ("normalise" in written and self.cmvn != base.cmvn)
            or self.delta_order != transform_defaults.delta_order
            or self.delta_window != transform_defaults.delta_window
            or self.input != transform_defaults.input
            or written.get("augment", {}).keys() & {"band_shift", "gain"}
            or self.architecture_class.requires_filterbank
        )
        return not needs_other_features

    def get_inherited_settings(self, context: ResolutionContext) -> dict[str, Any]:
        if self.start_from and self.input_from:
            raise InputError("input_from: `start_from` reuses the input too. Remove one of them.")
        if self.initial_model_system:
            return self._inherit_from_network(self.initial_model_system, context)
        if self.use_adapted_features or self._uses_gmm_projection:
            return self._inherit_from_gmm(context)
        return {}

    @property
    def _uses_gmm_projection(self) -> bool:
        return self.input.type == "transf" and not self.input.matrix_path

    def _inherit_from_gmm(self, context: ResolutionContext) -> dict[str, Any]:
        key = "adapted" if self.use_adapted_features else "input.type"
        if not self.align_with or (self._uses_gmm_projection and self.use_adapted_features):
            raise InputError(
                f"{key}: `adapted`, and `transf` without a `matrix`, use the features of a GMM. "
                "Set `align_with`, and only one of the two."
            )
        name = self._find_base_system(context)
        base = context.systems[name]
        has_transforms = isinstance(base, NetworkSource) and base.takes_adapted_features
        if base.is_network and not (self.use_adapted_features and has_transforms):
            raise InputError(
                f"{key}: this needs a GMM, but {name!r} is a network. To reuse a network's input, "
                f"set `input_from: {name}` or `start_from: {name}`."
            )
        settings = base.select_settings(FEATURE_KEYS)
        if self.use_adapted_features:
            return settings | {"deltas": 0}  # The archives include the GMM's deltas.
        if isinstance(base, GmmTrainingConfig) and not isinstance(base, LdaTrainingConfig):
            raise InputError(
                f"input: {name!r} has no LDA for `transf`. Align with an `lda` or `sat` system, or "
                "set input.matrix."
            )
        return settings | {"delta_window": 2, "splice": None}  # The matrix's width implies it.

    def _inherit_from_network(self, name: str, context: ResolutionContext) -> dict[str, Any]:
        key = "start_from" if self.start_from else "input_from"
        source = context.systems[name]
        if not (isinstance(source, NetworkSource) and source.is_network):
            raise InputError(f"{key}: {name!r} is a GMM or a speaker system. Name a network.")
        has_same_base = self._find_base_system(context) == find_base_system(name, context.systems)
        if source.takes_adapted_features and not has_same_base:
            raise InputError(
                f"{key}: {name!r} is `adapted` by another GMM than this system's. Give both the "
                "same `align_with`."
            )
        if self.use_adapted_features and not source.takes_adapted_features:
            raise InputError(f"{key}: {name!r} is not `adapted`. Remove that setting here.")
        keys = list(_INPUT_KEYS)
        if not self.appended_vectors:
            keys.append("append")
        if self.start_from:
            keys.append("network")
        return source.select_settings(keys)

    def _add_extra_filterbank(self, context: ResolutionContext) -> AnyFeatureConfig:
        """Return an adapted network's features: its GMM's, and if possible `plain_bands`."""
        features = self.features
        if not self.use_adapted_features or self.initial_model_system:
            return features
        base = context.systems[self._find_base_system(context)]
        if not isinstance(features, FeatureConfig) or not isinstance(base, AcousticSystem):
            return features
        return replace(features, extra_fbank_bins=0 if base.delta_order else self.extra_fbank_bins)

    def get_layer_settings(self, systems: Mapping[str, System]) -> dict[str, Any]:
        settings = self.select_settings(LAYER_DEFAULTS)
        source = systems.get(self.start_from or "")
        if not isinstance(source, NetworkSource):
            return settings
        merged = settings | source.get_layer_settings(systems)
        if self.kept_layer_count:  # The layers above the kept ones are new.
            merged |= {key: settings[key] for key in ("layers", "bottleneck")}
        return merged

    def _check_written_settings_are_kept(self, context: ResolutionContext) -> None:
        """Refuse a written value that differs from the one that the network inherits."""
        source_name = self.initial_model_system or self._find_base_system(context)
        source = context.systems[source_name]
        actual = self.to_dict() | self.get_layer_settings(context.systems)
        if self.splice is None and isinstance(source, LdaTrainingConfig):
            actual["splice"] = source.splice
        if self.initial_model_system and not isinstance(source, InheritingNetwork):
            actual["input"] = InputConfig().to_dict()  # The model file has the whole transform.
        for key in *_INPUT_KEYS, *LAYER_DEFAULTS:
            if key not in context.written_settings:
                continue
            value = context.written_settings[key]
            if key == "features" and actual["features"]["kind"] == "fbank":
                value = {name: item for name, item in value.items() if name != "coefficients"}
            if conflict := _find_conflict(key, value, actual.get(key)):
                dotted_key, written_value, inherited_value = conflict
                raise InputError(
                    f"{dotted_key}: got {format_value(written_value)}, but this network inherits "
                    f"{format_value(inherited_value)} from {source_name!r}. Remove the setting, "
                    f"or change it in {source_name!r}."
                )


def _find_conflict(key: str, written: Any, actual: Any) -> tuple[str, Any, Any] | None:
    """Return the dotted key and both values of the first written value that is not `actual`."""
    if isinstance(written, dict) and isinstance(actual, dict):
        conflicts = (
            _find_conflict(f"{key}.{name}", value, actual.get(name))
            for name, value in written.items()
        )
        return next(filter(None, conflicts), None)
    if key == "splice":
        is_kept = _list_offsets(written) == _list_offsets(actual)
    elif key == "input.matrix":
        is_kept = expand_home(written) == actual
    else:
        is_kept = written in ("auto", actual)
    return None if is_kept else (key, written, actual)


def _list_offsets(splice: int | list[int] | None) -> list[int] | None:
    return list(range(-splice, splice + 1)) if isinstance(splice, int) else splice
