"""`kind: pretrained`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from senone.config.base import Config, Role, config_class, declare_setting, redeclare_setting
from senone.config.corpus import CorpusConfig
from senone.config.decoding import DecodeConfig
from senone.config.features import AnyFeatureConfig, CmvnMode, FeatureConfig, StoredFeatureConfig
from senone.config.stages import ImportStageConfig
from senone.config.training import LayerConfig
from senone.experiment.file_fingerprints import fingerprint_file
from senone.experiment.systems.base import PlanContext, ResolutionContext, System, register_system
from senone.experiment.systems.frame import FRAME_DECODE_CONFIG
from senone.experiment.systems.inheritance import NetworkSource
from senone.experiment.systems.sat import SAT_DECODE_CONFIG
from senone.experiment.systems.sequence import SEQUENCE_DECODE_CONFIG
from senone.formats.arrays import read_header
from senone.formats.feature_metadata import DEFAULT_DELTA_WINDOW
from senone.formats.model_metadata import ModelKind
from senone.inference.model_directory import (
    ACOUSTIC_MODEL_FILENAME,
    LEXICON_FILENAME,
    find_model_directory,
    read_portable_metadata,
)
from senone.utils.errors import InputError


@register_system
@config_class
class PretrainedSystem(NetworkSource):
    """A model from another experiment, used unchanged."""

    is_trained = False

    kind: Literal["pretrained"] = "pretrained"
    model_directory: str = declare_setting(
        "The model's directory, such as `results/old/sat/model`.", key="model", role=Role.PATH
    )
    decode: DecodeConfig = redeclare_setting(
        default=SAT_DECODE_CONFIG,
        description="Decoding. The defaults are those of `sat`, `frame` or `sequence`, according "
        "to the model.",
    )

    # The model's header gives these.
    features: AnyFeatureConfig = declare_setting(default=FeatureConfig(), is_derived=True)
    cmvn: CmvnMode = declare_setting(default="none", key="normalise", is_derived=True)
    delta_order: int = declare_setting(default=0, key="deltas", is_derived=True)
    delta_window: int = declare_setting(default=DEFAULT_DELTA_WINDOW, is_derived=True)
    splice: int | tuple[int, ...] | None = declare_setting(default=None, is_derived=True)
    network: str = declare_setting(default="dnn", is_derived=True)
    layer_settings: Mapping[str, Any] = declare_setting(default_factory=dict, is_derived=True)
    model_kind: ModelKind = declare_setting(default="gmm", is_derived=True)
    has_feature_transforms: bool = declare_setting(default=False, key="adapted", is_derived=True)

    @property
    def is_network(self) -> bool:
        return self.model_kind != "gmm"

    @property
    def is_sequence_model(self) -> bool:
        return self.model_kind == "sequence"

    @property
    def takes_adapted_features(self) -> bool:
        return self.has_feature_transforms

    def get_layer_settings(self, systems: Mapping[str, System]) -> dict[str, Any]:
        return dict(self.layer_settings)

    def get_inherited_settings(self, context: ResolutionContext) -> dict[str, Any]:
        try:
            directory = find_model_directory(
                self.model_directory, ACOUSTIC_MODEL_FILENAME, LEXICON_FILENAME
            )
            metadata = read_portable_metadata(directory)
        except InputError as error:
            raise InputError(f"model: {error}") from None
        extractor_config = metadata.features.extractor_config
        if (extractor_config is None) != context.corpus.has_stored_features:
            expected = "audio" if extractor_config else "another toolkit's features"
            raise InputError(
                f"model: the model takes {expected}, unlike the corpus. Check corpus.source."
            )
        transform = metadata.features.get_transform()
        settings = {
            "model": str(directory),
            "model_kind": metadata.kind,
            "features": (extractor_config or StoredFeatureConfig()).to_params(),
            "normalise": transform.cmvn,
            "deltas": transform.delta_order,
            "delta_window": transform.delta_window or DEFAULT_DELTA_WINDOW,
        }
        if metadata.network:
            stored_layers = read_header(directory / ACOUSTIC_MODEL_FILENAME)["shape"]
            settings["layer_settings"] = LayerConfig.from_params(stored_layers).to_params()
            settings["network"] = metadata.network.architecture
            settings["splice"] = metadata.network.splice
            settings["adapted"] = metadata.network.is_adapted
        return settings

    def list_conditional_defaults(self, settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        if settings["model_kind"] == "sequence":
            return [{"decode": SEQUENCE_DECODE_CONFIG.to_dict()}]
        if settings["model_kind"] == "frame":
            return [{"decode": FRAME_DECODE_CONFIG.to_dict()}]
        return []

    @property
    def imported_lexicon_path(self) -> Path:
        return Path(self.model_directory, LEXICON_FILENAME)

    def fingerprint_files(
        self, corpus: CorpusConfig, systems: Mapping[str, System]
    ) -> dict[str, str]:
        return {
            "model": fingerprint_file("model", Path(self.model_directory, ACOUSTIC_MODEL_FILENAME)),
            "lexicon": fingerprint_file("model", self.imported_lexicon_path),
        }

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        configs = super().create_stage_configs(context)
        for key in "model", "lexicon":
            configs[f"import_{key}"] = ImportStageConfig(
                model_directory=self.model_directory, file_fingerprint=context.fingerprints[key]
            )
        return configs
