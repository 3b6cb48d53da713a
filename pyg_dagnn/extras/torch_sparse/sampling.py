"""Samples, walks and orderings of a matrix's graph."""

import torch
from torch import Tensor

from . import describe, operators
from .casting import to_device
from .formats import to_scipy
from .slicing import permute, to_symmetric
from .storage import ind2ptr
from .tensor import SparseTensor


def sample(
    src: SparseTensor, num_neighbors: int, subset: Tensor | None = None
) -> Tensor:
    """[rows, num_neighbors] of their columns, with replacement.

    As in torch-sparse, a row without entries gets the first column of the next.
    """
    rowptr, col, _ = src.csr()
    start, count = rowptr[:-1], src.storage.rowcount()
    if subset is not None:
        start, count = start[subset], count[subset]
    share = torch.rand(len(count), num_neighbors, device=col.device)
    return col[start[:, None] + (share * count[:, None]).long()]


def sample_adj(
    src: SparseTensor, subset: Tensor, num_neighbors: int, replace: bool = False
) -> tuple[SparseTensor, Tensor]:
    """A row for each of the subset, and the nodes that the columns stand for."""
    from pyg_dagnn.graph.sampling import Relation, Subgraph

    rowptr, col, _ = src.csr()
    sizes = {'': max(src.sparse_sizes())}
    batch = Subgraph({'': Relation(rowptr, col)}, {'': subset}, sizes=sizes)
    source, target, entry = batch.grow({'': [num_neighbors]}, replace).drawn()
    nodes = batch.nodes().to(col.device)
    return _part(src, target, source, entry, (len(subset), len(nodes)))[0], nodes


def saint_subgraph(src: SparseTensor, node_idx: Tensor) -> tuple[SparseTensor, Tensor]:
    """The entries among these nodes, and their places in `src`."""
    from pyg_dagnn.graph.sampling import Relation, Subgraph

    rowptr, col, _ = src.csr()
    source, target, entry = Subgraph(
        {'': Relation(rowptr, col)}, {'': node_idx}
    ).induced()
    return _part(src, target, source, entry, (len(node_idx), len(node_idx)))


def random_walk(src: SparseTensor, start: Tensor, walk_length: int) -> Tensor:
    rowptr, col, _ = src.csr()
    return operators.random_walk(rowptr, col, start, walk_length)


def partition(
    src: SparseTensor,
    num_parts: int,
    recursive: bool = False,
    weighted: bool = False,
    node_weight: Tensor | None = None,
    balance_edge: bool = False,
) -> tuple[SparseTensor, Tensor, Tensor]:
    """The matrix in the order of METIS's parts, their offsets, and that order."""
    from pyg_dagnn.graph.clustering import metis

    if balance_edge and node_weight is not None:
        raise ValueError('Pass balance_edge or node_weight, not both.')
    rowptr, col, value = src.csr()
    if balance_edge:
        node_weight = src.storage.colcount()
    part = metis(
        rowptr, col, num_parts, node_weight, value if weighted else None, recursive
    )
    order = part.argsort(stable=True)
    return permute(src, order), ind2ptr(part, num_parts), order


def reverse_cuthill_mckee(
    src: SparseTensor, is_symmetric: bool | None = None
) -> tuple[SparseTensor, Tensor]:
    from scipy.sparse import csgraph

    if not (describe.is_symmetric(src) if is_symmetric is None else is_symmetric):
        src = to_symmetric(src)
    graph = to_scipy(src.set_value(None), 'csr')
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).copy()
    perm = torch.tensor(order, dtype=torch.int64, device=src.device())
    return permute(src, perm), perm


def _part(
    src: SparseTensor, row: Tensor, col: Tensor, entry: Tensor, sizes: tuple[int, int]
) -> tuple[SparseTensor, Tensor]:
    out = SparseTensor(row, None, col, entry, sizes, trust_data=True)
    out, value = to_device(out, src.device()), src.storage.value()
    entry = out.storage.values_or_ones()
    return out.set_value(None if value is None else value[entry], 'coo'), entry
