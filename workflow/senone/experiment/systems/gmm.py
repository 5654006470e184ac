"""What the kinds that train a GMM share."""

from typing import ClassVar

from senone.config.base import Config, config_class
from senone.config.export import FeatureExport
from senone.config.gmm import GmmConfig, TriphoneTrainingConfig
from senone.experiment.systems.acoustic import AcousticSystem
from senone.experiment.systems.base import ExportingSystem, PlanContext, TrainedSystem


@config_class
class GmmSystem(GmmConfig, AcousticSystem, TrainedSystem):
    training_config_class: ClassVar[type[GmmConfig]]

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        training_config = self.training_config_class.from_config(self)
        return super().create_stage_configs(context) | {"train_gmm": training_config}


@config_class
class ExportingGmmSystem(GmmSystem, ExportingSystem):
    exports: tuple[FeatureExport, ...] = ()


@config_class
class ContextDependentGmmSystem(TriphoneTrainingConfig, ExportingGmmSystem):
    @property
    def aligner(self) -> str:
        return self.align_with
