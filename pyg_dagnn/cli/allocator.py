"""Spares large tensors their page faults, in a process that `pyg-dagnn run` owns.

glibc maps each large block anew and hands it back, so writing a tensor can take ten
times as long as computing it.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of <malloc.h>
HEAP_BLOCK = 32 << 20  # bytes; glibc allows no more
KEPT_FREE = 2**31 - 1  # what a step has freed, the next one needs again
_SETTINGS = ('MALLOC_', 'GLIBC_TUNABLES', 'LD_PRELOAD', 'THP_MEM_ALLOC_ENABLE')


def may_be_tuned() -> bool:
    """Whoever has chosen a setting keeps all of theirs."""
    is_chosen = any(name.startswith(_SETTINGS) for name in os.environ)
    return platform.libc_ver()[0] == 'glibc' and not is_chosen


def tune() -> None:
    """Ahead of torch's import, in the script and in each Python that it starts."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, HEAP_BLOCK)
    mallopt(_M_TRIM_THRESHOLD, KEPT_FREE)
    os.putenv('THP_MEM_ALLOC_ENABLE', '1')  # torch then asks for huge pages
