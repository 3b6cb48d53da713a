"""Features as a sparse matrix, for the kernels that visit only their non-zeros."""

from contextvars import ContextVar
from functools import cached_property

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.tracing import is_compiling
from pyg_dagnn.ops.backend import needs_plain_torch

MAX_DENSITY = 0.4  # above this, a dense product is as fast


class Constant:
    """Within `with Constant(x)`, the non-zeros of x are found once.

    x stays what it is, so any model may get it. Layers that are handed this very
    tensor, unchanged, multiply by its matrix instead.
    """

    def __init__(self, x: Tensor | None) -> None:
        self.x, self.version = x, None if x is None else _version(x)
        self.weights: set[Tensor] = set()  # the parameters that it was multiplied by

    def __enter__(self) -> 'Constant':
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)

    @cached_property
    def matrix(self) -> CSR | None:
        """None if the dense product is the faster one, as it always is on a GPU."""
        x = self.x
        if x is None or x.dim() != 2 or x.requires_grad:
            return None
        if x.layout == torch.strided and not (
            x.is_cpu and x.count_nonzero() <= MAX_DENSITY * x.numel()
        ):
            return None
        return _as_matrix(x)


_CURRENT: ContextVar[Constant | None] = ContextVar('constant', default=None)
_PATTERNS = WeakIdKeyDictionary()  # an entry lives as long as its sparse tensor


def nonzeros(x: Tensor, weight: Tensor) -> CSR | None:
    """x as a matrix, if the kernels may and should multiply it by this weight."""
    if is_compiling() or x.requires_grad or needs_plain_torch(x):
        return None
    if x.shape[1:] != weight.shape[1:] or x.dtype != weight.dtype:
        return None
    constant = _CURRENT.get()
    if constant is None or x is not constant.x or _version(x) != constant.version:
        return None if x.layout == torch.strided else _as_matrix(x)
    if constant.matrix is not None and isinstance(weight, torch.nn.Parameter):
        constant.weights.add(weight)
    return constant.matrix


def _as_matrix(x: Tensor) -> CSR:
    """Where the entries are is found once for each tensor. Values are read anew."""
    dtype, coo = (
        torch.promote_types(x.dtype, torch.float32),
        x.layout == torch.sparse_coo,
    )
    in_order = x.is_coalesced() if coo else x.layout == torch.sparse_csr
    if not in_order or x.is_inference():
        return CSR.from_tensor(x, dtype)
    version, rowptr, col = _PATTERNS.get(x, (None, None, None))
    if version != x._version:
        with torch.inference_mode(False):
            matrix = CSR.from_tensor(x, dtype)
        _, rowptr, col = _PATTERNS[x] = (x._version, matrix.rowptr, matrix.col)
    return CSR(rowptr, col, x.values().to(dtype).contiguous(), x.size(1))


def _version(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version
