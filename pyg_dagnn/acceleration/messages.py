"""`message` and `aggregate` as one sparse product.

PyG's own `propagate` runs. It gathers stand-ins for x_j, and if one comes back from
`message` with no more than a weight on it, the sum over the edges is A x.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_dagnn import ops
from pyg_dagnn.acceleration.deferred import Deferred, StandIn, as_plain_tensors, defer
from pyg_dagnn.acceleration.rules import is_plain, term_of
from pyg_dagnn.acceleration.scope import Mode, Scope, current_scope
from pyg_dagnn.acceleration.terms import Messages, Origin, Rows, Step
from pyg_dagnn.dispatch.modules import has_compiled_part
from pyg_dagnn.dispatch.narrowing import narrows
from pyg_dagnn.dispatch.routing import reduction, why_not_on_device
from pyg_dagnn.graph import Pattern
from pyg_dagnn.graph.edges import needs_gradient
from pyg_dagnn.ops.attention import weighted_sum
from pyg_dagnn.ops.hops import as_channels

MIN_WORK = 400_000  # edges times channels; PyG does less before we have sorted a graph
EDGE_WORK = 32  # to PyG, finding an edge's rows costs as much as this many channels
NO_SUM = 'message is not x_j times a weight'
TOO_SMALL = 'the graph is too small to gain'


def gather(layer: MessagePassing, src: Tensor, index: Tensor) -> Tensor:
    """In place of the layer's `_index_select`."""
    select = partial(type(layer)._index_select, layer, index=index)
    scope, node_dim = current_scope(), layer.node_dim
    if scope is not None and scope.module is layer:
        with as_plain_tensors():
            if _has_channels(src, node_dim):
                scope.doubt = _why_gather(src, index, node_dim)
                if scope.doubt is None:
                    return _stand_in(select, src, index, node_dim % src.dim())
    return select(src)


def aggregate(
    layer: MessagePassing,
    inputs: Tensor,
    index: Tensor,
    ptr: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """In place of the layer's `aggregate`."""
    scope = current_scope()
    if scope is not None and scope.module is layer:
        if isinstance(inputs, Deferred) and dim_size is not None:
            with as_plain_tensors():
                out = _product(scope, layer, inputs, index, dim_size)
            if out is not None:
                return out
        scope.refusals[scope.doubt or NO_SUM] = None
    return type(layer).aggregate(layer, inputs, index, ptr, dim_size)


def repays(edges: int, channels: int) -> bool:
    return edges * (channels + EDGE_WORK) > MIN_WORK


def plain_index(index: Tensor) -> Tensor:
    """Without what an `EdgeIndex` or an `Index` knows about itself."""
    return index.as_tensor() if hasattr(index, 'as_tensor') else index


def _has_channels(x: Tensor, node_dim: int) -> bool:
    """One number for each node, such as `deg_j`, is a weight and not a row."""
    if not (is_plain(x) or isinstance(x, StandIn)) or not x.is_floating_point():
        return False
    return -x.dim() <= node_dim < x.dim() - 1 and node_dim != -1 and x.size(-1) > 1


def _stand_in(
    select: Callable[[Tensor], Tensor], x: Tensor, index: Tensor, dim: int
) -> Tensor:
    if (rows := term_of(x)) is None:
        rows = Rows(x)
        x = rows.x
    shape = (*x.shape[:dim], len(index), *x.shape[dim + 1 :])
    messages = Messages(select, rows, origin=Origin(rows, x, index, dim), shape=shape)
    return defer(messages, shape, x.dtype, x)


def _why_gather(src: Tensor, index: Tensor, node_dim: int) -> str | None:
    if index.dtype != torch.int64 or index.device != src.device:
        return "edge_index is not of type long, on x's device"
    channels = src.numel() // max(src.size(node_dim), 1)
    if not channels or not repays(index.numel(), channels):
        return TOO_SMALL
    return why_not_on_device(src, index.numel())


def _product(
    scope: Scope, layer: MessagePassing, inputs: Deferred, index: Tensor, rows: int
) -> Tensor | None:
    messages = inputs.term
    if not (isinstance(messages, Messages) and inputs.is_waiting()):
        return None
    term, x, source, dim = messages.origin
    if dim != layer.node_dim % inputs.dim() or index.shape != source.shape:
        return None
    ends = plain_index(source), plain_index(index)
    try:
        pattern = Pattern.shared(*ends, (rows, x.size(dim)))
    except IndexError:
        return None  # PyG raises its own error
    scope.patterns.append(pattern)
    scope.gains['message is a weighted sum'] = None

    dtype = torch.promote_types(inputs.dtype, torch.float32)
    mean = reduction(layer) == 'mean'
    weight = messages.weight(dtype)
    if weight is not None and mean:
        weight = pattern.averaged(weight)
    if weight is None:
        multiply = partial(ops.hop, pattern.unweighted(dtype, mean))
    elif weight.size(1) > 1:
        multiply = partial(_by_head, pattern, weight)
    elif needs_gradient(weight):
        edges = pattern.edges(weight[:, 0])
        multiply = partial(ops.weighted_hop, pattern.weighted(weight[:, 0]), edges)
    else:
        multiply = partial(ops.hop, pattern.weighted(weight[:, 0]))
    step = Step(partial(_hop, multiply, dim, inputs.dtype), term)

    shape = (*inputs.shape[:dim], rows, *inputs.shape[dim + 1 :])
    if x.shape[dim + 1 :] != shape[dim + 1 :]:
        return step.value().view(shape)
    if multiply.func is ops.hop and _may_narrow(layer, x, inputs):
        return defer(step, shape, inputs.dtype, x)
    return step.value()


def _hop(
    multiply: Callable[[Tensor], Tensor], dim: int, dtype: torch.dtype, x: Tensor
) -> Tensor:
    return as_channels(multiply, x.to(dtype), dim)


def _by_head(pattern: Pattern, weight: Tensor, x: Tensor) -> Tensor:
    heads = x.unflatten(1, (weight.size(1), -1))
    return weighted_sum(pattern, pattern.sorted(weight), heads).flatten(1).to(x.dtype)


def _may_narrow(layer: MessagePassing, x: Tensor, messages: Tensor) -> bool:
    """Whether the layer has a weight that could narrow the sum."""
    if x.dtype != messages.dtype or not Mode.now().may_reorder():
        return False
    weights = [weight for weight in layer.parameters() if is_plain(weight)]
    could = any(
        w.size(1) == x.size(-1) and narrows(w)
        for weight in weights
        if weight.dim() == 2
        for w in (weight, weight.t())
    )
    return could and not has_compiled_part(layer)
