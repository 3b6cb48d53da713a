"""The operators in plain torch, for any device. Faster backends give these results.

The operators that call these supply the gradients.
Tensors arrive checked, in the dtype of the matrix.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, leaky_relu

from pyg_dagnn.graph.csr import CSR

MIN_PIECE = 4096  # entries; on a small graph, fewer would only add operations


def first_in(*modules: ModuleType) -> Callable[[str], Callable[..., Any]]:
    """A back end's `__getattr__`: an operator that its modules lack is the one here."""

    @functools.cache
    def find(name: str) -> Callable[..., Any]:
        for space in *map(vars, modules), globals():
            found = space.get(name)
            if inspect.isfunction(found) and found.__module__ == space['__name__']:
                return found
        raise AttributeError(f'No back end has an operator called {name!r}.')

    return find


def product(matrix: CSR, x: Tensor) -> Tensor:
    """A x, as one weighted bag of rows for each node: no [E, C] tensor."""
    if x.numel() == 0 or matrix.col.numel() == 0:
        return x.new_zeros(matrix.shape[0], x.size(1))
    return embedding_bag(
        matrix.col,
        x.detach().contiguous(),
        matrix.rowptr[:-1],
        mode='sum',
        per_sample_weights=matrix.value,
    )


def series(matrix: CSR, x: Tensor, c: Tensor) -> Tensor:
    """The sum of c_k A^k x, by Horner's rule."""
    out = _term(c[-1], x)
    for k in reversed(range(len(c) - 1)):
        out = product(matrix, out).add_(_term(c[k], x))
    return out


def series_backward(
    transpose: CSR, x: Tensor, c: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of x and c, from one walk over G_k = (A^T)^k grad."""
    grad_x, grad_c = x.new_zeros(x.shape), c.new_empty(c.shape)
    for k in range(len(c)):
        grad = product(transpose, grad) if k else grad
        grad_x += _term(c[k], grad)
        grad_c[k] = (grad * x).sum()
    return grad_x, grad_c


def _term(c: Tensor, x: Tensor) -> Tensor:
    """A coefficient of zero leaves its hop out, even one that holds a NaN."""
    return (c * x).masked_fill_(c == 0, 0).contiguous()


def gated_forward(
    matrix: CSR,
    x: Tensor,
    s: Tensor,
    b: Tensor,
    K: int,
    hop_slots: int,
    gate_slots: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The sum of g_k H_k, the hops H_1..H_K and the gates g_0..g_K.

    Hops and gates go into rings of so many slots: with fewer slots than there
    are hops, later ones overwrite earlier ones.
    """
    hops, gates = x.new_empty(hop_slots, *x.shape), x.new_empty(gate_slots, x.size(0))
    out = x.new_zeros(x.shape)
    for k in range(K + 1):
        if k:
            hops[(k - 1) % hop_slots] = x = product(matrix, x)
        gates[k % gate_slots] = gate = ((x * s).sum(1) + b).sigmoid()
        out.addcmul_(gate[:, None], x)
    return out, hops, gates


def gated_backward(
    matrix: CSR, x: Tensor, s: Tensor, hops: Tensor | None, gates: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, s and b. Without `hops`, it computes them again."""
    slopes, grad_s = gates * (1 - gates), torch.zeros_like(s)
    for k, slope in enumerate(slopes):
        if k:
            x = product(matrix, x) if hops is None else hops[k - 1]
        slope *= (grad * x).sum(1)
        grad_s += (slope[:, None] * x).sum(0)

    grad_x = x.new_zeros(x.shape)
    for k in reversed(range(len(gates))):  # Horner's rule on the transpose
        grad_x.addcmul_(gates[k, :, None], grad).addr_(slopes[k], s)
        if k:
            grad_x = product(matrix.t(), grad_x)
    return grad_x, grad_s, slopes.sum()


# The steps of attention. Entry e of `entries` joins source col[e] to its row, and has
# the row value[e] in tensors [E, H]. Second derivatives do go through these.


def edge_dots(entries: CSR, targets: Tensor, sources: Tensor) -> Tensor:
    """targets_i . sources_j, for each entry and head."""
    pieces = _pieces(entries)
    return torch.cat([(targets[i] * sources[j]).sum(-1) for i, j, _ in pieces])


def additive_scores(
    entries: CSR, targets: Tensor, sources: Tensor, att: Tensor, slope: float
) -> Tensor:
    """att . leaky_relu(targets_i + sources_j), for each entry and head."""
    sums = (targets[i] + sources[j] for i, j, _ in _pieces(entries))
    return torch.cat([(att * leaky_relu(z, slope)).sum(-1) for z in sums])


def slope_sums(
    entries: CSR, weight: Tensor, own: Tensor, other: Tensor, slope: float
) -> Tensor:
    """Each row's sum of weight_e leaky_relu'(own_i + other_j)."""
    out = own.new_zeros(own.shape)
    for i, j, e in _pieces(entries):
        w = weight[e][..., None]
        out.index_add_(0, i, torch.where(own[i] + other[j] > 0, w, w * slope))
    return out


def weighted_sum(entries: CSR, weight: Tensor, x: Tensor) -> Tensor:
    """Each row's sum of weight_e x_j, for each head."""
    out = x.new_zeros(entries.shape[0], *x.shape[1:])
    for i, j, e in _pieces(entries):
        out = out + torch.zeros_like(out).index_add(0, i, weight[e][..., None] * x[j])
    return out


def edge_softmax(entries: CSR, scores: Tensor) -> Tensor:
    """exp(score), over its sum in the row."""
    row = entries.row()
    top = scores.new_zeros(entries.shape[0], scores.size(1))
    top.scatter_reduce_(
        0, row[:, None].expand_as(scores), scores, 'amax', include_self=False
    )
    weight = (scores - top[row]).exp()
    return weight / _row_sums(entries, weight)


def edge_softmax_backward(entries: CSR, weight: Tensor, grad: Tensor) -> Tensor:
    return weight * (grad - _row_sums(entries, weight * grad))


def _row_sums(entries: CSR, x: Tensor) -> Tensor:
    """At each entry, the sum over its row."""
    row, wide = entries.row(), x.double() if x.is_cpu else x  # a device may have none
    sums = wide.new_zeros(entries.shape[0], x.size(1)).index_add(0, row, wide)
    return sums.to(x.dtype)[row]


def _pieces(entries: CSR) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Rows, columns and values, as many at a time as there are nodes."""
    size = max(*entries.shape, MIN_PIECE)
    return zip(*(x.split(size) for x in (entries.row(), entries.col, entries.value)))
