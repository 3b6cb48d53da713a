"""Gives stand-ins their numbers ahead of C++ that torch does not tell us of.

Such code takes a tensor's memory, and a stand-in has none. So Python's profiling hook
shows us each call of a compiled function, until a module has run once without one that
is foreign. One that turns up only later gets an error from torch, and never a crash.
"""

import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FrameType

from torch.utils.dlpack import to_dlpack

from pyg_dagnn import internals

_KNOWN = {'', 'torch', 'numpy', 'numba', 'pyg_dagnn', *sys.stdlib_module_names}


def start(is_idle: Callable[[], bool], materialize: Callable[[], None]) -> bool:
    """False if the hook is taken, by a profiler or by us."""
    if sys.getprofile() is not None:
        return False

    def before_call(_: FrameType, event: str, function: BuiltinFunctionType) -> None:
        if event == 'c_call' and internals.has_overrides():  # and so it is not ours
            home = (function.__module__ or '').partition('.')[0]
            if is_idle():
                stop()
            elif function is to_dlpack or home not in _KNOWN:
                materialize()

    sys.setprofile(before_call)
    return True


def stop() -> None:
    sys.setprofile(None)
