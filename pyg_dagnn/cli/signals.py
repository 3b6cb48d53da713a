"""The command's signal handlers. The rest of the package installs none."""

import multiprocessing.resource_tracker
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_ENDINGS = [kind for kind in signal.Signals if kind.name in ('SIGTERM', 'SIGHUP')]


@contextmanager
def unwinding() -> Iterator[None]:
    """By default, SIGTERM and SIGHUP end Python without running any `finally`."""
    ours = []
    if threading.current_thread() is threading.main_thread():
        ours = [kind for kind in _ENDINGS if signal.getsignal(kind) == signal.SIG_DFL]
    for kind in ours:
        signal.signal(kind, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for kind in ours:
            signal.signal(kind, signal.SIG_DFL)


@contextmanager
def while_workers_start() -> Iterator[None]:
    """The parent reports a Ctrl-C, and only once joblib can take it."""
    with _postponed(signal.SIGINT), _unheard_by_children(signal.SIGINT):
        yield


@contextmanager
def _postponed(kind: signal.Signals) -> Iterator[None]:
    """A mask would not do: any other thread may take the signal for this one."""
    handler = signal.getsignal(kind)
    if threading.current_thread() != threading.main_thread() or not callable(handler):
        yield
        return
    arrived = threading.Event()
    signal.signal(kind, lambda *_: arrived.set())
    try:
        yield
    finally:
        signal.signal(kind, handler)
        if arrived.is_set():
            time.sleep(0.2)  # stopped at once, a thread of joblib prints a traceback
            signal.raise_signal(kind)


@contextmanager
def _unheard_by_children(kind: signal.Signals) -> Iterator[None]:
    """Processes that start now inherit the block."""
    if not hasattr(signal, 'pthread_sigmask'):
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # its start lifts any block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [kind])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
