"""`kind: tri`."""

from typing import Literal

from senone.config.base import config_class
from senone.config.gmm import TriphoneTrainingConfig
from senone.experiment.systems.base import register_system
from senone.experiment.systems.gmm import ContextDependentGmmSystem


@register_system
@config_class
class TriphoneSystem(ContextDependentGmmSystem):
    """A triphone GMM-HMM, whose states are tied by a decision tree."""

    training_config_class = TriphoneTrainingConfig

    kind: Literal["tri"] = "tri"
