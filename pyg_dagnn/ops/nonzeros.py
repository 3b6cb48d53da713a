"""Features as a sparse matrix, for the kernels that visit only their non-zeros."""

from contextvars import ContextVar
from functools import cached_property

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.tracing import is_compiling
from pyg_dagnn.ops.backend import needs_plain_torch
from pyg_dagnn.ops.cpu import compress

MAX_DENSITY = 0.4  # above this, a dense product is as fast
MAX_SCANNED_DENSITY = 0.12  # the same, if that one product has to pay for the scan
MIN_SCANNED_SIZE = 1 << 17  # numbers; fewer are multiplied before a scan has begun


class Constant:
    """Within `with Constant(x)`, x is trusted not to change, and is scanned once.

    x stays what it is, so any model may get it. Layers that are handed this very
    tensor multiply by its matrix instead.
    """

    def __init__(self, x: Tensor | None) -> None:
        self.x, self.version = x, None if x is None else _version(x)
        self.weights: set[Tensor] = set()  # the parameters that it was multiplied by

    def __enter__(self) -> 'Constant':
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)

    def holds(self, x: Tensor) -> bool:
        """Whether this is x, or what `detach` makes of it, as a checkpoint does."""
        if self.x is None or _version(x) != self.version:
            return False
        return x is self.x or (
            _can_scan(x) and _can_scan(self.x) and x.is_set_to(self.x)
        )

    @cached_property
    def matrix(self) -> CSR | None:
        return None if self.x is None else _compressed(self.x, MAX_DENSITY)


_CURRENT: ContextVar[Constant | None] = ContextVar('constant', default=None)


def nonzeros(x: Tensor, weight: Tensor | None = None, p: float = 0.0) -> CSR | None:
    """x as a matrix, if that is faster for dropout of p and a product with weight^T.

    The matrix is a copy, which later edits of x do not reach.
    """
    if is_compiling() or x.requires_grad or needs_plain_torch(x):
        return None
    if weight is not None and (x.shape[1:], x.dtype) != (
        weight.shape[1:],
        weight.dtype,
    ):
        return None
    constant = _CURRENT.get()
    if constant is not None and constant.holds(x):
        if constant.matrix is not None and isinstance(weight, torch.nn.Parameter):
            constant.weights.add(weight)
        return constant.matrix
    if x.layout == torch.strided and not looks_sparse(x):
        return None
    matrix = _compressed(x, MAX_DENSITY if p else MAX_SCANNED_DENSITY)
    if matrix is not None and x.layout == torch.strided:
        # A checkpoint's second run may find that x needs gradients, and not scan it.
        matrix.was_dense = True
    return matrix


def looks_sparse(x: Tensor) -> bool:
    """Whether a dense x is worth a scan, by a few of its rows."""
    if x.requires_grad or x.numel() < MIN_SCANNED_SIZE or not _can_scan(x):
        return False
    return compress.sampled_density(x) <= MAX_DENSITY


def _compressed(x: Tensor, max_density: float) -> CSR | None:
    if x.dim() != 2:
        return None
    if x.layout != torch.strided:
        return CSR.from_tensor(x, torch.promote_types(x.dtype, torch.float32))
    return compress.nonzeros(x, max_density) if _can_scan(x) else None


def _can_scan(x: Tensor) -> bool:
    """On a GPU, and in half precision, the dense product is the faster one."""
    wide = x.dtype in (torch.float32, torch.float64)
    has_numbers = type(x).__torch_dispatch__ is Tensor.__torch_dispatch__
    dense = has_numbers and x.layout == torch.strided
    return wide and dense and x.is_cpu and x.dim() == 2


def _version(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version
