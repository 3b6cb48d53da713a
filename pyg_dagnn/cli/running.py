"""What `pyg-dagnn run` does inside the script's process. It prints to stderr."""

import atexit
import os
import random
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING

import pyg_dagnn
from pyg_dagnn import everywhere

if TYPE_CHECKING:
    from torch.nn import Module

REPORTS, IS_FIRST = 'PYG_DAGNN_REPORTS', 'PYG_DAGNN_FIRST'  # environment variables
_OURS = os.path.dirname(pyg_dagnn.__file__) + os.sep


def start() -> None:
    wanted, is_first = os.environ.get(REPORTS, '').split(), os.environ.pop(IS_FIRST, '')
    reporter = _Reporter(wanted) if wanted else None
    everywhere.start(reporter)
    if reporter is not None:
        atexit.register(reporter.finish, bool(is_first))
    _hide_our_frames()


class _Reporter(everywhere.Observer):
    def __init__(self, wanted: Sequence[str]) -> None:
        self.wanted = wanted
        self.has_seen_a_model = False
        # By a model's class and a layer's name, how many calls took each route.
        self.routes: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(
            Counter
        )

    def before_first_call(
        self, model: 'Module', args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        self.has_seen_a_model = True
        if 'check' not in self.wanted:
            return
        import numpy

        states = (
            random.getstate(),
            numpy.random.get_state(),
        )  # torch's comes back anyway
        try:
            found = str(pyg_dagnn.compare(model, *args, **kwargs))
        except Exception as error:  # the script is to go on, or to raise its own
            found = f'It could not be compared: {error!r}'
        random.setstate(states[0])
        numpy.random.set_state(states[1])
        _say(f'the first call of {type(model).__name__}\n{found}')

    def after_call(self, model: 'Module') -> None:
        if 'routes' in self.wanted:
            for name, route in pyg_dagnn.routes(model).items():
                if route.name != 'none':
                    self.routes[type(model).__name__, name][route] += 1

    def finish(self, is_first: bool) -> None:
        rows = [
            (f'{model}.{layer}'.rstrip('.'), name, f'{count:,}', reason)
            for (model, layer), counts in self.routes.items()
            for (name, reason), count in counts.most_common()
        ]
        if rows:
            rows.insert(0, ('', 'route', 'calls', ''))
            a, b, c = (max(len(row[n]) for row in rows) for n in range(3))
            lines = (f'{w:{a}}  {x:{b}}  {y:>{c}}  {z}'.rstrip() for w, x, y, z in rows)
            _say('routes\n' + '\n'.join(lines))
        elif is_first and not self.has_seen_a_model:
            _say('this process called no model with a MessagePassing layer.')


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
