"""One edge list from each of PyG's adjacency forms."""

import warnings
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.index import ptr2index
from torch_geometric.typing import SparseTensor

from pyg_dagnn.graph.csr import check_range
from pyg_dagnn.internals import uncoalesced_indices

EDGE_INDEX, SPARSE_TENSOR, TORCH_SPARSE = 'edge_index', 'SparseTensor', 'torch.sparse'

_INDEX_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


class Edges(NamedTuple):
    """Edges from `source` to `target`, whose range is not yet checked."""

    source: Tensor
    target: Tensor
    weight: Tensor | None
    num_sources: int
    num_targets: int
    form: str  # PyG's rule for self-loops depends on how the edges arrived

    def holding(self, source: Tensor, target: Tensor, weight: Tensor | None) -> 'Edges':
        return Edges(source, target, weight, *self[3:])


def form_of(adj: Any) -> str:
    if isinstance(adj, Tensor):
        return EDGE_INDEX if adj.layout == torch.strided else TORCH_SPARSE
    if isinstance(adj, SparseTensor):
        return SPARSE_TENSOR
    raise TypeError(
        f'edge_index must be a tensor or a SparseTensor, got {type(adj).__name__}. '
        'Convert it with torch.as_tensor(edge_index).'
    )


def weight_of(adj: Any, edge_weight: Any) -> Any:
    """The tensor that holds the weights in this form, if any."""
    form = form_of(adj)
    if form == SPARSE_TENSOR:
        return adj.storage.value()
    return adj if form == TORCH_SPARSE else edge_weight


def needs_gradient(weight: Any) -> bool:
    return (
        isinstance(weight, Tensor) and weight.requires_grad and torch.is_grad_enabled()
    )


def warn_of_other_weights(data: Any) -> None:
    """PyG's `from_networkx` leaves the weights under networkx's name for them."""
    if data.edge_weight is None and 'weight' in data and data.is_edge_attr('weight'):
        warnings.warn(
            'data.weight is not used. If it holds the weights of the edges, set '
            'data.edge_weight = data.weight.',
            stacklevel=4,
        )


def read_edges(
    adj: Any, edge_weight: Any, num_nodes: int, flow: str = 'source_to_target'
) -> Edges:
    """Check the shapes and types of an adjacency over `num_nodes` source nodes."""
    form = form_of(adj)
    if form == EDGE_INDEX:
        return _read_edge_index(adj, edge_weight, num_nodes, flow)

    if flow != 'source_to_target':
        raise ValueError(
            f"flow='{flow}' is not defined for a sparse adjacency. "
            'Keep the default flow and pass the transpose, adj_t.t().'
        )
    shape = list(adj.sizes() if form == SPARSE_TENSOR else adj.shape)
    if len(shape) != 2:
        raise ValueError(
            f'A sparse adjacency must have shape [targets, sources], got {shape}.'
        )
    if shape[1] != num_nodes:
        raise ValueError(
            f'The adjacency is {shape[0]} x {shape[1]}, but x has {num_nodes} nodes. '
            'It needs one column for each node of x.'
        )
    target, source, weight = adj.coo() if form == SPARSE_TENSOR else _entries(adj)
    return Edges(source, target, weight, num_nodes, shape[0], form)


def to_sparse(edges: Edges, like: Any) -> Any:
    """Weighted edges as an `adj_t` in the same form as `like`."""
    size = (edges.num_targets, edges.num_sources)
    if isinstance(like, SparseTensor):
        return SparseTensor(edges.target, None, edges.source, edges.weight, size)
    index, weight = (
        torch.stack([edges.target, edges.source]),
        cast(Tensor, edges.weight),
    )
    adj_t = torch.sparse_coo_tensor(index, weight, size, check_invariants=False)
    return adj_t.coalesce().to_sparse(layout=like.layout)


def _entries(adj: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if adj.layout == torch.sparse_csr:
        col = adj.col_indices()
        return ptr2index(adj.crow_indices(), col.numel()), col, adj.values()
    if adj.layout == torch.sparse_coo and not adj.is_coalesced():
        for index, size in zip(uncoalesced_indices(adj), adj.shape):
            check_range(index, size)  # coalescing would wrap a stray index around
    adj = adj.to_sparse_coo().coalesce()
    return adj.indices()[0], adj.indices()[1], adj.values()


def _read_edge_index(index: Tensor, weight: Any, num_nodes: int, flow: str) -> Edges:
    if index.dim() != 2 or index.size(0) != 2:
        fix = 'Pass a dense adjacency matrix as adj.t().to_sparse()'
        if index.dim() == 2 and index.size(1) == 2:
            fix = 'Pass edge_index.t()'
        raise ValueError(
            f'edge_index must have shape [2, E], got {list(index.shape)}. {fix}.'
        )
    if index.dtype not in _INDEX_TYPES:
        raise ValueError(
            f'edge_index must hold integers, got {index.dtype}. Pass '
            'edge_index.long(), or a dense adjacency matrix as adj.t().to_sparse().'
        )

    j, i = (0, 1) if flow == 'source_to_target' else (1, 0)
    num_targets = None
    if isinstance(index, EdgeIndex):
        num_targets, index = index.sparse_size(i), index.as_tensor()
    if index.dtype != torch.int32:
        index = index.long()

    if weight is not None:
        if not isinstance(weight, Tensor):
            raise TypeError(
                f'edge_weight must be a tensor, got {type(weight).__name__}.'
            )
        if weight.dim() == 2 and weight.size(1) == 1:
            weight = weight.squeeze(1)
        if weight.dim() != 1 or weight.size(0) != index.size(1):
            raise ValueError(
                f'edge_weight has shape {list(weight.shape)}, but there are '
                f'{index.size(1)} edges. Pass one weight for each edge.'
            )
    if num_targets is None:
        num_targets = num_nodes
    return Edges(index[j], index[i], weight, num_nodes, num_targets, EDGE_INDEX)
