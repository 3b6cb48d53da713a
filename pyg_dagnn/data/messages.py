"""Wording that errors and notes share."""

import shlex
import warnings
from collections.abc import Sequence
from contextvars import ContextVar

AS_FLAGS = ContextVar('AS_FLAGS', default=False)  # set by the command
ALONE = 'nodes without edges'
ALIKE = 'kept apart ids that look alike'
STRAYS = 'read as blank in'


class UsageError(ValueError):
    """The fault lies in an option, and not in the input."""

    exit_code = 2


def option(name: str, value: object = None) -> str:
    """An option as its user would write it: a flag, or an argument in Python."""
    if not AS_FLAGS.get():
        return f'{name}=' if value is None else f'{name}={value!r}'
    flag = 'split-column' if name == 'split' else name.replace('_', '-')
    if value is None or isinstance(value, bool):
        return f'--no-{flag}' if value is False else f'--{flag}'
    return f'--{flag} {shlex.quote(str(value))}'


def short(text: str) -> str:
    return text if len(text) <= 30 else f'{text[:27]}...'


def brief(names: Sequence[str], most: int = 8) -> str:
    more = f' and {len(names) - most:,} more' if len(names) > most else ''
    return ', '.join(map(short, names[:most])) + more


def without_cells(note: str) -> str:
    """Some notes quote ids or stray cells, which a model's file must not."""
    kind = note.partition(': ')[0]
    return kind if kind in (ALONE, ALIKE) or kind.startswith(STRAYS) else note


def warn_of(texts: Sequence[str]) -> None:
    """From a public function, so that the warning points at its caller."""
    for text in texts:
        warnings.warn(f'{text}.', stacklevel=3)
