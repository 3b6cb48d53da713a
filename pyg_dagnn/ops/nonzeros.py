"""Features as a sparse matrix, for the kernels that visit only their non-zeros."""

from contextvars import ContextVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from pyg_dagnn import cost
from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.recall import hold
from pyg_dagnn.modes import is_compiling, needs_plain_torch
from pyg_dagnn.ops.cpu import compress


class Constant:
    """Within `with Constant(x)`, layers that are handed x multiply by its matrix.

    x stays what it is, so any model may get it. It is scanned at each use, unless the
    owner has said that nothing can change it for now.
    """

    def __init__(self, x: Tensor | None) -> None:
        self.x = x
        self.weights: set[Tensor] = set()  # the parameters that it was multiplied by
        self.renew(is_safe=False)

    def renew(self, is_safe: bool) -> None:
        """Forget the last scan. If x `is_safe`, the next one lasts until then."""
        self._is_safe = is_safe
        self._scans: list[CSR | None] = []

    def __enter__(self) -> 'Constant':
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)

    def holds(self, x: Tensor) -> bool:
        """Whether this is x, or what `detach` makes of it, as a checkpoint does."""
        if self.x is None:
            return False
        return x is self.x or (
            _can_scan(x) and _can_scan(self.x) and x.is_set_to(self.x)
        )

    def matrix(self) -> CSR | None:
        if self.x is not None and not (self._is_safe and self._scans):
            self._scans = [_compressed(self.x, cost.SPARSE)]
        return self._scans[0] if self._scans else None


class Findings:
    """What became of the features during a call, for `routes` and the next call."""

    are_sparse = False
    has_large_graph = False
    reason: str | None = None  # why the first that were looked at are not


FINDINGS: ContextVar[Findings | None] = ContextVar('findings', default=None)
_CURRENT: ContextVar[Constant | None] = ContextVar('constant', default=None)
_SCANNED: WeakValueDictionary[object, CSR] = WeakValueDictionary()  # by shape and type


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
        matrix = constant.matrix()
        if matrix is not None and isinstance(weight, torch.nn.Parameter):
            constant.weights.add(weight)
        return _reported(matrix, cost.SPARSE)
    route = cost.SPARSE if p else cost.SPARSE_ONCE
    if x.layout != torch.strided:
        return _reported(_compressed(x, route), route)
    return _reported(_scanned(x, route), route) if looks_sparse(x) else None


def is_finite(matrix: CSR) -> bool:
    return bool(matrix.value.sum().isfinite())


def looks_sparse(x: Tensor) -> bool:
    """Whether a dense x is worth a scan, by a few of its rows."""
    if not cost.pays(cost.SCAN, x.numel()):
        return False
    if x.requires_grad:
        _report('the features need gradients')
    elif not _can_scan(x):
        _report('the features are not a matrix of float32 or float64 on a CPU')
    elif not cost.pays(cost.SPARSE, compress.sampled_density(x)):
        _report(cost.SPARSE.otherwise)
    else:
        return True
    return False


def _reported(matrix: CSR | None, route: cost.Threshold) -> CSR | None:
    _report(route.otherwise if matrix is None else None)
    return matrix


def _report(reason: str | None) -> None:
    """None says that they ran sparse. Of several reasons, the first is kept."""
    if (findings := FINDINGS.get()) is not None:
        findings.are_sparse |= reason is None
        findings.reason = findings.reason or reason


def _scanned(x: Tensor, route: cost.Threshold) -> CSR | None:
    """A matrix that is still held will do, if each number of x agrees with it."""
    matrix = _SCANNED.get(key := (x.shape, x.dtype))
    if matrix is None or not compress.is_equal(x, matrix):
        with torch.inference_mode(False):  # a later training step may save it
            matrix = _compressed(x, route)
    if matrix is None or not cost.pays(route, len(matrix.col) / x.numel()):
        return None
    # A checkpoint's second run may find that x needs gradients, and not scan it.
    matrix.was_dense = True
    _SCANNED[key] = matrix
    return hold(matrix)


def _compressed(x: Tensor, route: cost.Threshold) -> CSR | None:
    if x.dim() != 2:
        return None
    if x.layout != torch.strided:
        return CSR.from_tensor(x, torch.promote_types(x.dtype, torch.float32))
    return compress.nonzeros(x, route.most) if _can_scan(x) else None


def _can_scan(x: Tensor) -> bool:
    """On a GPU, and in half precision, the dense product is the faster one."""
    wide = x.dtype in (torch.float32, torch.float64)
    has_numbers = type(x).__torch_dispatch__ is Tensor.__torch_dispatch__
    dense = has_numbers and x.layout == torch.strided
    return wide and dense and x.is_cpu and x.dim() == 2
