"""Typed settings: frozen dataclasses that import neither PyTorch, Numba nor pydantic.

Import each class from its module, so that a job builds only the classes that it uses.
"""
