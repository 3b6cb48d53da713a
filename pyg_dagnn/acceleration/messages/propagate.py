"""Runs a layer's own code, with its gathers recorded and its sums planned.

We take the place of the layer's `_index_select`, and of the call of its `aggr_module`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_dagnn import cost, internals, modes, plain
from pyg_dagnn.acceleration.messages.expression import EDGES, NODES, ROWS
from pyg_dagnn.acceleration.messages.lower import PRODUCT
from pyg_dagnn.acceleration.messages.record import Record, of_nodes
from pyg_dagnn.acceleration.messages.scope import Scope, current_scope
from pyg_dagnn.acceleration.messages.stand_in import StandIn, is_lazy, stand_in_for, use
from pyg_dagnn.cost import Declined
from pyg_dagnn.graph.pattern import Ends, fingerprint
from pyg_dagnn.ops.backend import can_run_triton
from pyg_dagnn.ops.nonzeros import looks_sparse

_GATHER = '_index_select'
_STATE = ['_explain', '_decomposed_layers', *sum(plain.HOOKS.values(), ())]


def unknown_insides(layer: MessagePassing) -> str | None:
    """What we rely on that this version of PyG does not have, if anything."""
    missing = [name for name in _STATE if name not in layer.__dict__]
    method = getattr(MessagePassing, _GATHER, None)
    names = method and [*inspect.signature(method).parameters]
    if names != ['self', 'src', 'index']:
        missing.append(_GATHER)
    if missing:
        return f'PyG {torch_geometric.__version__} has changed {missing[0]}'
    return None


def run(
    scope: Scope,
    method: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> object:
    """A method of the scope's layer."""
    layer, memory, state = scope.module, scope.memory, scope.module.__dict__
    if memory.unknown == '?':
        memory.unknown = unknown_insides(layer)
    if memory.unknown:
        scope.obstacles[memory.unknown] = None
    if memory.unknown or _GATHER in state:  # the user's, or another thread's
        return method(layer, *args, **kwargs)
    state[_GATHER] = partial(gather, layer)
    try:
        return method(layer, *args, **kwargs)
    finally:
        state.pop(_GATHER, None)
        if scope.is_unsorted:
            memory.unsorted[layer.training] = scope.unsorted


def check_layer(scope: Scope, mode: modes.Mode) -> None:
    """Decline if somebody needs torch's own operations, or the layer's messages."""
    if mode.obstacle:
        raise Declined(mode.obstacle)
    if not scope.is_checked:
        if reason := scope.memory.unknown or plain.why_messages_are_needed(
            scope.module
        ):
            raise Declined(reason)
        scope.is_checked = True


def check_graph(x: Tensor, edges: int, channels: int) -> None:
    """Decline if PyG's own gather and scatter are the faster ones."""
    cost.require(cost.PLAN, cost.message_work(edges, channels))
    if not x.is_cpu:
        cost.require(cost.GPU_SORT, edges)
        if not (x.is_cuda and can_run_triton(x.device)):
            raise Declined(f'there are no kernels for {x.device}')


def gather(layer: MessagePassing, src: Tensor, index: Tensor) -> Tensor:
    scope = current_scope()
    if scope is not None and scope.module is layer:
        try:
            with internals.without_overrides():
                return _gathered(scope, src, index)
        except Declined as reason:
            scope.obstacles.update(dict.fromkeys(reason.args))
    return type(layer)._index_select(layer, src, index)


def aggregate(
    scope: Scope, pygs: Callable[..., object], /, *args: object, **kwargs: object
) -> object:
    """The call of the layer's `aggr_module`."""
    if args and type(args[0]) is StandIn:
        try:
            with internals.without_overrides():
                return _aggregated(scope, *args, **kwargs)  # type: ignore[arg-type]
        except Declined as reason:
            scope.obstacles.update(dict.fromkeys(reason.args))
    return pygs(*args, **kwargs)


def _gathered(scope: Scope, src: Tensor, index: Tensor) -> Tensor:
    dim: int = scope.module.node_dim  # type: ignore[assignment]
    is_stand_in = type(src) is StandIn
    if not (is_stand_in or plain.is_plain(src)) or not src.is_floating_point():
        raise Declined
    rank, size = src.dim(), src.numel()
    if not -rank <= dim < rank - 1 or dim == -1 or size == 0:
        raise Declined
    axis, edges, rows = dim % rank, index.numel(), src.size(dim)
    if (channels := size // rows) == 1:  # such as `deg_j`, which is a weight
        raise Declined
    check_graph(src, edges, channels)
    if not (cost.pays(cost.SOURCES, edges / rows) or is_stand_in or looks_sparse(src)):
        raise Declined(cost.SOURCES.otherwise)
    mode = modes.now()
    check_layer(scope, mode)
    index = _plain_index(index, src)
    sources = Ends.find(index, rows)
    if not cost.pays(cost.SORT, edges * channels):
        _choose_sorted_or_not(scope, mode, sources, index, channels)
    sources = sources or _ends(index, rows)

    x = _node_rows(scope, mode, src, axis)
    scope.edges = edges
    out = Record((x.kind[0], x.kind[1], EDGES), edges, x.device)
    return stand_in_for(out.of(scope, mode, 'gather', (x, sources, axis)).for_later())


def _node_rows(scope: Scope, mode: modes.Mode, src: Tensor, axis: int) -> Record:
    """A sum of constants is taken as recorded. A learned one is mostly needed whole."""
    if is_lazy(src, mode) and not src.requires_grad:
        record = src.record
        if record.kind[2] == NODES and cost.pays(cost.NARROWING, record.size):
            use(record)
            return record
    return of_nodes(
        scope, mode, src.materialize() if type(src) is StandIn else src, axis
    )


def _choose_sorted_or_not(
    scope: Scope, mode: modes.Mode, known: Ends | None, index: Tensor, channels: int
) -> None:
    """A small graph repays sorting only if it comes again. The first is taken to.

    A fingerprint will do, as a wrong guess costs only time. A checkpoint needs its two
    runs to be alike, so it gets neither route.
    """
    mark, before = (
        known.fingerprint if known else fingerprint(index),
        scope.memory.fingerprints,
    )
    scope.fingerprints.add(mark)
    if not mode.checkpoint and (mark in before or not before):
        return
    if mode.checkpoint or mode.autocast or not index.is_cpu:
        raise Declined(cost.SORT.otherwise)
    if (route := scope.memory.unsorted.get(scope.module.training)) is not None:
        cost.require(route, len(index) * channels)
    scope.is_unsorted = True


def _aggregated(
    scope: Scope,
    x: StandIn,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    dim_size: int | None = None,
    dim: int = -2,
) -> Tensor:
    layer, scope.edges = scope.module, 0
    module = layer._modules['aggr_module']
    if scope.aggregation[0] is not module:
        scope.aggregation = module, plain.aggregation(layer)
    how = scope.aggregation[1]
    # Given offsets, or on a GPU, PyG may break the ties of a maximum another way.
    if how is None or (how in ('max', 'min') and (ptr is not None or not x.is_cpu)):
        raise Declined('aggr is not a plain sum, mean, max or min')
    out = _reduced(scope, x, index, dim_size, dim, how)
    if not scope.is_unsorted and _may_narrow(scope, out) and out.as_deferred_sum():
        scope.gains[PRODUCT] = None
        return stand_in_for(out)
    return out.result()


def _may_narrow(scope: Scope, total: Record) -> bool:
    """Whether the layer has a weight that could narrow the rows of this sum.

    One with a single output is a gate, beside which the whole sum is needed too. A
    wrong guess costs only time, so the weights are looked at once.
    """
    layer, memory = scope.module, scope.memory
    if memory.narrowed is None:
        weights = list(layer.parameters())
        if any(map(torch.nn.parameter.is_lazy, weights)):
            return False
        shapes = [w.shape for w in weights if plain.is_plain(w) and w.dim() == 2]
        memory.narrowed = {
            max(shape) for shape in shapes if 1 < min(shape) < max(shape)
        }
    if total.kind[0][-1] not in memory.narrowed or not total.mode.may_reorder():
        return False
    return not internals.has_compiled_part(layer)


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
    scope = current_scope()
    if scope is None or type(src) is not StandIn or not plain.is_plain(out):
        return None
    if (index.shape, out.dim(), out.dtype) != (src.shape, src.dim(), src.dtype):
        return None
    rest = [n for n in range(src.dim()) if n != dim % src.dim()]
    if any(
        out.size(n) != src.size(n) or (index.stride(n) and index.size(n) > 1)
        for n in rest
    ):
        return None
    if (reduce, include_self) != ('sum', True):
        is_fresh = out.is_cpu and not (include_self or out.requires_grad or out.any())
        if reduce not in ('amax', 'amin') or not is_fresh:
            return None
    index = index.movedim(dim, -1)[(0,) * len(rest)]
    try:
        total = _reduced(
            scope, src, index, out.size(dim), dim, reduce.removeprefix('a')
        )
    except Declined as reason:
        scope.obstacles.update(dict.fromkeys(reason.args))
        return None
    return out.add_(total.result())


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
    scope: Scope, x: StandIn, index: Tensor | None, size: int | None, dim: int, how: str
) -> Record:
    mode, m = modes.now(), x.record
    shape, dtype, on = m.kind
    if index is None or not size or not is_lazy(x, mode) or on != EDGES:
        raise Declined
    axis = dim % len(shape)
    if shape[axis] != ROWS or index.shape != (m.rows,):
        raise Declined
    cost.require(cost.TARGETS, m.rows / size)
    targets = _ends(_plain_index(index, x), size)
    use(m)
    out = Record((shape, dtype, NODES), size, m.device)
    return out.of(scope, mode, 'reduce', (m, targets, axis, how))


def _plain_index(index: Tensor, x: Tensor) -> Tensor:
    if type(index) is not Tensor and hasattr(index, 'as_tensor'):
        index = index.as_tensor()  # without what an `Index` knows about itself
    if index.dtype != torch.int64 or index.dim() != 1 or index.device != x.device:
        raise Declined("edge_index is not of type long, on x's device")
    return index


def _ends(index: Tensor, size: int) -> Ends:
    try:
        return Ends.shared(index, size)
    except IndexError:
        raise Declined from None  # PyG raises its own error
