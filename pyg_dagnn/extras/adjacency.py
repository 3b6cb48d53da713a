"""`ToSparseTensor()` gives torch's CSR, as it does without torch-sparse.

It gives a `SparseTensor` once the user's code has imported torch_sparse. Scripts in
OGB's style never do, and still call its methods. So an `adj_t` turns into a
`SparseTensor` at the first call that only one of those can answer.
"""

import copy
import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.typing import SparseStorage, SparseTensor
from torch_geometric.utils import sort_edge_index

from pyg_dagnn import internals
from pyg_dagnn.extras.finder import Finder

Method = Callable[..., object]
_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
# Methods of both classes. The first give the same matrix again. The others fail on many
# of torch's sparse tensors.
_CARRIED = 'clone cpu cuda detach double float half t to'
_SHARED = """__add__ __getitem__ __mul__ __radd__ __rmul__ add coalesce index_select
    masked_select matmul max mean min mul narrow permute select sum"""


class Adjacency(Tensor):
    """A plain sparse tensor to torch, and in a pickle."""

    __torch_function__ = internals.NO_OVERRIDE  # type: ignore[assignment]

    is_default = False  # whether the real torch-sparse would have made a `SparseTensor`
    make: Callable[[], SparseTensor] | None = None  # unless its entries tell all
    converted: SparseTensor | None = None

    def as_sparse_tensor(self) -> SparseTensor:
        if self.converted is None:
            self.converted = self._as_given()
        return self.converted

    def _as_given(self) -> SparseTensor:
        if self.make is not None:
            return self.make()
        entries = self.to_sparse_coo().coalesce()
        value, sizes = entries.values(), self.shape[:2]
        return SparseTensor.from_edge_index(
            entries.indices(), None if _are_ones(value) else value, tuple(sizes)
        )

    @property
    def storage(self) -> SparseStorage:
        return self.as_sparse_tensor().storage

    def __getattr__(self, name: str) -> Method:
        if name.startswith('_') or not hasattr(SparseTensor, name):
            raise AttributeError(f"'Tensor' object has no attribute '{name}'")
        return functools.partial(self._as_sparse_method, name)

    def _as_sparse_method(self, name: str, *args: object, **kwargs: object) -> object:
        matrix = self.as_sparse_tensor()
        out = getattr(matrix, name)(*args, **kwargs)
        if name.endswith('_'):  # a variable may still hold this tensor
            edited = matrix.to_torch_sparse_coo_tensor().coalesce()
            edited = edited.to_sparse_csr() if edited.dim() == 2 else edited
            if not internals.swap(self, edited):
                raise RuntimeError(f'Import torch_sparse before you call {name}.')
        return out

    def _plain(self) -> Tensor:
        return Tensor.detach(self).requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: int) -> object:  # type: ignore[override]
        if self.converted is not None:
            return copy.copy, (self.converted,)
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        return self.clone()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._plain())


def _carried(name: str) -> Method:
    def method(self: Adjacency, *args: object, **kwargs: object) -> object:
        if self.converted is not None:
            return getattr(self.converted, name)(*args, **kwargs)
        out = getattr(Tensor, name)(self, *args, **kwargs)
        if out is not self:
            out.__class__, out.is_default = Adjacency, self.is_default
            if (make := self.make) is not None:
                out.make = lambda: getattr(make(), name)(*args, **kwargs)
        return out

    return method


def _shared(name: str) -> Method:
    def method(self: Adjacency, *args: object, **kwargs: object) -> object:
        if self.converted is None:
            try:
                return getattr(Tensor, name)(self, *args, **kwargs)
            except (IndexError, RuntimeError, TypeError):
                getattr(self._as_given(), name)(*args, **kwargs)  # which may fail too
        return getattr(self.as_sparse_tensor(), name)(*args, **kwargs)

    return method


for _name in _CARRIED.split():
    setattr(Adjacency, _name, _carried(_name))
for _name in _SHARED.split():
    setattr(Adjacency, _name, _shared(_name))


def install(finder: Finder) -> None:
    pygs_forward = ToSparseTensor.forward

    @functools.wraps(pygs_forward)
    def forward(self: ToSparseTensor, data: BaseData) -> BaseData:
        if self.layout is not None or finder.has_user_imported_sparse:
            return pygs_forward(self, data)
        stores = [store for store in data.edge_stores if 'edge_index' in store]
        given = [(store['edge_index'], store.get(self.attr)) for store in stores]
        in_torch = copy.copy(self)
        in_torch.layout = torch.sparse_csr
        data = pygs_forward(in_torch, data)
        for store, (edge_index, weight) in zip(stores, given):
            _mark(store['adj_t'], edge_index, weight)
        return data

    def adj_t(store: BaseStorage) -> object:
        """Also for one that has lost its class, in a file or in a batch."""
        if 'adj_t' not in store:
            raise AttributeError('adj_t')
        x, is_imported = store['adj_t'], finder.has_user_imported_sparse
        if type(x) is Adjacency:
            if x.converted is not None or (x.is_default and is_imported):
                x = store['adj_t'] = x.as_sparse_tensor()
        elif type(x) is Tensor and x.layout in _LAYOUTS and not is_imported:
            x.__class__ = Adjacency
        return x

    ToSparseTensor.forward = forward
    BaseStorage.adj_t = property(adj_t)
    finder.hide_sparse()


def _mark(adj_t: Adjacency, edge_index: Tensor, weight: Tensor | None) -> None:
    """torch's matrix has merged repeated edges, and has ones if it had no weights."""
    has_repeats = len(adj_t.values()) != edge_index.size(1)
    adj_t.__class__, adj_t.is_default = Adjacency, True
    if has_repeats or (weight is not None and _are_ones(weight)):
        weight = None if weight is None else weight.clone()
        sizes = adj_t.size(0), adj_t.size(1)
        adj_t.make = functools.partial(_of_edges, edge_index, weight, sizes)


def _of_edges(
    index: Tensor, weight: Tensor | None, sizes: tuple[int, int]
) -> SparseTensor:
    index, weight = sort_edge_index(index, weight, sort_by_row=False)
    return SparseTensor.from_edge_index(index.flip(0), weight, sizes, is_sorted=True)


def _are_ones(value: Tensor) -> bool:
    return value.dim() == 1 and bool((value == 1).all())
