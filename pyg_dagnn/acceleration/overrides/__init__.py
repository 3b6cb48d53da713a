"""Our kernels for torch's own operators, below autograd, which so stays torch's.

A registration is for the whole process. So a row acts only while `ACTIVE` says so:
during an accelerated model's call, and always under `pyg-dagnn run`. Only there is
PyG's `negative_sampling` taken over too.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from pyg_dagnn import internals
from pyg_dagnn.acceleration.overrides import bernoulli, sparse_mm


class Override(NamedTuple):
    operator: str
    key: str
    function: Callable[..., object]  # None from it leaves the call to torch's kernel


_COO, _CSR = 'SparseCPU', 'SparseCsrCPU'
OVERRIDES = [
    Override('bernoulli_.float', 'CPU', bernoulli.bernoulli_),
    Override('mm', _COO, sparse_mm.mm),
    Override('mm', _CSR, sparse_mm.mm),
    Override('addmm', _COO, sparse_mm.addmm),
    Override('addmm', _CSR, sparse_mm.addmm),
    Override('_sparse_mm_reduce_impl', _CSR, sparse_mm.mm_reduce),
    Override('_sparse_mm_reduce_impl_backward', _CSR, sparse_mm.mm_reduce_backward),
]
ACTIVE: ContextVar[bool] = ContextVar('active')  # holds the call's option `dropout`
_is_everywhere = False


def enable_everywhere() -> None:
    global _is_everywhere
    _is_everywhere = True
    register()


@functools.cache
def register() -> None:
    for row in OVERRIDES:
        internals.register(row.operator, row.key, _kernel(row))


def _kernel(row: Override) -> Callable[..., object]:
    torchs = internals.own_kernel(row.operator, row.key)
    is_dropout = row.function is bernoulli.bernoulli_

    @internals.without_dynamo
    def kernel(keys: internals.Keys, *args: object, **kwargs: object) -> object:
        dropout = ACTIVE.get(_is_everywhere or None)
        is_active = dropout if is_dropout else dropout is not None
        with internals.without_overrides():
            out = row.function(*args, **kwargs) if is_active else None
            return torchs(keys, *args, **kwargs) if out is None else out

    return kernel
