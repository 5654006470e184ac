"""The `senone` command: its argument parser and its sub-commands."""
