"""`kind: xvector`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from senone.audio.reader import list_audio_files
from senone.config.base import Config, Role, config_class, declare_setting, require_resolved
from senone.config.corpus import CorpusConfig
from senone.config.export import SpeakerExport
from senone.config.features import AnyFeatureConfig, FeatureConfig
from senone.config.speaker import (
    SPEAKER_ARCHITECTURES,
    BackendConfig,
    EmbedderTrainingConfig,
    SpeakerChunkConfig,
    SpeakerDataConfig,
    get_auto_pass_count,
)
from senone.config.stages import RangesStageConfig, SpeechStageConfig, TrialsStageConfig
from senone.corpus.parts import expand_file_patterns
from senone.experiment.file_fingerprints import fingerprint_file, get_size_and_mtime
from senone.experiment.result_paths import ResultPaths, fill_path
from senone.experiment.systems.base import (
    ExportingSystem,
    PlanContext,
    ResolutionContext,
    System,
    TorchSystem,
    Workload,
    expand_home,
    register_system,
)
from senone.formats.frame_source import FRAMES_PER_HOUR
from senone.utils.errors import InputError
from senone.utils.hashing import hash_json
from senone.utils.suggestions import suggest_choice

_ESTIMATED_CHUNK_FRAMES = 300
_ESTIMATED_INPUT_DIM = 300


@register_system
@config_class
class XvectorSystem(EmbedderTrainingConfig, SpeakerDataConfig, TorchSystem, ExportingSystem):
    """A speaker embedding network, and a back end that scores pairs of embeddings. It needs no
    transcripts.
    """

    provides_embeddings = True

    features: AnyFeatureConfig = FeatureConfig(
        kind="fbank", mel_bin_count=60, cepstral_count=30, high_hz=-400.0, use_energy=True
    )
    exports: tuple[SpeakerExport, ...] = ()
    chunks: SpeakerChunkConfig = declare_setting(
        "How training chunks are sampled.", default=SpeakerChunkConfig()
    )
    range_paths: tuple[str, ...] = declare_setting(
        "Your own Kaldi ranges files, one per job, instead of sampled chunks.",
        default=(),
        key="ranges",
        role=Role.PATH,
    )
    backend: BackendConfig = declare_setting("The scoring back end.", default=BackendConfig())
    test_trials_path: str | None = declare_setting(
        "The test trials, in Kaldi's or VoxCeleb's format. The default is all pairs of test "
        "utterances.",
        default=None,
        key="trials",
        role=Role.PATH,
    )
    dev_trials_path: str | None = declare_setting(
        "The same for the dev set.", default=None, key="dev_trials", role=Role.PATH
    )

    def resolve_settings(self, context: ResolutionContext) -> Self:
        system = super().resolve_settings(context)
        noise_reverb = replace(
            system.noise_reverb,
            noise_paths=tuple(map(os.path.expanduser, system.noise_reverb.noise_paths)),
            rir_paths=tuple(map(os.path.expanduser, system.noise_reverb.rir_paths)),
        )
        system = replace(
            system,
            network=system.network.lower(),
            noise_reverb=noise_reverb,
            range_paths=tuple(expand_file_patterns("ranges", system.range_paths)),
            test_trials_path=expand_home(system.test_trials_path),
            dev_trials_path=expand_home(system.dev_trials_path),
        )
        system._check_settings(context.written_settings)
        if system.range_paths or system.features.kind == "stored":
            return system._disable_audio_augmentation(context.written_settings)
        return system

    def _check_settings(self, written: Mapping[str, Any]) -> None:
        if self.network not in SPEAKER_ARCHITECTURES:
            suggestion = suggest_choice(self.network, SPEAKER_ARCHITECTURES)
            raise InputError(f"network: unknown value {self.network!r}. {suggestion}")
        if self.range_paths and "chunks" in written:
            raise InputError("chunks: `ranges` replace the sampled chunks. Remove one of the two.")
        min_frames = self.chunks.min_frames
        max_frames = self.chunks.max_frames
        if min_frames != "auto" and max_frames != "auto" and max_frames < min_frames:
            raise InputError(
                f"chunks.longest ({max_frames}) must be at least chunks.shortest ({min_frames})."
            )
        features = self.features
        if self.vad.enabled and features.kind == "fbank" and not features.use_energy:
            raise InputError(
                "features.energy: VAD needs the log energy. Set it to true, or set speech.detect "
                "to false."
            )

    def _disable_audio_augmentation(self, written: Mapping[str, Any]) -> Self:
        cause = "`ranges` cannot name them" if self.range_paths else "the corpus has no audio"
        makes_copies = {"speeds": self.speeds != (1,), "disturb": self.noise_reverb.copy_count > 0}
        for key, is_enabled in makes_copies.items():
            if is_enabled and key in written:
                raise InputError(f"{key}: this makes copies of the audio, but {cause}. Remove it.")
        return replace(self, speeds=(1.0,), noise_reverb=replace(self.noise_reverb, copy_count=0))

    def fingerprint_files(
        self, corpus: CorpusConfig, systems: Mapping[str, System]
    ) -> dict[str, str]:
        fingerprints = {}
        text_paths = {
            "ranges": self.range_paths,
            "trials": (self.test_trials_path,),
            "dev_trials": (self.dev_trials_path,),
        }
        for key, paths in text_paths.items():
            fingerprints[key] = hash_json([fingerprint_file(key, path) for path in paths if path])
        audio_paths = {
            "noises": self.noise_reverb.noise_paths,
            "impulses": self.noise_reverb.rir_paths,
        }
        for key, paths in audio_paths.items():
            fingerprints[key] = hash_json(list(map(get_size_and_mtime, list_audio_files(paths))))
        return fingerprints

    def get_model_path(self, paths: ResultPaths) -> str:
        return paths.speaker_model

    def get_scores_path(self, paths: ResultPaths) -> str:
        return paths.verification_scores

    def list_export_paths(self, export: str, context: PlanContext) -> list[str]:
        if export != "kaldi_egs":
            return super().list_export_paths(export, context)
        template = context.paths.exported_chunk_directory
        return [fill_path(template, shard=shard) for shard in context.shards]

    def get_egs_directory(self, context: PlanContext) -> str:
        inputs = [self.feature_directory, self._create_speech_config(context).to_params()]
        return f"speech-{hash_json(inputs)}"

    def _create_speech_config(self, context: PlanContext) -> SpeechStageConfig:
        return SpeechStageConfig.from_config(
            self,
            seed=context.experiment.seed,
            corpus=context.experiment.corpus,
            noise_fingerprint=context.fingerprints["noises"],
            rir_fingerprint=context.fingerprints["impulses"],
        )

    def create_stage_configs(self, context: PlanContext) -> dict[str, Config]:
        return super().create_stage_configs(context) | {
            "speech": self._create_speech_config(context),
            "ranges": RangesStageConfig(
                seed=self.seed,
                range_paths=self.range_paths,
                range_fingerprint=context.fingerprints["ranges"],
                chunks=None if self.range_paths else self.chunks,
            ),
            "train_embedder": EmbedderTrainingConfig.from_config(self),
            "embed": Config(),
            "backend": self.backend,
            "trials": TrialsStageConfig(
                listing_directory=context.paths.listing_directory,
                test_trials_path=self.test_trials_path,
                dev_trials_path=self.dev_trials_path,
                test_trials_fingerprint=context.fingerprints["trials"],
                dev_trials_fingerprint=context.fingerprints["dev_trials"],
            ),
        }

    def estimate_workload(self, hours: float, systems: Mapping[str, System]) -> Workload:
        speech_hours = hours * self.copies_per_utterance
        # `chunk_hours` affects only the epoch count, which is estimated below.
        config = self.resolve_auto_sizes(speech_hours, chunk_hours=1)
        width = require_resolved(config.width)
        pass_count: float = get_auto_pass_count(speech_hours)
        if self.epoch_count != "auto":
            pass_count = self.epoch_count * self.chunks.coverage
        hidden_weight_count = self.architecture.weights_per_squared_width * width**2
        return Workload(
            weight_count=hidden_weight_count + _ESTIMATED_INPUT_DIM * width,
            frame_count=pass_count * speech_hours * FRAMES_PER_HOUR,
            minibatch_frames=require_resolved(config.batch_size) * _ESTIMATED_CHUNK_FRAMES,
            activations_per_frame=self.architecture.activations_per_width * width,
        )
