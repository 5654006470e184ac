"""Write features and alignments as a shuffled archive, egs.{frames,labels}."""

import sys

from senone.egs.writer import write_archive
from senone.features import FeatureReader
from senone.formats import FrameStore
from senone.formats.feature_metadata import FeatureTransform


def main(feature_path: str, cmvn_stats_path: str, alignment_path: str) -> None:
    transform = FeatureTransform(cmvn="mean_and_variance")
    features = FeatureReader([feature_path], cmvn_stats_path, transform)
    labels = FrameStore(alignment_path)
    write_archive("egs.frames", "egs.labels", features, labels, utterance_ids=labels, seed=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
