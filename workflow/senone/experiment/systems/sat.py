"""`kind: sat`."""

from senone.config.base import config_class
from senone.config.decoding import DecodeConfig
from senone.config.gmm import SatTrainingConfig
from senone.experiment.systems.base import register_system
from senone.experiment.systems.gmm import ContextDependentGmmSystem

SAT_DECODE_CONFIG = DecodeConfig(beam=20.0)


@register_system
@config_class
class SatSystem(SatTrainingConfig, ContextDependentGmmSystem):
    """Speaker-adaptive training (SAT): like `lda`, with an fMLLR transform for each speaker."""

    provides_fmllr = True
    training_config_class = SatTrainingConfig

    decode: DecodeConfig = SAT_DECODE_CONFIG
