"""What `pyg-dagnn run` does inside the script's process. It prints to stderr."""

import atexit
import io
import math
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, ClassVar

import pyg_dagnn
from pyg_dagnn import extras
from pyg_dagnn.cli.columns import aligned
from pyg_dagnn.imports import after_import

if TYPE_CHECKING:
    from torch.nn import Module

# The environment's names for the flags, for being the script itself, and for where
# `--compare` wants so many steps.
FLAGS, IS_FIRST, STEPS = 'PYG_DAGNN_FLAGS', 'PYG_DAGNN_FIRST', 'PYG_DAGNN_STEPS'
LONG_COMPILE = 2  # seconds
_OURS = os.path.dirname(pyg_dagnn.__file__) + os.sep


def start() -> None:
    flags, is_first = os.environ.get(FLAGS, '').split(), os.environ.pop(IS_FIRST, '')
    if STEPS in os.environ:
        from pyg_dagnn.cli import steps

        count, _, path = os.environ[STEPS].partition(' ')
        steps.record(Path(path), int(count))
    if 'plain' in flags:
        return
    extras.supply()
    after_import('pip', _show_extras_to_pip)
    _hide_our_frames()
    if is_first and sys.stderr is not None and sys.stderr.isatty():
        after_import('pyg_dagnn.jit.compiler', _announce_compiling)
    if is_first and 'profile' in flags:
        from pyg_dagnn.cli.profile import Profile

        profile = Profile()
        atexit.register(lambda: _say(profile.report()))
    if 'extras_only' in flags:
        return
    if 'allocator' in flags:
        from pyg_dagnn.cli import allocator

        allocator.tune()
    reporter = (
        _Reporter(flags, bool(is_first)) if {'routes', 'check'} & {*flags} else None
    )
    after_import('torch', partial(_accelerate, reporter))
    if reporter is not None:
        atexit.register(reporter.finish)


def _announce_compiling() -> None:
    from numba.core import event

    class Listener(event.Listener):
        seconds = 0.0  # of the compilations that have ended
        starts: ClassVar[list[float]] = []  # of those that are open

        def on_start(self, _: event.Event) -> None:
            self.starts.append(time.perf_counter())

        def on_end(self, ended: event.Event) -> None:
            seconds = self.seconds + time.perf_counter() - self.starts[0]
            self.starts.pop()
            if not ended.data['dispatcher'].__module__.startswith('pyg_dagnn'):
                return
            if seconds > LONG_COMPILE:
                _say('compiling kernels. Later runs will find them on disk.')
                self.seconds = -math.inf
            elif not self.starts:
                self.seconds = seconds

    event.register('numba:compile', Listener())


def _accelerate(reporter: '_Reporter | None') -> None:
    from pyg_dagnn.acceleration.models import process

    process.start(reporter)


def _show_extras_to_pip() -> None:
    from pyg_dagnn.extras import metadata

    metadata.show_to_pip(extras.supply().supplied())


class _Reporter:
    def __init__(self, wanted: Sequence[str], is_first: bool) -> None:
        self.is_first = is_first
        self.wanted = wanted
        self.first_calls: dict[str, Callable[[], str]] = {}  # by the model's class
        # By a model's class and a layer's name, how many calls took each route.
        self.routes: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(
            Counter
        )

    def before_first_call(
        self, model: 'Module', args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        name = type(model).__name__
        if 'check' in self.wanted and name not in self.first_calls:
            self.first_calls[name] = _comparison(model, args, kwargs)
            # Last in, first out: ahead of torch, which unregisters operators at exit.
            atexit.unregister(self.finish)
            atexit.register(self.finish)

    def before_small_call(self, model: 'Module') -> None:
        self.routes[type(model).__name__, '']['pyg', 'it is too small to gain'] += 1

    def after_call(self, model: 'Module') -> None:
        if 'routes' in self.wanted:
            for name, route in pyg_dagnn.routes(model).items():
                if route.name != 'none':
                    self.routes[type(model).__name__, name][route] += 1

    def finish(self) -> None:
        for name, compare in self.first_calls.items():
            _say(f'the first call of {name}\n{compare()}')
        rows = [
            (f'{model}.{layer}'.rstrip('.'), name, f'{count:,}', reason)
            for (model, layer), counts in self.routes.items()
            for (name, reason), count in counts.most_common()
        ]
        if rows and ('routes' in self.wanted or not self.first_calls):
            rows.insert(0, ('', 'route', 'calls', ''))
            _say('routes\n' + aligned(rows, '<<><'))
        elif self.is_first and not self.first_calls:
            _say('this process called no model with graph layers or sparse features.')


def _comparison(
    model: 'Module', args: Sequence[object], kwargs: Mapping[str, object]
) -> Callable[[], str]:
    """It runs once the script has ended, as a `forward` may change anything."""
    import torch

    from pyg_dagnn.acceleration.models import comparison

    mode = torch.is_grad_enabled()
    try:
        with torch.random.fork_rng([]), torch.inference_mode(False):
            twin = comparison.copied(model)
            args, kwargs = comparison.copied_inputs(args, kwargs)
    except Exception as error:  # the script is to go on
        return partial(str, f'It could not be copied: {error!r}')

    def compare() -> str:
        try:
            with torch.set_grad_enabled(mode), redirect_stdout(io.StringIO()):
                return str(comparison.compare(twin, *args, **kwargs))
        except Exception as error:
            return f'It could not be compared: {error!r}'

    return compare


def _say(text: str) -> None:
    sys.stdout.flush()
    sys.stderr.write(f'pyg-dagnn: {text}\n')


def _hide_our_frames() -> None:
    in_main, in_thread = sys.excepthook, threading.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, _: TracebackType | None
    ) -> None:
        in_main(kind, error, _trimmed(error, set()))

    def thread_excepthook(args: threading.ExceptHookArgs) -> None:
        frames = _trimmed(args.exc_value, set())
        in_thread(threading.ExceptHookArgs((*args[:2], frames, args.thread)))

    sys.excepthook, threading.excepthook = excepthook, thread_excepthook


def _trimmed(error: BaseException | None, seen: set[int]) -> TracebackType | None:
    """Take our frames out of its traceback, and out of those of its causes."""
    if error is None or id(error) in seen:
        return None
    seen.add(id(error))
    _trimmed(error.__cause__, seen)
    _trimmed(error.__context__, seen)
    entries, entry = [], error.__traceback__
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(_OURS):
            entries.append(entry)
        entry = entry.tb_next
    for each in reversed(entries):
        each.tb_next, entry = entry, each
    error.__traceback__ = entry
    return entry
