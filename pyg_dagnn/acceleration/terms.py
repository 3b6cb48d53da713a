"""Work that is put off: linear functions of rows, each of which commutes with a weight.

    f(X) W = f(X W)

A term owns copies of its inputs, so it gives the same value whenever it is asked.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from pyg_dagnn import ops
from pyg_dagnn.graph import CSR
from pyg_dagnn.ops.dropout import drop_entries


class Term:
    steps = 0  # the operations that it takes, once its inputs are there

    def value(self) -> Tensor:
        raise NotImplementedError

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """`linear(value(), weight, bias)`, with the weight applied first."""
        raise NotImplementedError


class Rows(Term):
    """A dense tensor."""

    def __init__(self, x: Tensor) -> None:
        self.x = x.clone()

    def value(self) -> Tensor:
        return self.x

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear(self.x, weight, bias)


class Factor(Rows):
    """One number for each row, or for all of them, which a weight passes by."""

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.x


class Sparse(Term):
    """Features that are mostly zeros, after dropout of p."""

    def __init__(self, matrix: CSR, p: float = 0.0, seed: int = 0) -> None:
        self.matrix = matrix
        self.p = p
        self.seed = seed

    def value(self) -> Tensor:
        x = drop_entries(self.matrix, self.p, self.seed) if self.p else self.matrix
        return x.value.new_zeros(x.shape).index_put_((x.row(), x.col), x.value)

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return ops.sparse_linear(self.matrix, weight, bias, self.p, self.seed)


class Step(Term):
    """A function of other terms, which treats all of their channels alike."""

    def __init__(self, function: Callable[..., Tensor], *operands: Term) -> None:
        self.function = function
        self.operands = operands
        self.steps = 1 + sum(operand.steps for operand in operands)

    def value(self) -> Tensor:
        return self.function(*(operand.value() for operand in self.operands))

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        out = self.function(*(operand.linear(weight) for operand in self.operands))
        return out if bias is None else out.add_(bias)


class Origin(NamedTuple):
    """The rows `source` along `dim` of a term, which autograd knows as x."""

    rows: Term
    x: Tensor
    source: Tensor
    dim: int


class Messages(Step):
    """Gathered rows, one for each edge, and the factors that they have had since."""

    def __init__(
        self,
        function: Callable[..., Tensor],
        *operands: Term,
        origin: Origin,
        shape: Sequence[int],
        factors: tuple[tuple[Callable[..., Tensor], Term], ...] = (),
    ) -> None:
        super().__init__(function, *operands)
        self.origin = origin
        self.shape = tuple(shape)  # which the factors broadcast to
        self.factors = factors

    def scaled(self, function: Callable[..., Tensor], factor: Factor) -> 'Messages':
        """Times or over one more factor."""
        factors = (*self.factors, (function, factor))
        return Messages(
            function,
            self,
            factor,
            origin=self.origin,
            shape=self.shape,
            factors=factors,
        )

    def reshaped(self, shape: Sequence[int]) -> 'Messages':
        """With each edge's channels split into heads, or joined again."""
        return Messages(
            partial(torch.reshape, shape=shape),
            self,
            origin=self.origin,
            shape=self.shape if self.factors else shape,
            factors=self.factors,
        )

    def weight(self, dtype: torch.dtype) -> Tensor | None:
        """All the factors in one, as [E, 1] or as [E, heads]."""
        if not self.factors:
            return None
        dim, device = self.origin.dim, self.origin.source.device
        weight = torch.ones((1,) * len(self.shape), dtype=dtype, device=device)
        for function, factor in self.factors:
            weight = function(weight, factor.value().to(dtype))
        if weight.numel() == weight.size(dim):
            return weight.reshape(-1, 1).expand(self.shape[dim], 1)
        return weight.expand(*self.shape[:-1], 1).movedim(dim, 0).flatten(1)
