"""The library behind the senone workflow. Only its `execution` package imports Snakemake.

`load_model`, `transcribe`, `align` and `embed` run a trained model. They are imported on first
use, so that jobs and `senone --help` start quickly.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from senone.utils.errors import InputError

if TYPE_CHECKING:
    from senone.inference.api import align, embed, load_model, transcribe

__all__ = ["SNAKEFILE", "InputError", "align", "embed", "load_model", "transcribe"]

_INFERENCE_FUNCTIONS = ("align", "embed", "load_model", "transcribe")
_PACKAGE_DIRECTORY = Path(__file__).parent

# The directory of the Snakefile and its files: package data in a wheel, or the root of a clone.
if (_PACKAGE_DIRECTORY / "share").is_dir():
    SHARE = _PACKAGE_DIRECTORY / "share"
else:
    SHARE = _PACKAGE_DIRECTORY.parents[1]
SNAKEFILE = str(SHARE / "Snakefile")


def __getattr__(name: str) -> Any:
    if name not in _INFERENCE_FUNCTIONS:
        raise AttributeError(f"module 'senone' has no attribute {name!r}")
    return getattr(import_module("senone.inference.api"), name)


def __dir__() -> list[str]:
    return __all__
