"""Keeps a compilation apart from the program that waits for it."""

import contextlib
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator

from numba.core.compiler_lock import global_compiler_lock


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    with _signals_deferred(), global_compiler_lock, _unlogged():
        yield


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """LLVM calls back into Python, where a handler's exception would be swallowed."""
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers run only there
        return
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    handlers = {number: f for number, f in handlers.items() if callable(f)}
    arrived: dict[int, None] = {}
    for number in handlers:
        signal.signal(number, lambda number, _: arrived.setdefault(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in arrived:
            signal.raise_signal(each)


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """A program's own level of DEBUG would get thousands of lines from Numba."""
    logger = logging.getLogger('numba')
    level = logger.level
    logger.setLevel(level or logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def _before_fork() -> None:
    """A child would wait forever for the locks of a thread that it does not have."""
    for name, module in list(sys.modules.items()):
        if name.startswith('pyg_dagnn.') and module is not None:
            importlib.import_module(name)  # waits for a thread that is importing it
    global_compiler_lock.acquire()


if hasattr(os, 'register_at_fork'):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
