"""`kind: sequence`."""

from dataclasses import replace
from typing import Self

from senone.config.base import Config, config_class
from senone.config.decoding import DecodeConfig
from senone.config.egs import WHOLE_UTTERANCE, ArchiveConfig, ContextConfig
from senone.config.training import SequenceTrainingConfig
from senone.experiment.stages import create_stage_params
from senone.experiment.systems.base import PlanContext, ResolutionContext, register_system
from senone.experiment.systems.network import ConditionalDefaults, NetworkSystem
from senone.utils.errors import InputError

SEQUENCE_DECODE_CONFIG = DecodeConfig(
    acoustic_scale=0.6,
    beam=13.0,
    lattice_beam=6.0,
    lm_weights=(0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0, 1.2, 1.4, 1.7, 2.0, 2.4),
)
_ML_DEFAULTS = {
    "output_penalty": 0.0,
    "prior_scale": 0.5,
    "optimiser": "muon",
    "learning_rate": 0.006,
    "dropout": [0.1],
}
_ADAPTED_DEFAULTS = {
    "plain_bands": 40,
    "augment": {"noise": 0.3, "band_mask": 16.0, "time_mask": 0.05},
    "dropout": [0.1],
    "optimiser": "muon",
    "learning_rate": 0.005,
}


@register_system
@config_class
class SequenceSystem(SequenceTrainingConfig, NetworkSystem):
    """A network that is trained on each utterance's graph, at a third of the frame rate. Without
    `align_with` it is trained from a flat start, and needs only transcripts.
    """

    training_config_class = SequenceTrainingConfig
    conditional_defaults = (
        ConditionalDefaults("align_with", None, {"chunks": {"frames": [WHOLE_UTTERANCE]}}),
        ConditionalDefaults("loss", "ml", _ML_DEFAULTS),
        ConditionalDefaults("adapted", True, _ADAPTED_DEFAULTS),
        ConditionalDefaults("schedule", "halving", {"learning_rate": 0.0001}),
    )
    uses_triton = True

    decode: DecodeConfig = SEQUENCE_DECODE_CONFIG

    @property
    def is_sequence_model(self) -> bool:
        return True

    def resolve_settings(self, context: ResolutionContext) -> Self:
        system = super().resolve_settings(context)
        if not system.align_with and system.chunks.sizes != (WHOLE_UTTERANCE,):
            raise InputError(
                "chunks.frames: utterances can be split only with alignments. Set `align_with`, or "
                "remove this setting."
            )
        if system.epoch_count != "auto" and system.curriculum.epoch_count >= system.epoch_count:
            raise InputError(
                f"curriculum.epochs ({system.curriculum.epoch_count}) must be less than epochs "
                f"({system.epoch_count}), which includes them."
            )
        return system

    def _create_context_config(self) -> ContextConfig:
        return ContextConfig.from_config(self, subsampling=self.chunks.subsampling)

    def list_archive_inputs(self, context: PlanContext) -> list[object]:
        context_params = create_stage_params("context", self._create_context_config())
        return [*super().list_archive_inputs(context), context_params]

    def create_archive_config(self, context: PlanContext) -> ArchiveConfig:
        return replace(super().create_archive_config(context), silence=self.silence)

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        return super().create_stage_configs(context) | {"context": self._create_context_config()}
