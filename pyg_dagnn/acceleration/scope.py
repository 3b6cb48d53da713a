"""The extent of one call, beyond which no stand-in lives."""

import weakref
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from pyg_dagnn.ops.backend import active_transform


class Mode(NamedTuple):
    """The state of torch that decides what an operation does."""

    grad: bool
    autocast: bool
    checkpoint: bool  # or anything else that watches what autograd saves
    transform: str | None

    @classmethod
    def now(cls) -> 'Mode':
        return cls(
            torch.is_grad_enabled(),
            torch._C._is_any_autocast_enabled(),
            torch._C._autograd._top_saved_tensors_default_hooks(False) is not None,
            active_transform(),
        )

    def may_reorder(self) -> bool:
        """Whether operations may run in another order than they were written in.

        Autocast would round others, and a checkpoint repeats them as written.
        """
        return not (self.autocast or self.checkpoint or self.transform)

    def may_draw(self) -> bool:
        """Whether torch's dropout may be replaced by ours.

        A reentrant checkpoint runs without gradients, and again in the backward pass.
        Only one of the two runs might be ours, so neither is.
        """
        in_backward = torch._C._current_graph_task_id() != -1
        return self.may_reorder() and self.grad and not in_backward


class Refused(Exception):
    """Why a shortcut for a whole layer does not apply to this call."""


def settle(x: Tensor | None) -> None:
    """Make x a plain tensor, unless it has become one already."""
    if method := getattr(x, 'settle', None):
        method()


class Scope:
    """The call of a whole model, or of one layer in it."""

    def __init__(self, module: Module, dropout: bool) -> None:
        self.module = module
        self.dropout = dropout  # whether we may draw the masks
        self.outer = _CURRENT.get()
        self.waiting: dict[int, weakref.ref[Tensor]] = {}
        self.gains: dict[str, None] = {}  # in the order in which they were noted
        self.remarks: dict[str, None] = {}
        self.refusals: dict[str, None] = {}
        self.doubt: str | None = None  # why the last rows were gathered after all
        self.patterns: list[object] = []

    def __enter__(self) -> 'Scope':
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)
        self.settle()

    def settle(self) -> None:
        """Compute what somebody still holds. The rest was never needed."""
        while self.waiting:
            # No name holds the weak reference, which would keep x from being swapped.
            settle(self.waiting.popitem()[1]())


class NoScope:
    """Within it, code sees only plain tensors."""

    def __enter__(self) -> None:
        scope = _CURRENT.get()
        while scope is not None:
            scope.settle()
            scope = scope.outer
        self._token = _CURRENT.set(None)

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)


_CURRENT: ContextVar[Scope | None] = ContextVar('scope', default=None)
current_scope = _CURRENT.get
