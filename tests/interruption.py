"""Interrupt a training at a checkpoint."""

from senone.formats.checkpoint import Checkpoint


class TrainingInterrupted(Exception):
    pass


class InterruptingCheckpoint(Checkpoint):
    """Saves at every opportunity, and raises `TrainingInterrupted` after `save_count` saves."""

    def __init__(self, path, save_count):
        super().__init__(path, "key", 0)
        self.remaining_save_count = save_count

    def save(self, *state):
        super().save(*state)
        self.remaining_save_count -= 1
        if not self.remaining_save_count:
            raise TrainingInterrupted
