"""The loops that define a series and the gated hops, for any function that hops."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

Hop = Callable[[Tensor], Tensor]


def hops(hop: Hop, x: Tensor, K: int) -> Iterator[Tensor]:
    """x, A x, ..., A^K x."""
    yield x
    for _ in range(K):
        x = hop(x)
        yield x


def series(hop: Hop, x: Tensor, c: Sequence[float | Tensor] | Tensor) -> Tensor:
    """The sum over k of c[k] A^k x. The number 0 leaves its hop out."""
    out = torch.zeros_like(x)
    for k, rows in enumerate(hops(hop, x, len(c) - 1)):
        if isinstance(c[k], Tensor) or c[k] != 0:
            out = out + c[k] * rows
    return out


def gated(
    hop: Hop,
    x: Tensor,
    score: Callable[[Tensor], Tensor],
    K: int,
    add_product: Callable[[Tensor, Tensor, Tensor], Tensor] = torch.addcmul,
) -> Tensor:
    """The sum over k = 0..K of sigmoid(score(H_k)) H_k, where H_k = A^k x."""
    out = torch.zeros_like(x)
    for rows in hops(hop, x, K):
        out = add_product(out, score(rows).sigmoid(), rows)
    return out
