"""A graph's structure, sorted once for any weights."""

from functools import cached_property, partial

import torch
from torch import Tensor

from pyg_dagnn.graph import kernels
from pyg_dagnn.graph.csr import CSR, check_range
from pyg_dagnn.graph.recall import find, recall
from pyg_dagnn.jit.buffers import empty, view
from pyg_dagnn.jit.compiler import Array
from pyg_dagnn.modes import values_are_readable


class Ends:
    """One end of each edge: checked numbers of `size` nodes, which cannot change."""

    def __init__(self, index: Tensor, size: int) -> None:
        check_range(index, size)
        self.index = index
        self.size = size
        self.count = len(index)

    @classmethod
    def shared(cls, index: Tensor, size: int) -> 'Ends':
        """The ends that somebody holds for this index, or else a copy of it."""
        return recall(size, (index,), partial(cls, size=size))

    @staticmethod
    def find(index: Tensor, size: int) -> 'Ends | None':
        return find(size, (index,))  # type: ignore[return-value]

    @cached_property
    def fingerprint(self) -> tuple[int, ...]:
        return fingerprint(self.index)

    @cached_property
    def numbers(self) -> Array:
        return view(self.index)

    @cached_property
    def degree(self) -> Tensor:
        with torch.inference_mode(False):
            return self.index.bincount(minlength=self.size)

    @cached_property
    def unused(self) -> Tensor:
        """The nodes at which no edge has this end."""
        with torch.inference_mode(False):
            return (self.degree == 0).nonzero().squeeze(1)


def fingerprint(index: Tensor) -> tuple[int, ...]:
    """Its length and 16 of its entries, in which two graphs will mostly differ."""
    return len(index), *index[:: len(index) // 16 + 1].tolist()


class Pattern:
    """Checked edges, and their order in a matrix with a row for each target."""

    def __init__(self, source: Tensor, target: Tensor, shape: tuple[int, int]) -> None:
        self.source = source
        self.target = target
        self.shape = shape
        number = _count(len(source), source.device)
        # Its value at each entry is the number of that edge, and so is its transpose's.
        self.numbers = CSR.from_entries(target, source, number, shape, number.dtype)
        self._constants: dict[tuple[torch.dtype, bool], CSR] = {}

    @classmethod
    def between(cls, source: Ends, target: Ends) -> 'Pattern':
        """The pattern that somebody holds for these ends, or else a new one."""
        shape = target.size, source.size
        return recall(
            (source, target), (), partial(cls, source.index, target.index, shape)
        )

    def weighted(self, weight: Tensor, mean: bool) -> CSR:
        """The matrix with weight[e] at edge e, which is built only for new weights."""
        return recall(
            (self.numbers, mean), (weight,), partial(self._with_weights, mean)
        )

    def _with_weights(self, mean: bool, weight: Tensor) -> CSR:
        weight = weight.reshape(-1)
        return _Weighted(self.numbers, self.averaged(weight) if mean else weight)

    def unweighted(self, dtype: torch.dtype, mean: bool) -> CSR:
        """The matrix that sums, or averages, the sources of each target."""
        if (dtype, mean) not in self._constants:
            with torch.inference_mode(False):
                ones = torch.ones_like(self.source, dtype=dtype)
                matrix = self._with_weights(mean, ones)
            self._constants[dtype, mean] = matrix
        return self._constants[dtype, mean]

    def averaged(self, weight: Tensor) -> Tensor:
        """Each edge's weight over the number of edges into its target."""
        count = self.numbers.rowptr.diff().index_select(0, self.target)
        return weight / (count if weight.dim() == 1 else count[:, None])

    @cached_property
    def entries(self) -> CSR:
        """The matrix whose value at each entry, in its transpose too, is its place."""
        numbers = self.numbers
        with torch.inference_mode(False):
            place = _count(len(numbers.col), numbers.col.device)
        return CSR(numbers.rowptr, numbers.col, place, self.shape[1])

    def sorted(self, x: Tensor) -> Tensor:
        """Rows for the edges, in the order of the entries."""
        return x.index_select(0, self.numbers.value)


def _count(size: int, device: torch.device) -> Tensor:
    dtype = torch.int32 if size < 2**31 else torch.int64
    return torch.arange(size, dtype=dtype, device=device)


def _taken(weight: Tensor, index: Tensor) -> Tensor:
    is_usual = type(weight) is Tensor and weight.is_cpu and weight.element_size() >= 4
    if not (is_usual and weight.shape == index.shape and values_are_readable(weight)):
        return weight.index_select(0, index)
    out = empty(len(index), dtype=weight.dtype)
    kernels.take(view(weight), view(index), view(out))
    return out


class _Weighted(CSR):
    def __init__(self, numbers: CSR, weight: Tensor) -> None:
        value = _taken(weight, numbers.value)
        super().__init__(numbers.rowptr, numbers.col, value, numbers.shape[1])
        self._numbers = numbers
        self._weight = weight

    @property
    def structure(self) -> CSR:
        return self._numbers

    def _transpose(self) -> CSR:
        return _Weighted(self._numbers.t(), self._weight)
