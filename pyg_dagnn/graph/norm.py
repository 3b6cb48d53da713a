"""GCN normalisation, D^-1/2 (A + fill I) D^-1/2, by PyG's rules.

D holds the weighted in-degrees, and a zero degree gives the factor 0. A `fill`
of None adds no self-loops.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_dagnn.graph import kernels
from pyg_dagnn.graph.csr import CSR, check_range
from pyg_dagnn.graph.edges import SPARSE_TENSOR, TORCH_SPARSE, Edges
from pyg_dagnn.modes import values_are_readable


def normalized_edges(
    edges: Edges,
    fill: float | None,
    dtype: torch.dtype,
    extend: Callable[[Tensor], Tensor] | None = None,
) -> Edges:
    """Differentiable, and in PyG's order: the edges that are no loops, then N loops.

    If there are more sources than targets, `extend` appends the others' factors.
    """
    source, target = edges.source.long(), edges.target.long()
    weight = torch.ones_like(source) if edges.weight is None else edges.weight
    weight = weight.to(dtype)
    if fill is not None:
        keep = source != target
        nodes = torch.arange(edges.num_targets, device=source.device)
        source = torch.cat([source[keep], nodes])
        target = torch.cat([target[keep], nodes])
        weight = torch.cat([weight[keep], _loop_weights(edges, fill, dtype)])

    # In float32 a sum of ones stops growing at 2^24. Not every device has float64.
    wide = torch.promote_types(dtype, torch.float64 if weight.is_cpu else torch.float32)
    degree = weight.new_zeros(edges.num_targets, dtype=wide)
    # Exported to ONNX, index_add would keep only one of the edges into a node.
    degree = degree.scatter_add(0, target, weight.to(wide)).to(dtype)
    if values_are_readable(degree):
        _check_degrees(degree)
    scale = _inverse_root(degree) if extend is None else extend(_inverse_root(degree))
    return edges.holding(source, target, scale[source] * weight * scale[target])


def normalized_matrix(edges: Edges, fill: float | None, dtype: torch.dtype) -> CSR:
    """The same numbers as a constant matrix: sorted first, and then scaled."""
    size = edges.num_targets
    if edges.weight is not None or not (edges.source.is_cpu or edges.source.is_cuda):
        check_edges(edges)  # they are used before `matrix_of` checks them
    if not (edges.source.is_cpu or edges.source.is_cuda):
        return matrix_of(normalized_edges(edges, fill, dtype), dtype)
    loops = None if fill is None else _loop_weights(edges, fill, dtype)
    matrix = matrix_of(edges, dtype, loops)
    if matrix.value.is_cpu:
        degree, scale = matrix.value.new_empty(size), matrix.value.new_empty(size)
        tensors = (matrix.rowptr, matrix.col, matrix.value, degree, scale)
        kernels.normalize(*(tensor.numpy() for tensor in tensors))
    else:  # unlike scatter_add, this sums in a fixed order
        degree = torch.segment_reduce(
            matrix.value, 'sum', offsets=matrix.rowptr, unsafe=True
        )
        scale = _inverse_root(degree)
        matrix.value *= scale[matrix.row()] * scale[matrix.col]
    if edges.weight is not None:
        _check_degrees(degree)
    return matrix


def matrix_of(edges: Edges, dtype: torch.dtype, loops: Tensor | None = None) -> CSR:
    """The matrix with a row for each target and a column for each source."""
    shape = (edges.num_targets, edges.num_sources)
    return CSR.from_entries(
        edges.target, edges.source, edges.weight, shape, dtype, loops
    )


def check_edges(edges: Edges) -> None:
    check_range(edges.source, edges.num_sources)
    check_range(edges.target, edges.num_targets)


def _loop_weights(edges: Edges, fill: float, dtype: torch.dtype) -> Tensor:
    loops = edges.source.new_full((edges.num_targets,), fill, dtype=dtype)
    if edges.weight is None or edges.form == SPARSE_TENSOR:
        return loops  # the fill replaces an existing loop
    at = (edges.source == edges.target).nonzero().squeeze(1)
    nodes, weight = edges.target[at].long(), edges.weight[at].to(dtype)
    if edges.form == TORCH_SPARSE:
        return loops.scatter_add(0, nodes, weight)  # the fill adds to it
    # An existing loop stays, and of several the last.
    size = edges.num_targets
    choice = torch.arange(size, device=at.device)
    rank = size + torch.arange(at.size(0), device=at.device)
    return torch.cat([loops, weight])[choice.scatter_reduce(0, nodes, rank, 'amax')]


def _inverse_root(degree: Tensor) -> Tensor:
    # Masking before the root as well keeps NaN out of the gradient.
    isolated = degree == 0
    return degree.masked_fill(isolated, 1).rsqrt().masked_fill(isolated, 0)


def _check_degrees(degree: Tensor) -> None:
    negative = degree < 0
    if negative.any():
        node = int(negative.nonzero()[0])
        raise ValueError(
            f'Node {node} has the negative degree {degree[node].item():g}, so it has '
            'no square root. Use non-negative edge weights, or normalize=False.'
        )
