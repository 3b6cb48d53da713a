"""The decorators that turn Python functions into machine code."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher

from pyg_dagnn.jit.cache import KernelCache
from pyg_dagnn.jit.isolation import compiling

Array = np.ndarray

# No fastmath, because a NaN that goes in must come out. No reference counts,
# because kernels never allocate: the caller hands them every buffer.
_OPTIONS: dict[str, Any] = {
    'error_model': 'numpy',
    'no_cfunc_wrapper': True,
    '_nrt': False,
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    if numba.config.DISABLE_JIT:
        return _refuse
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    compiled.compile = compiling()(compiled.compile)
    with contextlib.suppress(RuntimeError, OSError):  # no folder is writable
        compiled._cache = KernelCache(function)
    return compiled


def is_cached(compiled: Dispatcher) -> bool:
    """Whether the disk has this kernel, for some signature."""
    cache = getattr(compiled, '_cache', None)
    return isinstance(cache, KernelCache) and cache.has_files()


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    # Left to itself, LLVM on recent AMD processors unrolls a helper until it is too
    # large to inline, and passing its arguments then triples the time of a hop.
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def for_one_signature(compiled: Dispatcher) -> Callable[..., None]:
    """A kernel whose arguments will always have the types of its first call's.

    Finding their types takes longer than a hop on a small graph, so it is done once.
    """
    found: list[Callable[..., None]] = []

    def run(*args: object) -> None:
        if not found:
            compiled(*args)
            found.append(compiled.get_overload(tuple(map(numba.typeof, args))))
        else:
            found[0](*args)

    return run


def _refuse(*_: Any) -> None:
    raise ValueError(
        "pyg_dagnn's kernels hold vector instructions, which Python cannot run. "
        'Unset NUMBA_DISABLE_JIT.'
    )
