"""The plan: everything that the DAG follows from, including each stage's config and params."""

import os
import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from senone.cluster.site import Site
from senone.config.base import Config
from senone.config.execution import ExecutionConfig
from senone.config.experiment import ExperimentConfig
from senone.config.stages import TranscriptsStageConfig
from senone.corpus.listing import CorpusListing
from senone.experiment.config_loader import resolve_config
from senone.experiment.dependencies import find_first_aligner
from senone.experiment.fingerprints import InputSizes, fingerprint_inputs
from senone.experiment.result_paths import ResultPaths, fill_path
from senone.experiment.stages import create_corpus_stage_configs, create_stage_params
from senone.experiment.system_kinds import SYSTEM_KINDS
from senone.experiment.systems.base import PlanContext, System, TorchSystem
from senone.formats import read_json, write_json, write_text
from senone.utils.environment import JOB_GPUS_VARIABLE

_REPORTED_PACKAGES = (
    "senone",
    "snakemake",
    "numpy",
    "numba",
    "torch",
    "kaldifst",
    "soundfile",
    "soxr",
)


@dataclass(kw_only=True)
class Plan:
    experiment: ExperimentConfig
    systems: dict[str, System]
    fingerprints: dict[str, str]
    system_fingerprints: dict[str, dict[str, str]]
    sizes: InputSizes
    job_count: int  # That of the experiment's first run.
    site: Site | None  # None in a local run.
    listing_tables: dict[str, str] = field(default_factory=dict)  # Emptied by `write`.
    previous_checked_features: str = ""  # The last run's `checked_features`.
    has_gpu_build: bool = True  # Whether a cluster job's PyTorch can use a GPU.
    # The systems whose `device: auto` became `cpu` because `has_gpu_build` is false.
    cpu_fallbacks: list[str] = field(default_factory=list)

    def write(self) -> None:
        """Write the plan and the corpus listing, which this run's jobs read."""
        listing = CorpusListing(self.paths.listing_directory)
        for name in list(self.listing_tables):
            write_text(listing.get_table_path(name), self.listing_tables.pop(name))
        versions = {name: version(name) for name in _REPORTED_PACKAGES}
        values = {
            "config": self.serialize_config(),
            "dependencies": {
                name: system.list_input_systems(self.systems)
                for name, system in self.systems.items()
            },
            "fingerprints": self.fingerprints,
            "system_fingerprints": self.system_fingerprints,
            "sizes": self.sizes._asdict(),
            "jobs": self.job_count,
            "site": self.site and asdict(self.site),
            "checked_before": self.checked_features,
            "versions": {"python": platform.python_version()} | versions,
        }
        write_json(self.paths.plan, values)

    def serialize_config(self) -> dict[str, Any]:
        """Return the resolved config as JSON values, under the keys of a config file."""
        systems = {name: system.to_dict() for name, system in self.systems.items()}
        return self.experiment.to_dict() | {"systems": systems}

    # Systems.

    def list_stages(self, name: str) -> list[str]:
        """Return the stages that can run for the system `name`."""
        return list(self._system_stage_configs[name])

    def list_systems_with_stage(self, stage: str) -> list[str]:
        return [name for name in self.systems if stage in self._system_stage_configs[name]]

    @cached_property
    def recognizers(self) -> list[str]:
        """The systems that can align and decode."""
        return [name for name, system in self.systems.items() if system.has_hmm]

    @cached_property
    def networks(self) -> list[str]:
        """The neural acoustic models, whose jobs need PyTorch."""
        return [name for name, system in self.systems.items() if system.is_network]

    @cached_property
    def gmms(self) -> list[str]:
        return [name for name in self.recognizers if not self.systems[name].is_network]

    @property
    def plotted_system(self) -> str | None:
        """The system whose alignments the report plots. A GMM is preferred: it needs no PyTorch."""
        return self.gmms[-1] if self.gmms else next(iter(self.recognizers), None)

    def get_execution_config(self, name: str) -> ExecutionConfig:
        """Return where and how the system `name` trains."""
        config = ExecutionConfig.from_config(self.experiment, device="cpu")
        system = self.systems[name]
        if isinstance(system, TorchSystem):
            return replace(config, device=system.device, device_count=system.device_count)
        return config

    def disable_gpu(self, name: str) -> None:
        """Make the system `name` train on the CPU. Its params do not change."""
        system = self.systems[name]
        if isinstance(system, TorchSystem):
            self.systems[name] = replace(system, device="cpu")

    def list_auto_device_systems(self) -> list[str]:
        return [name for name in self.systems if self.get_execution_config(name).device == "auto"]

    # Files.

    @cached_property
    def paths(self) -> ResultPaths:
        return ResultPaths.for_experiment(self.experiment.name)

    @cached_property
    def shards(self) -> list[str]:
        return [str(number) for number in range(1, self.job_count + 1)]

    def get_model_path(self, name: str) -> str:
        return fill_path(self.systems[name].get_model_path(self.paths), system=name)

    def get_scores_path(self, name: str) -> str:
        return fill_path(self.systems[name].get_scores_path(self.paths), system=name)

    def get_lexicon_path(self, name: str) -> str:
        """Without `lexicon`, the descendants of a pretrained model use that model's lexicon."""
        ancestor = find_first_aligner(name, self.systems)
        if self.systems[ancestor].imported_lexicon_path and not self.experiment.lexicon_path:
            return fill_path(self.paths.imported_lexicon, system=ancestor)
        return self.paths.lexicon

    def list_system_targets(self) -> list[str]:
        """Return the files that the default target builds for the systems, beside their scores."""
        aligners = sorted({system.aligner for system in self.systems.values() if system.aligner})
        targets = [fill_path(self.paths.alignment_failures, system=name) for name in aligners]
        for name, system in self.systems.items():
            templates = system.list_targets(self._create_context(name))
            targets += [fill_path(template, system=name) for template in templates]
        return targets

    @cached_property
    def feature_directories(self) -> dict[str, str]:
        """The name of each system's directory of features."""
        return {name: system.feature_directory for name, system in self.systems.items()}

    @cached_property
    def egs_directories(self) -> dict[str, str]:
        """The name of the directory of training archives, for each system that has one."""
        return {
            name: directory
            for name, system in self.systems.items()
            if (directory := system.get_egs_directory(self._create_context(name)))
        }

    def find_directory_user(self, directory: str) -> str:
        """Return the first system that uses this directory of features or archives."""
        return next(
            name
            for name in self.systems
            if directory in (self.feature_directories[name], self.egs_directories.get(name))
        )

    @property
    def checked_features(self) -> str:
        """The directory of features whose jobs check the audio for the audit.

        It persists between runs, so that adding a system does not rerun the audit.
        """
        if self.previous_checked_features in self.feature_directories.values():
            return self.previous_checked_features
        return self.feature_directories[(self.recognizers or list(self.systems))[0]]

    # Stages.

    def get_stage_config(self, stage: str, name: str = "") -> Config:
        """Return a stage's config. `name` is the system or the set that the job works for."""
        if stage == "transcripts":
            return TranscriptsStageConfig(
                listing_directory=self.paths.listing_directory,
                text_fingerprint=self.fingerprints[name],
            )
        if stage in self.corpus_stage_configs:
            return self.corpus_stage_configs[stage]
        return self._system_stage_configs[name][stage]

    def get_stage_params(self, stage: str, name: str = "") -> dict[str, Any]:
        """Return the dict whose change reruns the stage."""
        return create_stage_params(stage, self.get_stage_config(stage, name))

    @cached_property
    def corpus_stage_configs(self) -> dict[str, Config]:
        return create_corpus_stage_configs(
            self.experiment,
            self.fingerprints,
            self.paths.listing_directory,
            has_speaker_system=bool(self.list_systems_with_stage("embed")),
        )

    @cached_property
    def _system_stage_configs(self) -> dict[str, dict[str, Config]]:
        return {
            name: system.create_stage_configs(self._create_context(name))
            for name, system in self.systems.items()
        }

    def _create_context(self, name: str) -> PlanContext:
        return PlanContext(
            name=name,
            experiment=self.experiment,
            systems=self.systems,
            paths=self.paths,
            shards=self.shards,
            audio_fingerprint=self.fingerprints["audio"],
            fingerprints=self.system_fingerprints[name],
        )


def create_plan(
    settings: Mapping[str, Any], site: Site | None = None, has_gpu_build: bool = True
) -> Plan:
    """Validate a config file's settings, and fingerprint the files that they name."""
    experiment, systems = resolve_config(settings)
    inputs = fingerprint_inputs(experiment, systems)
    # Any release may have written the last plan, so only these two keys are read.
    previous_plan_path = ResultPaths.for_experiment(experiment.name).plan
    previous_plan = read_json(previous_plan_path) if previous_plan_path.exists() else {}
    plan = Plan(
        experiment=experiment,
        systems=systems,
        fingerprints=inputs.fingerprints,
        system_fingerprints=inputs.system_fingerprints,
        sizes=inputs.sizes,
        job_count=previous_plan.get("jobs", experiment.job_count),
        site=site,
        listing_tables=inputs.listing_tables,
        previous_checked_features=previous_plan.get("checked_before", ""),
    )
    if site and not has_gpu_build:
        plan.has_gpu_build = False
        plan.cpu_fallbacks = plan.list_auto_device_systems()
    if site and not (site.gpus and has_gpu_build):
        _resolve_auto_devices_to_cpu(plan)  # On a cluster, what stays `auto` requests a GPU.
    return plan


def read_plan(path: Path) -> Plan:
    """Read the plan that this release's `Plan.write` stored."""
    values = read_json(path)
    systems = values["config"]["systems"]
    plan = Plan(
        experiment=ExperimentConfig.from_dict(values["config"]),
        systems={
            name: SYSTEM_KINDS[item["kind"]].from_dict(item) for name, item in systems.items()
        },
        fingerprints=values["fingerprints"],
        system_fingerprints=values["system_fingerprints"],
        sizes=InputSizes(**values["sizes"]),
        job_count=values["jobs"],
        site=values["site"] and Site.from_dict(values["site"]),
        previous_checked_features=values["checked_before"],
    )
    if os.environ.get(JOB_GPUS_VARIABLE) == "0":  # The job's allocation decides `auto`.
        _resolve_auto_devices_to_cpu(plan)
    return plan


def _resolve_auto_devices_to_cpu(plan: Plan) -> None:
    for name in plan.list_auto_device_systems():
        plan.disable_gpu(name)
