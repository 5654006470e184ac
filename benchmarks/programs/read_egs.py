"""Read one epoch of minibatches from egs.{frames,labels}."""

from senone.egs import Splitter
from senone.egs.archive import Archives
from senone.egs.loader import Loader


def main() -> None:
    streams, utterance_ids = Archives(["egs.frames"], ["egs.labels"]).open_streams()
    splitter = Splitter([8], left=16, right=16)
    for _ in Loader(streams, splitter, minibatch=512, utterances=utterance_ids):
        pass


if __name__ == "__main__":
    main()
