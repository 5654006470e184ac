"""Exports for other toolkits."""

from typing import Literal

from senone.config.base import Config, config_class, declare_setting

FeatureExport = Literal["kaldi_features", "htk_features"]
OutputExport = Literal[
    "kaldi_posteriors",
    "htk_posteriors",
    "kaldi_likelihoods",
    "htk_likelihoods",
    "kaldi_bottleneck",
    "htk_bottleneck",
]
NetworkExport = Literal[FeatureExport, OutputExport, "kaldi_egs"]
SpeakerExport = Literal["kaldi_embeddings", "numpy_embeddings", "kaldi_egs", FeatureExport]


@config_class
class ExportConfig(Config):
    """The options of `export`."""

    compress: bool = declare_setting("Use the toolkit's lossy compression.", default=False)
    merge_egs: bool = declare_setting(
        "Write Kaldi egs as merged minibatches.", default=False, key="merged"
    )
    sets: tuple[Literal["train", "dev", "test"], ...] = declare_setting(
        "The sets whose posteriors and likelihoods are written.",
        default=("dev", "test"),
        min_items=1,
    )
