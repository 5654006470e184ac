"""What the workflow knows of an experiment: its config, its plan, and the run in progress."""
