"""What all acoustic models share: alignment, decoding and scoring."""

from senone.config.base import Config, config_class, declare_setting
from senone.config.decoding import AlignmentConfig, DecodeConfig
from senone.config.features import FeatureTransformConfig
from senone.config.stages import CorpusStageConfig, ScoreStageConfig
from senone.experiment.result_paths import ResultPaths
from senone.experiment.systems.base import PlanContext, System


@config_class
class AcousticSystem(AlignmentConfig, FeatureTransformConfig, System):
    decode: DecodeConfig = declare_setting("Decoding.", default=DecodeConfig())

    @property
    def has_hmm(self) -> bool:
        return True

    @property
    def is_sequence_model(self) -> bool:
        """Whether the HMM has the two-state topology of sequence training."""
        return False

    @property
    def appends_vectors(self) -> bool:
        return False

    def get_model_path(self, paths: ResultPaths) -> str:
        return paths.acoustic_model

    def get_scores_path(self, paths: ResultPaths) -> str:
        return paths.recognition_scores

    def list_targets(self, context: PlanContext) -> list[str]:
        targets = super().list_targets(context)
        if self.has_hmm:
            paths = context.paths
            targets += [paths.bundled_language_model, paths.bundled_graph, paths.bundled_lexicon]
        return targets

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        alignment_config = AlignmentConfig(beams=self.beams)
        return super().create_stage_configs(context) | {
            "align": alignment_config,
            "time_words": alignment_config,
            "write_times": CorpusStageConfig(corpus=context.experiment.corpus),
            "graph": Config(),
            "decode": self.decode,
            "score": ScoreStageConfig.from_config(self.decode, beams=self.beams),
        }
