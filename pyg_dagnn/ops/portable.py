"""The operators in plain torch, for any device. Faster backends give these results.

Nothing here is differentiated: `ops.hops` and `ops.series` supply the gradients.
Tensors arrive checked, in the dtype of the matrix.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_dagnn.graph.csr import CSR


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


def dots(a: Tensor, i: Tensor, b: Tensor, j: Tensor) -> Tensor:
    """a[i[e]] . b[j[e]] for each e, in pieces no larger than the greater of a and b."""
    size = max(len(a), len(b), 1)
    pieces = zip(i.split(size), j.split(size))
    return torch.cat(
        [(a.index_select(0, i) * b.index_select(0, j)).sum(1) for i, j in pieces]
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
