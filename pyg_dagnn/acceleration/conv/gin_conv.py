"""GINConv and GINEConv on a small graph, where recording would take longer than PyG.

out_i = nn((1 + eps) x_i + sum over j of x_j)
out_i = nn((1 + eps) x_i + sum over j of relu(x_j + e_ji))
"""

from functools import partial

import torch
from torch import Tensor
from torch_geometric.nn import GINConv, GINEConv

from pyg_dagnn import cost, internals, modes
from pyg_dagnn.acceleration.conv.checks import check_index
from pyg_dagnn.acceleration.messages.lower import KERNEL_TYPES, UNSORTED
from pyg_dagnn.acceleration.messages.record import of_features
from pyg_dagnn.acceleration.messages.scope import Scope
from pyg_dagnn.acceleration.messages.stand_in import stand_in_for
from pyg_dagnn.cost import Declined
from pyg_dagnn.graph import Ends
from pyg_dagnn.graph.recall import recall
from pyg_dagnn.ops.cpu.generate import EDGE, SOURCE, WIDE, Formula
from pyg_dagnn.ops.messages import on_unsorted_edges
from pyg_dagnn.ops.nonzeros import looks_sparse, nonzeros
from pyg_dagnn.plain import aggregation, is_plain

_SUM = Formula(((SOURCE, WIDE),), (), 'sum')
_RELU = Formula(
    ((SOURCE, WIDE), (EDGE, WIDE)), (('add', (0, 1)), ('relu', (2,))), 'sum'
)


class _Edges:
    """Checked once for all the layers that get them."""

    def __init__(self, edge_index: Tensor, nodes: int) -> None:
        self.ends = Ends(edge_index[0], nodes), Ends(edge_index[1], nodes)


def gin(
    scope: Scope, layer: GINConv, x: Tensor, edge_index: Tensor, size: object = None
) -> Tensor:
    if _is_matrix(x) and (own := _as_features(scope, x)) is not None:
        total = layer.propagate(edge_index, x=(x, x), size=size)
        return layer.nn(total + (1 + layer.eps) * own)
    ends = _ends(scope, layer, x, edge_index, size)
    total = on_unsorted_edges(_SUM, Tensor.clone, *ends, x.size(1), x)
    return layer.nn(torch.addcmul(total, 1 + layer.eps, x))


def gine(
    scope: Scope,
    layer: GINEConv,
    x: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None = None,
    size: object = None,
) -> Tensor:
    ends, lin = _ends(scope, layer, x, edge_index, size), layer.lin
    if edge_attr is None or not _is_matrix(edge_attr) or edge_attr.dtype != x.dtype:
        raise Declined
    width = edge_attr.size(1) if lin is None else lin.weight.size(0)
    if (edge_attr.size(0), width) != (edge_index.size(1), x.size(1)):
        raise Declined
    edge_attr = edge_attr if lin is None else lin(edge_attr)
    total = on_unsorted_edges(_RELU, _message, *ends, x.size(1), x, edge_attr)
    return layer.nn(torch.addcmul(total, 1 + layer.eps, x))


def _message(x_j: Tensor, edge_attr: Tensor) -> Tensor:
    return (x_j + edge_attr).relu()


def _as_features(scope: Scope, x: Tensor) -> Tensor | None:
    """A stand-in for sparse features, so that scaling them leaves them sparse."""
    mode = modes.now()
    if not (looks_sparse(x) and x.is_contiguous() and mode.may_reorder()):
        return None
    if internals.has_compiled_part(scope.module) or (matrix := nonzeros(x)) is None:
        return None
    return stand_in_for(of_features(scope, mode, matrix))


def _is_matrix(x: Tensor) -> bool:
    return is_plain(x) and x.is_cpu and x.dim() == 2


def _ends(
    scope: Scope, layer: GINConv | GINEConv, x: Tensor, index: Tensor, size: object
) -> tuple[Ends, Ends]:
    """Any other call is recorded, and gets its reasons there."""
    if not (_is_matrix(x) and x.dtype in KERNEL_TYPES):
        raise Declined
    check_index(index, x)
    work = index.size(1) * x.size(1)
    if (
        not cost.pays(cost.UNSORTED_GIN, work)
        or cost.pays(cost.SORT, work)
        or looks_sparse(x)
    ):
        raise Declined
    is_usual = layer.flow == 'source_to_target' and layer.node_dim in (0, -2)
    is_usual = is_usual and size is None and not internals.is_autocasting()
    if not (is_usual and aggregation(layer) == 'sum'):
        raise Declined
    try:
        edges = recall((_Edges, x.size(0)), (index,), partial(_Edges, nodes=x.size(0)))
    except IndexError:
        raise Declined from None  # PyG has its own error
    scope.gains[UNSORTED] = None
    return edges.ends
