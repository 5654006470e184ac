"""The registry of the kinds of system, filled from every module of `senone.experiment.systems`."""

import importlib
import pkgutil

from senone.experiment import systems
from senone.experiment.systems.base import SYSTEM_KINDS

__all__ = ["SYSTEM_KINDS"]

for _module in pkgutil.iter_modules(systems.__path__):
    importlib.import_module(f"{systems.__name__}.{_module.name}")  # It calls `register_system`.
