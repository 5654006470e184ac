"""Type aliases that are shared by all packages."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Array = NDArray[Any]
WordsByUtterance = Mapping[str, Sequence[str]]  # Transcripts, keyed by utterance id.
