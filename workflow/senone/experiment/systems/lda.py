"""`kind: lda`."""

from typing import Literal

from senone.config.base import config_class
from senone.config.gmm import LdaTrainingConfig
from senone.experiment.systems.base import register_system
from senone.experiment.systems.gmm import ContextDependentGmmSystem


@register_system
@config_class
class LdaSystem(LdaTrainingConfig, ContextDependentGmmSystem):
    """A triphone GMM-HMM on spliced frames that are projected by LDA and MLLT."""

    training_config_class = LdaTrainingConfig

    kind: Literal["lda"] = "lda"
