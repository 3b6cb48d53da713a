"""A graph's structure, sorted once for any weights."""

from functools import partial

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.edges import EDGE_INDEX, Edges
from pyg_dagnn.graph.recall import recall


class Pattern:
    """Checked edges, and their order in a matrix with a row for each target."""

    def __init__(self, source: Tensor, target: Tensor, shape: tuple[int, int]) -> None:
        self.source = source
        self.target = target
        self.shape = shape
        dtype = torch.int32 if len(source) < 2**31 else torch.int64
        number = torch.arange(len(source), dtype=dtype, device=source.device)
        # Its value at each entry is the number of that edge, and so is its transpose's.
        self.numbers = CSR.from_entries(target, source, number, shape, dtype)
        self._constants: dict[tuple[torch.dtype, bool], CSR] = {}
        self._heads: dict[int, Pattern] = {}

    @classmethod
    def shared(
        cls, source: Tensor, target: Tensor, shape: tuple[int, int]
    ) -> 'Pattern':
        """The pattern that somebody holds for these edges, or else a new one."""
        return recall((cls, shape), (source, target), partial(cls, shape=shape))

    def edges(self, weight: Tensor) -> Edges:
        return Edges(self.source, self.target, weight, *self.shape[::-1], EDGE_INDEX)

    def weighted(self, weight: Tensor) -> CSR:
        """The matrix with weight[e] at edge e. The weights must not change later."""
        return _Weighted(self.numbers, weight.detach())

    def unweighted(self, dtype: torch.dtype, mean: bool) -> CSR:
        """The matrix that sums, or averages, the sources of each target."""
        if (dtype, mean) not in self._constants:
            with torch.inference_mode(False):
                ones = torch.ones_like(self.source, dtype=dtype)
                matrix = self.weighted(self.averaged(ones) if mean else ones)
            self._constants[dtype, mean] = matrix
        return self._constants[dtype, mean]

    def averaged(self, weight: Tensor) -> Tensor:
        """Each edge's weight over the number of edges into its target."""
        return weight / self.numbers.rowptr.diff().index_select(0, self.target)

    def per_head(self, heads: int) -> 'Pattern':
        """One copy of the graph for each head: node i H + h, and edge e H + h."""
        if heads not in self._heads:
            with torch.inference_mode(False):
                head = torch.arange(heads, device=self.source.device)
                source = (self.source.long()[:, None] * heads + head).flatten()
                target = (self.target.long()[:, None] * heads + head).flatten()
                shape = (self.shape[0] * heads, self.shape[1] * heads)
                self._heads[heads] = Pattern(source, target, shape)
        return self._heads[heads]


class _Weighted(CSR):
    def __init__(self, numbers: CSR, weight: Tensor) -> None:
        value = weight.index_select(0, numbers.value)
        super().__init__(numbers.rowptr, numbers.col, value, numbers.shape[1])
        self._numbers = numbers
        self._weight = weight

    @property
    def structure(self) -> CSR:
        return self._numbers

    def _transpose(self) -> CSR:
        return _Weighted(self._numbers.t(), self._weight)
