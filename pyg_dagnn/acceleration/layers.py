"""One call of a `MessagePassing` layer: its gathers are recorded, and its sums planned.

PyG's own `propagate` runs. We take the place of its `_index_select`, and of the call of
its `aggr_module`.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_dagnn import internals, modes, sizes
from pyg_dagnn.acceleration import copies, features, narrowing, record
from pyg_dagnn.acceleration.expression import EDGES, NODES, ROWS
from pyg_dagnn.acceleration.lower import LISTED, PRODUCT
from pyg_dagnn.acceleration.record import Record, note, of_nodes
from pyg_dagnn.acceleration.rewrite import SPARSE
from pyg_dagnn.acceleration.scope import Memory, Scope, current_scope
from pyg_dagnn.acceleration.stand_in import StandIn, is_waiting, stand_in_for, use
from pyg_dagnn.dispatch import routing
from pyg_dagnn.dispatch.layer import HopLayer
from pyg_dagnn.dispatch.modules import is_plain
from pyg_dagnn.dispatch.routing import FUSED, PYG, Route
from pyg_dagnn.graph import Ends
from pyg_dagnn.ops.nonzeros import looks_sparse

MIN_SIZE = sizes.MIN_SIZE
MIN_LISTED_WORK = 1_500_000  # edges times channels, unless a rule rewrites the message
TYPICAL_STEPS = 4  # of a message that has not been recorded yet
GLIMPSE = 16  # entries of an index
TINY = Route(PYG, routing.TOO_SMALL)
CHANGING = 'the graph is too small to sort anew at each call'
_GATHER = '_index_select'


def unknown_insides(layer: MessagePassing) -> str | None:
    """What we rely on that this version of PyG does not have, if anything."""
    missing = [name for name in routing.STATE if name not in layer.__dict__]
    method = getattr(MessagePassing, _GATHER, None)
    if not method or [*inspect.signature(method).parameters] != [
        'self',
        'src',
        'index',
    ]:
        missing.append(_GATHER)
    if missing:
        return f'PyG {torch_geometric.__version__} has changed {missing[0]}'
    return None


def call(
    layer: MessagePassing,
    memory: Memory,
    method: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> tuple[object, Route | None]:
    """A method of the layer's class, and the route that it took, if it had messages."""
    scope = Scope(layer, memory, is_layer=True)
    if (copy := copies.COPIES.get(method)) is not None:
        method = partial(copies.run, copy, scope, method)
    out = scope.call(_recorded, (method, layer, *args), kwargs)
    memory.held, memory.glimpses = scope.held, scope.glimpses
    if scope.is_listed and LISTED not in scope.gains:
        memory.min_listed = math.inf
    elif scope.is_listed and len(scope.gains) == 1:
        memory.min_listed = MIN_LISTED_WORK
    if not scope.gains.keys() <= {SPARSE}:
        return out, Route(FUSED, '; '.join([*scope.gains, *scope.obstacles]))
    if isinstance(layer, HopLayer):
        return out, None  # it has noted its own
    reasons = [*scope.obstacles] or ['it gathered no rows of channels']
    return out, Route(PYG, '; '.join(reasons))


def _recorded(
    method: Callable[..., object],
    layer: MessagePassing,
    /,
    *args: object,
    **kwargs: object,
) -> object:
    state = layer.__dict__
    if features.is_wanted((*args, *kwargs.values())):
        internals.set_our_key(True)  # until the layer's call ends
    if _GATHER in state:  # the user's, or another thread's
        return method(layer, *args, **kwargs)
    state[_GATHER] = partial(gather, layer)
    try:
        return method(layer, *args, **kwargs)
    finally:
        state.pop(_GATHER, None)


def gather(layer: MessagePassing, src: Tensor, index: Tensor) -> Tensor:
    scope = current_scope()
    if scope is not None and scope.module is layer:
        with internals.without_overrides():
            out = _gathered(scope, layer, src, index)
        if out is not None:
            return out
    return type(layer)._index_select(layer, src, index)


def aggregate(
    x: StandIn,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    dim_size: int | None = None,
    dim: int = -2,
) -> Tensor | None:
    """The call of the layer's `aggr_module`, if it can be planned."""
    scope = current_scope()
    assert scope is not None
    scope.edges = 0
    how = routing.aggregation(scope.module, ptr is not None or not x.is_cpu)
    if how is None:
        scope.obstacles['aggr is not a plain sum, mean, max or min'] = None
        return None
    if index is None or (out := _reduced(x, index, dim_size, dim, how)) is None:
        return None
    may_narrow = narrowing.may_follow(scope, x.size(-1)) and out.mode.may_reorder()
    if may_narrow and not scope.is_listed and out.may_wait():
        scope.gains[PRODUCT] = None
        return stand_in_for(out)
    return out.result()


def _scatter(
    out: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str = 'sum',
    *,
    include_self: bool = True,
) -> Tensor | None:
    """As `scatter` ends, for a layer whose own `aggregate` calls that."""
    if type(src) is not StandIn or not is_plain(out) or index.shape != src.shape:
        return None
    rest = [n for n in range(src.dim()) if n != dim % src.dim()]
    if any(index.stride(n) and index.size(n) > 1 for n in rest):
        return None
    if (reduce, include_self) != ('sum', True):
        is_fresh = out.is_cpu and not (include_self or out.requires_grad or out.any())
        if reduce not in ('amax', 'amin') or not is_fresh:
            return None
    if [out.size(n) for n in rest] != [
        src.size(n) for n in rest
    ] or out.dtype != src.dtype:
        return None
    index = index.movedim(dim, -1)[(0,) * len(rest)]
    total = _reduced(src, index, out.size(dim), dim, reduce.removeprefix('a'))
    return None if total is None else out.add_(total.result())


def _index_add(
    out: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor | None:
    if alpha != 1 or index.dim() != 1 or len(index) != source.size(dim):
        return None
    shape = [len(index) if n == dim % out.dim() else 1 for n in range(out.dim())]
    return _scatter(out, dim, index.view(shape).expand(source.shape), source)


StandIn.sums = {
    Tensor.index_add_: _index_add,
    Tensor.scatter_add_: _scatter,
    Tensor.scatter_reduce_: _scatter,
}


def _reduced(
    x: StandIn, index: Tensor, size: int | None, dim: int, how: str
) -> Record | None:
    scope, mode = current_scope(), modes.now()
    if scope is None or not size or not is_waiting(x, mode) or x.record.on != EDGES:
        return None
    m, axis = x.record, dim % x.dim()
    if m.sample.size(axis) != ROWS or index.shape != (m.rows,):
        return None
    if reason := routing.why_not_for(m.rows, size, 'targets'):
        scope.obstacles[reason] = None
        return None
    if (targets := _ends(scope, index, size, x)) is None:
        return None
    use(m)
    out = Record(m.sample, NODES, size)
    return note(scope, mode, 'reduce', (m, targets, axis, how), out)


def _gathered(
    scope: Scope, layer: MessagePassing, src: Tensor, index: Tensor
) -> Tensor | None:
    dim, is_lazy = layer.node_dim, type(src) is StandIn
    if not (is_lazy or is_plain(src)) or not src.is_floating_point():
        return None
    # One number for each node, such as `deg_j`, is a weight and not a row.
    if not -src.dim() <= dim < src.dim() - 1 or dim == -1 or src.numel() == 0:
        return None
    axis, edges, rows = dim % src.dim(), index.numel(), src.size(dim)
    if (channels := src.numel() // rows) == 1:
        return None
    reason = routing.why_not_worth(src, edges, channels)
    if not (reason or is_lazy or looks_sparse(src)):
        reason = routing.why_not_for(edges, rows, 'sources')
    if not reason:
        mode = modes.now()
        reason = mode.obstacle or routing.why_watched(layer)
    if reason:
        scope.obstacles[reason] = None
        return None
    if edges * channels < routing.MIN_NEW_WORK and not _comes_again(scope, mode, index):
        if not _may_list(scope, mode, src, edges * channels):
            scope.obstacles[CHANGING] = None
            return None
        scope.is_listed = True
    if (sources := _ends(scope, index, rows, src)) is None:
        return None
    # Only sums of constants are chained: a learned one is mostly needed whole as well.
    if (
        is_waiting(src, mode)
        and src.record.on == NODES
        and not src.requires_grad
        and src.record.size < narrowing.MAX_SIZE
    ):
        x = src.record
        use(x)
    else:
        x = of_nodes(scope, mode, src.settle() if type(src) is StandIn else src, axis)
    scope.edges = edges
    return stand_in_for(
        note(scope, mode, 'gather', (x, sources, axis), Record(x.sample, EDGES, edges))
    )


def _comes_again(scope: Scope, mode: modes.Mode, index: Tensor) -> bool:
    """Only then does a small graph repay sorting. The first one is taken to.

    A glimpse will do, as a wrong guess costs only time. A checkpoint needs its two runs
    to be alike, so there none does.
    """
    edges, before = index.numel(), scope.memory.glimpses
    glimpse = (edges, *index.flatten()[:: edges // GLIMPSE + 1].tolist())
    scope.glimpses.add(glimpse)
    return not mode.checkpoint and (not before or glimpse in before)


def _may_list(scope: Scope, mode: modes.Mode, x: Tensor, work: int) -> bool:
    """Whether a kernel that needs no sort has been earned, and repays recording."""
    if not x.is_cpu or mode.checkpoint or mode.autocast:
        return False
    scope.memory.work += work * TYPICAL_STEPS
    return scope.memory.work >= record.EARNING and scope.memory.min_listed <= work


def _ends(scope: Scope, index: Tensor, size: int, x: Tensor) -> Ends | None:
    if type(index) is not Tensor and hasattr(index, 'as_tensor'):
        index = index.as_tensor()  # without what an `Index` knows about itself
    if index.dtype != torch.int64 or index.device != x.device or index.dim() != 1:
        scope.obstacles["edge_index is not of type long, on x's device"] = None
        return None
    try:
        ends = Ends.shared(index, size)
    except IndexError:
        return None  # PyG raises its own error
    scope.held.append(ends)
    return ends
