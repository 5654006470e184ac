"""The lowest layer: errors, type aliases, seeding, hashing, and support for Numba kernels.

This file imports no submodule, so that importing `errors` does not load NumPy or Numba.
"""
