"""Inference with trained models, for the workflow's jobs, the commands and Python.

`api` has the public functions, which docs/using.md describes. This file imports nothing, because
the plan uses `model_directory` without loading Numba or torch.
"""
