"""The extent of one call, beyond which no stand-in lives."""

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from torch import Tensor
from torch.nn import Module

from pyg_dagnn import internals
from pyg_dagnn.acceleration.places import Node

_HELPERS = ('utils.', 'nn.dense.', 'nn.norm.', 'nn.models.mlp')  # of PyG's layers
_NOT_THE_LAYER = (
    'torch.',
    'pyg_dagnn.acceleration.',
    *(f'torch_geometric.{name}' for name in _HELPERS),
)


class Memory:
    """What an accelerated module keeps from call to call."""

    def __init__(self, dropout: bool) -> None:
        self.dropout = dropout  # whether we may draw the masks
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
        self.aliases: list[tuple[Tensor, int]] = []  # each with its edits so far

    def check_aliases(self) -> None:
        """An edit of one would be missing from the gradient of the other."""
        if any(internals.edits(x) != edits for x, edits in self.aliases):
            raise RuntimeError(
                'This layer changes x_j, or a view of it, in place after it has used '
                'that view, and accelerate cannot follow the gradient of that. Write '
                'the step without in-place, or call accelerate(layer, False).'
            )


class Scope:
    """The call of a whole model, or of one layer in it."""

    edges = 0  # how many there are, from a gather up to its aggregation
    is_stopped = False
    is_listed = False  # whether its graph is small and new, and so is not sorted

    def __init__(self, module: Module, memory: Memory, is_layer: bool) -> None:
        self.module = module
        self.memory = memory
        self.is_layer = is_layer
        outer = CURRENT.get()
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
            # What somebody still holds gets its numbers. The rest was never needed.
            for reference in self.waiting:
                if (x := reference()) is not None and type(x) is not Tensor:
                    x.settle()  # type: ignore[attr-defined]
        finally:
            CURRENT.reset(token)
        if not self.is_inner:
            for node in () if tape.is_needed else tape.nodes:
                node.args = ()  # and so the copies of its tensors go
            tape.nodes.clear()
            if tape.aliases:
                tape.check_aliases()
        return out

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


CURRENT: ContextVar[Scope | None] = ContextVar('scope', default=None)
current_scope = CURRENT.get
