"""torch-sparse's `SparseTensor`, and the functions beside it.

A function in these files whose first parameter is `src` is also a method.
"""

import inspect
import sys
from functools import partialmethod

import torch

from . import (
    arithmetic,
    casting,
    convert,
    describe,
    diag,
    operators,
    reduce,
    sampling,
    slicing,
    storage,
    tensor,
)
from . import matmul as products
from .arithmetic import add, add_, add_nnz, add_nnz_, mul, mul_, mul_nnz, mul_nnz_
from .cat import cat
from .diag import fill_diag, get_diag, remove_diag, set_diag
from .functional import (
    coalesce,
    eye,
    from_scipy,
    from_torch_sparse,
    spadd,
    spmm,
    spspmm,
    to_scipy,
    to_torch_sparse,
    transpose,
)
from .matmul import matmul
from .reduce import max, mean, min, sum
from .sampling import (
    partition,
    random_walk,
    reverse_cuthill_mckee,
    saint_subgraph,
    sample,
    sample_adj,
)
from .slicing import (
    __narrow_diag__,
    index_select,
    index_select_nnz,
    masked_select,
    masked_select_nnz,
    narrow,
    permute,
    select,
    t,
)
from .storage import SparseStorage
from .tensor import SparseTensor

__version__ = '0.6.18'

_OPERATORS = {
    '__add__': add,
    '__radd__': add,
    '__iadd__': add_,
    '__mul__': mul,
    '__rmul__': mul,
    '__imul__': mul_,
    '__matmul__': matmul,
}
_CONSTRUCTORS = (
    'eye from_scipy from_torch_sparse_coo_tensor from_torch_sparse_csr_tensor'
)
_TYPES = 'bfloat16 bool byte char double float half int long short'
# torch-sparse has a module for nearly each function, which people import from.
_MODULES = """add bandwidth coalesce eye index_select masked_select metis mul narrow
    permute rw saint sample select spadd spmm spspmm transpose"""


def _methods(*modules: object) -> dict[str, object]:
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if inspect.getmodule(function) is module
        and function.__code__.co_varnames[0] == 'src'
        and (name.startswith('__') or not name.startswith('_'))
    }


def _complete() -> None:
    shared = _methods(casting)
    for name in 'row', 'rowptr', *casting.CACHES:
        setattr(storage.Eager, f'has_{name}', partialmethod(casting.has, name))
    for name, method in shared.items():
        setattr(storage.Eager, name, method)

    methods = shared | _OPERATORS
    methods |= _methods(
        arithmetic, convert, describe, diag, products, reduce, sampling, slicing
    )
    for name in _CONSTRUCTORS.split():
        methods[name] = staticmethod(getattr(convert, name))
    for name in _TYPES.split():
        methods[name] = partialmethod(
            casting.type, getattr(torch.empty(0), name)().dtype
        )
    for name, method in methods.items():
        setattr(tensor.Eager, name, method)

    for name in _MODULES.split():
        sys.modules[f'{__name__}.{name}'] = sys.modules[__name__]


_complete()
