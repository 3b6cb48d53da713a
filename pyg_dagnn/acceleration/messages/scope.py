"""The call of a model or of a layer, beyond which no stand-in lives."""

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from torch import Tensor
from torch.nn import Module

from pyg_dagnn import cost
from pyg_dagnn.acceleration.messages import raw_memory
from pyg_dagnn.acceleration.messages.autograd import Node
from pyg_dagnn.graph.recall import HELD

SPARSE = 'the features are sparse'
_HELPERS = ('utils.', 'nn.dense.', 'nn.norm.', 'nn.models.mlp')  # of PyG's layers
_NOT_THE_LAYER = (
    'torch.',
    'pyg_dagnn.acceleration.',
    *(f'torch_geometric.{name}' for name in _HELPERS),
)


class Memory:
    """What an accelerated module keeps from call to call. None of it changes a result.

    What is by `training` may differ between the two modes of a `message`.
    """

    def __init__(self) -> None:
        self.held: dict[int, object] = {}  # what the last call built, for `recall`
        self.fingerprints: set[tuple[int, ...]] = set()  # of its small graphs
        self.work = 0  # towards `cost.COMPILE`
        self.narrowed: set[int] | None = None  # the widths that its weights narrow
        self.unsorted: dict[bool, cost.Threshold] = {}  # by `training`, for its plan
        self.tried: set[bool] = set()  # `training`, of calls without foreign code
        self.blamed: dict[tuple[str, bool], str] = {}  # by operation and `training`
        self.unknown: str | None = '?'  # what this version of PyG lacks


class Scope:
    edges = 0  # how many there are, from a gather up to its aggregation
    is_checked = False  # whether nobody needs the layer's messages
    is_stopped = False  # whether an operation has needed them
    is_unsorted = False  # whether its graph is small and new
    unsorted = cost.NO_KERNEL  # from which size its plan pays on such a graph
    has_hook = False  # of `raw_memory`
    calls_foreign_code = False
    needs_nodes = False  # whether a gradient may yet pass through them
    aggregation: tuple[Module | None, str | None] = None, None  # once it is checked

    def __init__(self, module: Module, memory: Memory, is_layer: bool) -> None:
        self.module = module
        self.memory = memory
        self.is_layer = is_layer
        outer = self.outer = CURRENT.get()
        # The outermost layer's, which has the nodes of the layers inside it too.
        self.root: Scope | None = (
            (outer.root or outer) if outer and outer.is_layer else None
        )
        self.nodes: list[Node] = self.root.nodes if self.root else []
        self.stand_ins: list[weakref.ref[Tensor]] = []
        self.fingerprints: set[tuple[int, ...]] = set()
        self.gains: dict[str, None] = {}  # in the order in which they were noted
        self.obstacles: dict[str, None] = {}

    def call(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        held: dict[int, object] = {}
        tokens = CURRENT.set(self), HELD.set(held)
        try:
            out = function(*args, **kwargs)
            self.materialize()
        finally:
            CURRENT.reset(tokens[0])
            HELD.reset(tokens[1])
            if self.has_hook:
                raw_memory.stop()
        self.memory.held, self.memory.fingerprints = held, self.fingerprints
        if self.stand_ins and not self.calls_foreign_code:
            self.memory.tried.add(self.module.training)
        if self.root is None:
            for node in () if self.needs_nodes else self.nodes:
                node.args = ()  # which frees the copies of its tensors
            self.nodes.clear()
        return out

    def is_fused(self) -> bool:
        return len(self.gains) > (SPARSE in self.gains)

    def add(self, stand_in: 'weakref.ref[Tensor]') -> None:
        self.stand_ins.append(stand_in)
        if self.module.training not in self.memory.tried:
            self.has_hook |= raw_memory.start(self._is_idle, _before_foreign_code)

    def materialize(self) -> None:
        """What somebody still holds gets its numbers. The rest was never needed."""
        for reference in self.stand_ins:
            if (x := reference()) is not None and type(x) is not Tensor:
                x.materialize()  # type: ignore[attr-defined]

    def blame(self, operation: str) -> None:
        """Note the first operation that needs the messages. Its line is found once."""
        if self.edges and not self.is_stopped:
            key, blamed = (operation, self.module.training), self.memory.blamed
            if key not in blamed:
                blamed[key] = (
                    f'{_with_its_line(operation)} needs its input for all edges'
                )
            self.is_stopped, self.obstacles[blamed[key]] = True, None

    def _is_idle(self) -> bool:
        """A method may run a whole training, most of it without a stand-in."""
        if self.is_layer or CURRENT.get() is not self:
            return False
        self.stand_ins[:-1] = [x for x in self.stand_ins[:-1] if x() is not None]
        is_idle = all(type(x()) in (Tensor, type(None)) for x in self.stand_ins)
        self.has_hook = not is_idle
        return is_idle


CURRENT: ContextVar[Scope | None] = ContextVar('scope', default=None)
current_scope = CURRENT.get


def _before_foreign_code() -> None:
    scope = current_scope()
    while scope is not None:
        scope.calls_foreign_code = True
        scope.materialize()
        scope = scope.outer


def _with_its_line(operation: str) -> str:
    frame = sys._getframe()
    while (module := frame.f_globals.get('__name__', '')).startswith(_NOT_THE_LAYER):
        if module.startswith('torch_geometric.utils.'):
            operation = frame.f_code.co_name
        if frame.f_back is None:
            break
        frame = frame.f_back
    operation = 'an attribute' if operation == '__get__' else operation.strip('_')
    return f'{operation} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}'
