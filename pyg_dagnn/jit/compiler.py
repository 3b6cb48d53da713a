"""The decorators that turn Python functions into machine code."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

Array = np.ndarray

# Numba renews its cache only when a kernel's own file changes. Kernels also
# contain code from this folder, so its checksum goes into their names.
_STAMP = zlib.crc32(
    b''.join(path.read_bytes() for path in sorted(Path(__file__).parent.glob('*.py')))
)

# No fastmath, because a NaN that goes in must come out. No reference counts,
# because kernels never allocate: the caller hands them every buffer.
_OPTIONS: dict[str, Any] = {
    'error_model': 'numpy',
    'no_cfunc_wrapper': True,
    '_nrt': False,
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    function.__qualname__ += f'_{_STAMP:08x}'
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # no folder is writable: do without
        compiled.enable_caching()
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    # Left to itself, LLVM on recent AMD processors unrolls a helper until it is too
    # large to inline, and passing its arguments then triples the time of a hop.
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
