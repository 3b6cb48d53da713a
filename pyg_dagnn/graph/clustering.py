"""Groups of nodes: Graclus's pairs, and METIS's parts."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_dagnn.graph.csr import check_rows
from pyg_dagnn.graph.rows import as_indices
from pyg_dagnn.jit.buffers import tensor, view
from pyg_dagnn.jit.compiler import Array, kernel

WEIGHT_STEPS = 1000  # METIS takes whole numbers, so fractions are cut this finely


@torch.compiler.disable
def graclus(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    """In random order, each free node takes its free neighbour of greatest weight.

    A pair has the number of its lower node. An edge of negative weight joins nothing.
    """
    size = len(rowptr) - 1
    weight = torch.ones(len(col)) if weight is None else weight
    check_rows(rowptr, col, weight, size)
    order, cluster = torch.randperm(size, device='cpu'), np.full(size, -1, np.int64)
    weights = view(weight.reshape(len(col)).cpu().double())
    _match(as_indices(rowptr), as_indices(col), weights, view(order), cluster)
    return tensor(cluster).to(col.device)


@kernel
def _match(
    rowptr: Array, col: Array, weight: Array, order: Array, cluster: Array
) -> None:
    for i in order:
        if cluster[i] < 0:
            partner, best = i, 0.0
            for e in range(rowptr[i], rowptr[i + 1]):
                is_better = weight[e] > best or (weight[e] == best and partner == i)
                if is_better and col[e] != i and cluster[col[e]] < 0:
                    partner, best = col[e], weight[e]
            cluster[i] = cluster[partner] = min(i, partner)


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    """The part of each node. Edges count in both directions, as METIS demands."""
    try:
        import pymetis
    except ImportError:
        raise ImportError(
            'Partitioning with METIS needs pymetis. Run: pip install pymetis'
        ) from None
    size = len(rowptr) - 1
    check_rows(rowptr, col, col if edge_weight is None else edge_weight, size)
    if not 1 <= num_partitions <= size:
        raise ValueError(f'{size} nodes cannot be cut into {num_partitions} parts.')
    if node_weight is not None and node_weight.shape != (size,):
        raise ValueError(f'There are {size} nodes, but {len(node_weight)} weights.')
    weight = np.ones(len(col), np.int64) if edge_weight is None else _whole(edge_weight)
    entries = (weight, as_indices(col), as_indices(rowptr))
    A = scipy.sparse.csr_array(entries, (size, size), copy=True)
    A = scipy.sparse.triu(A.maximum(A.T), 1, 'csr')
    A = A + A.T
    _, parts = pymetis.part_graph(
        num_partitions,
        pymetis.CSRAdjacency(A.indptr.astype(np.int64), A.indices.astype(np.int64)),
        vweights=None if node_weight is None else _whole(node_weight),
        eweights=None if edge_weight is None else A.data,
        recursive=recursive,
    )
    return torch.tensor(np.asarray(parts), dtype=torch.int64, device=col.device)


def _whole(weight: Tensor) -> Array:
    weight = weight.cpu()
    if not (weight.isfinite() & (weight >= 0)).all():
        raise ValueError('METIS needs weights that are finite and not negative.')
    if weight.is_floating_point() and weight.any():
        weight = (weight.double() * (WEIGHT_STEPS / weight.max())).ceil()
    return view(weight.long())
