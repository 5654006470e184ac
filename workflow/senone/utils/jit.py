"""Compile kernels with Numba, cache them on disk, and run them on threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache

from senone.utils.hashing import hash_json

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_KERNEL_DECORATORS = ("@compile_kernel", "@compile_inline", "@intrinsic")
_BATCHES_PER_THREAD = 64


def _read_kernel_sources() -> list[str]:
    """Return the text of each module of the library that defines compiled code."""
    sources = (path.read_text("utf-8") for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")))
    return [
        source for source in sources if any(decorator in source for decorator in _KERNEL_DECORATORS)
    ]


@cache
def _get_cache_directory() -> str:
    """Return a directory outside the install, keyed by the CPU model and all kernel sources.

    Numba does not invalidate a cached kernel when a kernel that it calls in another file changes.
    Also, different CPU models that write to one directory concurrently can swap their machine code.
    """
    cpu_model = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    cache_key = hash_json([_read_kernel_sources(), cpu_model, numba.__version__])
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(cache_home, "senone", cache_key)


class _BestEffortCache(FunctionCache):
    """Numba's disk cache, except that a failed write only causes a later recompilation."""

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compile_result)


def compile_kernel(function: Function) -> Function:
    """Decorate a kernel: compiled on first use, cached on disk if possible, run without the GIL."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    numba_config: Any = numba.config
    previous_directory = numba_config.CACHE_DIR
    previous_locators = numba_config.CACHE_LOCATOR_CLASSES
    numba_config.CACHE_DIR = _get_cache_directory()
    # Numba's other locators would write next to the source file, regardless of the CPU model.
    numba_config.CACHE_LOCATOR_CLASSES = "UserProvidedCacheLocator"
    try:
        with suppress(RuntimeError):  # Raised if the cache directory cannot be created.
            dispatcher._cache = _BestEffortCache(function)
    finally:
        numba_config.CACHE_DIR = previous_directory
        numba_config.CACHE_LOCATOR_CLASSES = previous_locators
    return cast(Function, dispatcher)


def compile_inline(function: Function) -> Function:
    """Decorate a function that is inlined into kernels. It must not allocate arrays.

    It is compiled without reference counting, which, for each array on each call, can take most
    of an inner loop's time.
    """
    return cast(Function, numba.njit(_nrt=False, forceinline=True, error_model="numpy")(function))


@compile_kernel
def warm_up_compiler() -> None:
    """Do nothing. The first call of any kernel makes Numba load its compiler's registries."""


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Apply `function` to `items` on `thread_count` threads, and return the results in order.

    `function` should spend most of its time in kernels, which release the GIL.
    """
    if thread_count == 1:
        return [function(item) for item in items]
    batch_count = min(len(items), _BATCHES_PER_THREAD * thread_count)

    def map_batch(batch_index: int) -> list[Result]:
        # Batches are strided, because expensive items, such as the silence pdfs, are adjacent.
        return [function(item) for item in items[batch_index::batch_count]]

    with ThreadPoolExecutor(thread_count) as pool:
        batches = list(pool.map(map_batch, range(batch_count)))
    return [batches[index % batch_count][index // batch_count] for index in range(len(items))]
