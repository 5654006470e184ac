"""`kind: mono`."""

from senone.config.base import config_class
from senone.config.gmm import MonophoneTrainingConfig
from senone.experiment.systems.base import register_system
from senone.experiment.systems.gmm import ExportingGmmSystem


@register_system
@config_class
class MonophoneSystem(MonophoneTrainingConfig, ExportingGmmSystem):
    """A monophone GMM-HMM, trained from a flat start."""

    training_config_class = MonophoneTrainingConfig
