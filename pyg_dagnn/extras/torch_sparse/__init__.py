"""torch-sparse's `SparseTensor`, and the functions beside it.

A function in these files whose first parameter is `src` is also a method.
"""

import inspect
from functools import partialmethod

import torch

from pyg_dagnn.extras import names, torch_scatter
from pyg_dagnn.extras.finder import VERSIONS

from . import (
    arithmetic,
    casting,
    describe,
    diag,
    formats,
    operators,
    reduce,
    sampling,
    slicing,
    storage,
    tensor,
    utils,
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

__all__ = ['__narrow_diag__', '__version__', 'SparseStorage', 'SparseTensor']
__all__ += [n for n, x in vars().items() if inspect.isfunction(x) and n[0] != '_']
__all__ = [name for name in __all__ if name not in ('sample', 'sample_adj')]
__version__ = VERSIONS['torch_sparse']
cuda_version = -1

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
_MODULES = {
    'add': 'add add_ add_nnz add_nnz_ gather_csr',
    'bandwidth': 'reverse_cuthill_mckee permute',
    'cat': '',
    'coalesce': 'coalesce',
    'convert': 'from_scipy from_torch_sparse to_scipy to_torch_sparse',
    'diag': '',
    'eye': 'eye',
    'index_select': 'index_select index_select_nnz gather_csr get_layout',
    'masked_select': 'masked_select masked_select_nnz get_layout',
    'metis': 'partition permute weight2metis',
    'mul': 'mul mul_ mul_nnz mul_nnz_ gather_csr',
    'narrow': 'narrow __narrow_diag__',
    'permute': 'permute',
    'reduce': 'segment_csr',
    'rw': 'random_walk',
    'saint': 'saint_subgraph',
    'sample': 'sample sample_adj',
    'select': 'select narrow',
    'spadd': 'spadd coalesce',
    'spmm': 'spmm scatter_add',
    'spspmm': 'spspmm matmul',
    'storage': 'index_sort is_shared scatter_add segment_csr share_memory_',
    'tensor': 'cpu cuda get_layout is_shared segment_csr share_memory_ to',
    'transpose': 't transpose',
}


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
        arithmetic, formats, describe, diag, products, reduce, sampling, slicing
    )
    for name in _CONSTRUCTORS.split():
        methods[name] = staticmethod(getattr(formats, name))
    for name in _TYPES.split():
        methods[name] = partialmethod(
            casting.type, getattr(torch.empty(0), name)().dtype
        )
    for name, method in methods.items():
        setattr(tensor.Eager, name, method)

    storage.Eager.empty = staticmethod(_empty_storage)  # type: ignore[attr-defined]
    storage.Eager.sparse_reshape = _reshaped_storage  # type: ignore[attr-defined]
    vars(tensor).update(from_scipy=formats.from_scipy, to_scipy=formats.to_scipy)
    modules = {m: f'{n} SparseStorage SparseTensor' for m, n in _MODULES.items()}
    modules |= {'testing': names.TESTING, 'typing': 'WITH_INDEX_SORT WITH_PYG_LIB'}
    names.add_modules(
        __name__,
        modules,
        names.testing(torch.float16, torch.bfloat16),
        names.lacking('weight2metis'),
        dict.fromkeys(['WITH_INDEX_SORT', 'WITH_PYG_LIB'], True),
        globals(),
        *map(vars, (storage, casting, utils, torch_scatter)),
    )


def _empty_storage() -> SparseStorage:
    index = torch.empty(0, dtype=torch.int64)
    return SparseStorage(index, None, index, None, (0, 0))


def _reshaped_storage(src: SparseStorage, rows: int, cols: int) -> SparseStorage:
    return slicing.sparse_reshape(SparseTensor.from_storage(src), rows, cols).storage


_complete()
