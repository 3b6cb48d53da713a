"""The extent of one call, beyond which no stand-in lives."""

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from torch import Tensor
from torch.nn import Module

from pyg_dagnn.acceleration import raw_memory
from pyg_dagnn.acceleration.places import Node

_HELPERS = ('utils.', 'nn.dense.', 'nn.norm.', 'nn.models.mlp')  # of PyG's layers
_NOT_THE_LAYER = (
    'torch.',
    'pyg_dagnn.acceleration.',
    'pyg_dagnn.everywhere.',
    *(f'torch_geometric.{name}' for name in _HELPERS),
)


class Memory:
    """What an accelerated module keeps from call to call."""

    def __init__(self) -> None:
        self.tried: set[bool] = set()  # `training`, of calls that had no foreign code
        self.work = 0  # what kernels would have sped up, which earns their compilation
        self.narrowed: set[int] | None = None  # the widths that its weights narrow
        self.held: list[object] = []  # the last call's graphs, for `recall` to find
        self.glimpses: set[tuple[int, ...]] = set()  # of its small ones
        self.min_listed = 0.0  # the work from which a new small graph repays recording
        self.too_small = -1.0  # the largest call that was too small to gain


class Tape:
    """The nodes of a layer's call, and of the layers inside it."""

    is_needed = False  # whether a gradient may yet pass through them

    def __init__(self) -> None:
        self.nodes: list[Node] = []


class Scope:
    """The call of a whole model, or of one layer in it."""

    edges = 0  # how many there are, from a gather up to its aggregation
    is_stopped = False
    is_guarded = False  # by `raw_memory`
    calls_foreign_code = False
    is_listed = False  # whether its graph is small and new, and so is not sorted

    def __init__(self, module: Module, memory: Memory, is_layer: bool) -> None:
        self.module = module
        self.memory = memory
        self.is_layer = is_layer
        outer = self.outer = CURRENT.get()
        self.is_inner = outer is not None and outer.is_layer
        self.tape: Tape = outer.tape if outer and outer.is_layer else Tape()
        self.waiting: list[weakref.ref[Tensor]] = []
        self.held: list[object] = []
        self.glimpses: set[tuple[int, ...]] = set()
        self.gains: dict[str, None] = {}  # in the order in which they were noted
        self.obstacles: dict[str, None] = {}

    def call(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        tape, token = self.tape, CURRENT.set(self)
        try:
            out = function(*args, **kwargs)
            self.materialize()
        finally:
            CURRENT.reset(token)
            if self.is_guarded:
                raw_memory.stop()
        if self.waiting and not self.calls_foreign_code:
            self.memory.tried.add(self.module.training)
        if not self.is_inner:
            for node in () if tape.is_needed else tape.nodes:
                node.args = ()  # and so the copies of its tensors go
            tape.nodes.clear()
        return out

    def add(self, stand_in: 'weakref.ref[Tensor]') -> None:
        if not self.waiting and self.module.training not in self.memory.tried:
            self.is_guarded = raw_memory.start(_before_foreign_code)
        self.waiting.append(stand_in)

    def materialize(self) -> None:
        """What somebody still holds gets its numbers. The rest was never needed."""
        for reference in self.waiting:
            if (x := reference()) is not None and type(x) is not Tensor:
                x.settle()  # type: ignore[attr-defined]

    def blame(self, operation: str) -> None:
        """Note the first operation that needs the messages, and its line."""
        if not self.edges or self.is_stopped:
            return
        frame, self.is_stopped = sys._getframe(), True
        while frame.f_back and frame.f_globals.get('__name__', '').startswith(
            _NOT_THE_LAYER
        ):
            if frame.f_globals.get('__name__', '').startswith('torch_geometric.utils.'):
                operation = frame.f_code.co_name
            frame = frame.f_back
        operation = 'an attribute' if operation == '__get__' else operation.strip('_')
        line = f'{Path(frame.f_code.co_filename).name}:{frame.f_lineno}'
        self.obstacles[f'{operation} at {line} needs its input for all edges'] = None


def _before_foreign_code() -> None:
    scope = current_scope()
    while scope is not None:
        scope.calls_foreign_code = True
        scope.materialize()
        scope = scope.outer


CURRENT: ContextVar[Scope | None] = ContextVar('scope', default=None)
current_scope = CURRENT.get
