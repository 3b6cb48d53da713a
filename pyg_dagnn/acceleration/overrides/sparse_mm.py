"""A sparse matrix times a dense one: `torch.spmm`, `torch.sparse.mm` and `@`.

torch's own gradient is such a product too, with the transpose.
"""

from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pyg_dagnn import cost, internals
from pyg_dagnn.imports import import_pyg

if TYPE_CHECKING:
    from pyg_dagnn.graph import CSR

# Our copy of a matrix lives as long as the memory of its values.
_HELD: WeakKeyDictionary[torch.UntypedStorage, 'CSR'] = WeakKeyDictionary()


def mm(a: Tensor, x: Tensor) -> Tensor | None:
    return _product(a, x, a.layout == torch.sparse_csc) if _fits(a, x) else None


def addmm(
    start: Tensor, a: Tensor, x: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor | None:
    """As `torch.sparse.mm` calls it."""
    is_plain = start.layout == torch.strided and start.dtype == x.dtype and start.is_cpu
    if (beta, alpha) != (0, 1) or not is_plain:
        return None
    return mm(a, x) if start.shape == (*a.shape[:1], *x.shape[1:]) else None


def mm_reduce(a: Tensor, x: Tensor, reduce: str) -> tuple[Tensor, Tensor] | None:
    """`torch.sparse.mm` with `reduce`, as PyG calls it. A sum has no argmax."""
    if reduce not in ('sum', 'mean') or a.layout != torch.sparse_csr or not _fits(a, x):
        return None
    if (out := _product(a, x, False, reduce == 'mean')) is None:
        return None
    return out, a.col_indices().new_empty(0)


def mm_reduce_backward(
    a: Tensor, grad: Tensor, x: Tensor, reduce: str, _: Tensor, wanted: list[bool]
) -> tuple[None, Tensor] | None:
    if reduce not in ('sum', 'mean') or wanted[0] or not _fits(a.t(), grad):
        return None
    out = _product(a.t(), grad, True, reduce == 'mean')
    return None if out is None else (None, out)


def _fits(a: Tensor, x: Tensor) -> bool:
    if a.layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        return False
    if x.layout != torch.strided or not x.is_cpu or x.dtype != a.dtype:
        return False
    if (a.dim(), a.dense_dim(), x.dim()) != (2, 0, 2) or a.size(1) != x.size(0):
        return False
    if x.dtype not in (torch.float32, torch.float64) or x.numel() == 0:
        return False
    entries, channels = internals.entries(a), x.size(1)
    if a.layout == torch.sparse_csr:
        return cost.pays(cost.CSR_PRODUCT, entries * (channels - cost.EDGE))
    return cost.pays(cost.COO_PRODUCT, entries * (channels + cost.EDGE))


def _product(
    a: Tensor, x: Tensor, is_transposed: bool, mean: bool = False
) -> Tensor | None:
    import_pyg()
    from pyg_dagnn.graph import CSR, recall
    from pyg_dagnn.ops import hops

    if a.layout == torch.sparse_coo:
        (row, col), value = (
            internals.uncoalesced_indices(a),
            internals.uncoalesced_values(a),
        )
        matrix = recall.find(('coo', a.shape[::-1]), (col, row, value))
        is_transposed = matrix is not None
        key, parts = ('coo', a.shape), (row, col, value)
        build = partial(CSR.from_entries, shape=(a.size(0), a.size(1)), dtype=a.dtype)
    else:
        a, matrix = a.t() if is_transposed else a, None
        key, parts = ('csr', a.shape), (a.crow_indices(), a.col_indices(), a.values())
        build = partial(CSR.from_rows, cols=a.size(1))
    if not isinstance(matrix, CSR):
        try:
            matrix = _HELD[parts[-1].untyped_storage()] = recall.recall(
                key, parts, build
            )
        except (IndexError, ValueError):
            return None  # torch has its own answer to bad indices
    return hops.product(
        matrix.derive(CSR.averaged) if mean else matrix, x, is_transposed
    )
