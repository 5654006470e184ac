"""`kind: frame`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from senone.config.base import Config, Role, config_class, declare_setting, redeclare_setting
from senone.config.corpus import CorpusConfig
from senone.config.decoding import DecodeConfig
from senone.config.egs import ExampleConfig
from senone.config.export import NetworkExport
from senone.config.stages import WeightsStageConfig
from senone.config.training import FrameTrainingConfig
from senone.experiment.dependencies import find_tree_owner
from senone.experiment.file_fingerprints import fingerprint_table
from senone.experiment.result_paths import ResultPaths, fill_path
from senone.experiment.systems.acoustic import AcousticSystem
from senone.experiment.systems.base import (
    Dependency,
    ExportingSystem,
    PlanContext,
    ResolutionContext,
    System,
    expand_home,
    register_system,
)
from senone.experiment.systems.network import ConditionalDefaults, NetworkSystem
from senone.utils.errors import InputError

FRAME_DECODE_CONFIG = DecodeConfig(
    acoustic_scale=0.1,
    lm_weights=(3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 10.0, 12.0, 14.0, 16.0, 18.0, 20.0),
)


@register_system
@config_class
class FrameSystem(FrameTrainingConfig, NetworkSystem, ExportingSystem):
    """A hybrid network that is trained on each frame's pdf from a GMM's alignments, and decodes
    with that GMM's graph. Without `align_with` it is trained on the corpus's `labels`.
    """

    training_config_class = FrameTrainingConfig
    conditional_defaults = (ConditionalDefaults("schedule", "halving", {"learning_rate": 0.008}),)
    reuses_parent_tree = True

    decode: DecodeConfig = FRAME_DECODE_CONFIG
    exports: tuple[NetworkExport, ...] = redeclare_setting(
        default=(),
        description="What to write for other toolkits. Without `align_with` and `tree`, the "
        "default is the posteriors.",
    )
    frame_weights_path: str | None = declare_setting(
        "A Kaldi script file or archive with one vector of frame weights per utterance.",
        default=None,
        key="frame_weights",
        role=Role.PATH,
        omit_default=True,
    )
    utterance_weights_path: str | None = declare_setting(
        "A file of `utterance weight` lines.",
        default=None,
        key="utterance_weights",
        role=Role.PATH,
        omit_default=True,
    )

    @property
    def parent(self) -> str | None:
        return self.tree or self.align_with

    def list_dependencies(self) -> list[Dependency]:
        dependencies = super().list_dependencies()
        if self.tree:
            dependencies.append(Dependency("tree", self.tree))
        return dependencies

    @property
    def has_hmm(self) -> bool:
        """Without a parent the network is a classifier of the user's own classes."""
        return self.parent is not None

    @property
    def trains_on_corpus_labels(self) -> bool:
        return self.align_with is None

    @property
    def has_weights(self) -> bool:
        return bool(self.frame_weights_path or self.utterance_weights_path)

    @property
    def archives_need_model(self) -> bool:
        return bool(self.align_with and (self.tree or self.use_adapted_features))

    def resolve_settings(self, context: ResolutionContext) -> Self:
        if self.trains_on_corpus_labels and not context.corpus.label_paths:
            raise InputError(
                "align_with: missing; add it. Name the system whose alignments this one is trained "
                "on, or give your own frame labels as corpus.labels."
            )
        written = {**context.written_settings}
        if tree := self._find_frame_level_tree(context.systems):
            written["tree"] = tree
        if not self.has_hmm:
            toolkit = "htk" if context.corpus.format == "htk" else "kaldi"
            written.setdefault("export", [f"{toolkit}_posteriors"])
        context = context._replace(written_settings=written)
        system = super(FrameSystem, self.from_dict(written)).resolve_settings(context)
        exports_bottleneck = any(export.endswith("_bottleneck") for export in system.exports)
        if exports_bottleneck and not (system.bottleneck_dim or system.start_from):
            raise InputError(
                "export: there is no bottleneck to export. Set `bottleneck` to its size."
            )
        return replace(
            system,
            frame_weights_path=expand_home(system.frame_weights_path),
            utterance_weights_path=expand_home(system.utterance_weights_path),
        )

    def _find_frame_level_tree(self, systems: Mapping[str, System]) -> str | None:
        """After a sequence model, whose HMM topology differs, return the nearest usable tree."""
        tree = None
        parent = self.parent
        while parent:
            owner_name = find_tree_owner(parent, systems)
            owner = systems[owner_name]
            if not (isinstance(owner, AcousticSystem) and owner.is_sequence_model):
                break
            if self.tree or not owner.parent:
                raise InputError(
                    f"tree: {owner_name!r} has no tree for frame-level training. Name a GMM here, "
                    f"such as a `tri` system with `align_with: {owner_name}`."
                )
            tree = parent = owner.parent
        return tree

    def fingerprint_files(
        self, corpus: CorpusConfig, systems: Mapping[str, System]
    ) -> dict[str, str]:
        fingerprints = super().fingerprint_files(corpus, systems)
        for key, path in self.select_settings(["frame_weights", "utterance_weights"]).items():
            fingerprints[key] = fingerprint_table(key, path, corpus)
        return fingerprints

    def get_scores_path(self, paths: ResultPaths) -> str:
        return paths.recognition_scores if self.has_hmm else paths.classification_scores

    def list_export_paths(self, export: str, context: PlanContext) -> list[str]:
        if export != "kaldi_egs":
            return super().list_export_paths(export, context)
        parts = [*context.shards, "dev"]
        return [fill_path(context.paths.exported_egs, part=part) for part in parts]

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        return super().create_stage_configs(context) | {
            "classify": Config(),
            "examples": ExampleConfig.from_config(self),
            "weights": WeightsStageConfig(
                frame_weights_path=self.frame_weights_path,
                utterance_weights_path=self.utterance_weights_path,
                allow_commands=context.experiment.corpus.allow_commands,
                frame_weights_fingerprint=context.fingerprints.get("frame_weights"),
                utterance_weights_fingerprint=context.fingerprints.get("utterance_weights"),
            ),
        }
