"""Find the processes of a running experiment."""

from contextlib import suppress

import psutil

from workspace import wait_until

LONG_TRAINING = {"checkpoint_seconds": 0.2, "systems": {"dnn": {"epochs": 20}}}
# Code for a training's job: after it logs an epoch, it waits until the file `proceed` exists.
PAUSE_AFTER_EPOCH = r"""
import logging, os, re, time
class PausingHandler(logging.Handler):
    def emit(self, record):
        while re.match(r"Epoch \d+ of \d+:", record.getMessage()) and not os.path.exists("proceed"):
            time.sleep(0.1)
logging.getLogger().addHandler(PausingHandler())
"""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_training(workspace):
    """Wait until the network has a checkpoint, and return the process that trains it."""
    wait_until((workspace.results / "checkpoints/dnn").exists)
    return wait_until(lambda: workspace.list_processes("train/dnn"))[0]
