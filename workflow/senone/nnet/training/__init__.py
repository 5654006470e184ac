"""The training loop, its optimizers, schedules and hooks, and the training of acoustic models."""
