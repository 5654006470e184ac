"""Feature extraction and transforms: MFCCs and filterbanks, CMVN, deltas and VAD.

`FeatureReader` transforms the workflow's stored features. `pipeline` computes the same features
from audio, in memory.
"""

from senone.features.cmvn import CmvnStats
from senone.features.deltas import add_deltas
from senone.features.extractors import FeatureExtractor, SpectralExtractor, create_extractor
from senone.features.reader import FeatureReader

__all__ = [
    "CmvnStats",
    "FeatureExtractor",
    "FeatureReader",
    "SpectralExtractor",
    "add_deltas",
    "create_extractor",
]
