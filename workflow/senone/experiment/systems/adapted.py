"""`kind: adapted`."""

from typing import Any

from senone.config.base import config_class, declare_setting
from senone.config.decoding import DecodeConfig
from senone.config.features import AnyFeatureConfig, FeatureConfig, SpeakerCmvnMode
from senone.config.gmm import MapAdaptationConfig
from senone.experiment.systems.base import FEATURE_KEYS, ResolutionContext, register_system
from senone.experiment.systems.gmm import GmmSystem
from senone.experiment.systems.sat import SAT_DECODE_CONFIG
from senone.utils.errors import InputError


@register_system
@config_class
class AdaptedSystem(MapAdaptationConfig, GmmSystem):
    """The GMM that `align_with` names, with its means and weights MAP-adapted to this corpus."""

    training_config_class = MapAdaptationConfig
    reuses_parent_tree = True

    features: AnyFeatureConfig = declare_setting(default=FeatureConfig(), is_derived=True)
    cmvn: SpeakerCmvnMode = declare_setting(default="none", key="normalise", is_derived=True)
    delta_order: int = declare_setting(default=0, key="deltas", is_derived=True)
    decode: DecodeConfig = SAT_DECODE_CONFIG

    @property
    def aligner(self) -> str:
        return self.align_with

    @property
    def initial_model_system(self) -> str:
        return self.align_with

    def get_inherited_settings(self, context: ResolutionContext) -> dict[str, Any]:
        source = context.systems[self.align_with]
        if source.is_network:
            raise InputError(
                f"align_with: expected a GMM, but {self.align_with!r} is a network. To adapt a "
                f"network, give a `frame` system `start_from: {self.align_with}`."
            )
        return source.select_settings(FEATURE_KEYS)
