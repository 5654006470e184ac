"""Training examples (Kaldi's egs): archives, chunk splitting, minibatch merging and the loader.

An example is an index into an archive, not a copy of its frames. Only `loader` and `export`
import PyTorch. See docs/examples.md.
"""

from senone.egs.merger import Merger
from senone.egs.splitter import Splitter
from senone.egs.streams import Stream

__all__ = ["Merger", "Splitter", "Stream"]
