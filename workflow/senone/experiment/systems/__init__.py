"""The kinds of system.

Each kind is one module, which declares its settings, dependencies, files and stages in a subclass
of `System`. The other modules hold base classes that several kinds share.
"""
