"""A batch straight from an `InMemoryDataset`: one gather for each attribute.

Nothing is kept between batches, so each one reads the data set as it is then.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.data.storage import N_KEYS, BaseStorage, EdgeStorage, NodeStorage

from pyg_dagnn.batching.assembly import Array, Assembly
from pyg_dagnn.batching.joining import Unusual
from pyg_dagnn.dispatch.modules import overrides


def whole_of(dataset: object) -> InMemoryDataset | None:
    """The data set under any `Subset`, if its graphs are just slices of its tensors."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    if not isinstance(dataset, InMemoryDataset) or hasattr(
        type(dataset), '__getitems__'
    ):
        return None
    if any(
        overrides(dataset, InMemoryDataset, name) for name in ('get', '__getitem__')
    ):
        return None
    cls = type(getattr(dataset, '_data', None))
    if (
        cls not in (Data, HeteroData)
        or dataset.transform is not None
        or dataset.len() == 1
    ):
        return None
    is_own = any(
        overrides(dataset._data, cls, name) for name in ('__inc__', '__cat_dim__')
    )
    return None if is_own else dataset


def gather(
    dataset: object,
    indices: Sequence[int],
    follow_batch: Collection[str],
    exclude_keys: Collection[str],
) -> Batch:
    """What `Batch.from_data_list` gives for these graphs."""
    if (whole := whole_of(dataset)) is None:
        raise Unusual
    graphs = _numbers(dataset, whole, indices)
    data = whole._data
    parts = {store._key: _Part(whole, store, graphs) for store in data.stores}
    _check_cached(whole, graphs, parts)
    out = Assembly(data, len(graphs), follow_batch)
    for store, part in zip(out.batch.stores, parts.values()):
        for key in part.ranges:
            if key not in exclude_keys:
                part.add(key, out, store, _steps(key, part, parts))
        if part.num_nodes is not None and 'num_nodes' not in exclude_keys:
            out.add_num_nodes(store, part.num_nodes)
        if isinstance(store, NodeStorage):
            out.add_batch_vector(store, part.counts())
    return out.batch


class _Part:
    """Where some graphs lie in the attributes of one store."""

    def __init__(
        self, dataset: InMemoryDataset, store: BaseStorage, graphs: Array
    ) -> None:
        self.store = store
        self.graphs = graphs
        self.ranges: dict[str, tuple[Array, Array]] = {}  # starts and sizes
        self.dims: dict[str, int] = {}  # of the tensors
        slices = (
            dataset.slices if store._key is None else dataset.slices.get(store._key)
        )
        if slices is None:
            raise Unusual
        for key, offsets in slices.items():
            if key not in store._mapping and store._key is None:
                continue
            value = store._mapping.get(key)
            if 'batch' in key or key == 'ptr' or not _is_usual(value, offsets):
                raise Unusual
            offsets = offsets.numpy()
            starts = offsets[graphs]
            self.ranges[key] = starts, offsets[graphs + 1] - starts
            if isinstance(value, Tensor):
                self.dims[key] = dataset._data.__cat_dim__(key, value, store)
        given = store.__dict__.get('_num_nodes')
        self.num_nodes = None if given is None else [given[g] for g in graphs.tolist()]

    def counts(self) -> Array:
        """Each graph's nodes, where PyG's way to find them is the plain one."""
        if self.num_nodes is not None:
            return np.array(self.num_nodes, np.int64)
        key = next((key for key in self.dims if key in N_KEYS), None)
        if key not in ('x', 'pos'):
            raise Unusual
        return self.ranges[key][1]

    def add(
        self, key: str, out: Assembly, store: BaseStorage, steps: Array | None
    ) -> None:
        value, (starts, sizes) = self.store[key], self.ranges[key]
        if key not in self.dims:
            names = [value[g] for g in self.graphs.tolist()]
            out.add(store, key, names, torch.arange(len(names) + 1), None)
            return
        if steps is not None and (
            value.dtype != torch.int64 or not _fits(value, steps)
        ):
            raise Unusual
        places = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
        places += np.arange(len(places))
        dim, index = self.dims[key], torch.from_numpy(places)
        if dim == 0:
            joined = value.index_select(0, index)
        else:  # where `index_select` goes number by number
            joined = value.gather(dim, index.expand(*value.shape[:-1], -1))
        out.add_tensor(store, key, joined, dim, sizes, steps)

    def matches(self, stores: Sequence[BaseStorage], chosen: Array) -> bool:
        """Whether these stores of the chosen graphs are still views of the whole."""
        mappings = [store._mapping for store in stores]
        keys = [*self.ranges, *['num_nodes'] * (self.num_nodes is not None)]
        if any(list(mapping) != keys for mapping in mappings):
            return False
        for key in keys:
            values = [mapping[key] for mapping in mappings]
            if key in self.dims:
                if not self._are_views(key, values, chosen):
                    return False
            else:
                whole = self.store._num_nodes if key == 'num_nodes' else self.store[key]
                if any(v is not whole[g] for v, g in zip(values, self.graphs[chosen])):
                    return False
        return True

    def _are_views(self, key: str, values: list[Tensor], chosen: Array) -> bool:
        whole, dim = self.store[key], self.dims[key]
        starts, sizes = (each[chosen] for each in self.ranges[key])
        if set(map(type, values)) != {Tensor}:
            return False
        addresses = whole.data_ptr() + starts * whole.stride(dim) * whole.element_size()
        shapes = np.tile(whole.shape, (len(values), 1))
        shapes[:, dim] = sizes
        return (
            list(map(Tensor.data_ptr, values)) == (addresses * shapes.all(1)).tolist()
            and [list(value.shape) for value in values] == shapes.tolist()
            and set(map(Tensor.stride, values)) == {whole.stride()}
        )


def _numbers(dataset: object, whole: InMemoryDataset, indices: Sequence[int]) -> Array:
    while isinstance(dataset, Subset):
        indices, dataset = [dataset.indices[i] for i in indices], dataset.dataset
    own = whole.indices()
    graphs = np.array([own[i] for i in indices])
    if graphs.dtype != np.int64 or graphs.ndim != 1 or graphs.min() < 0:
        raise Unusual
    return graphs


def _is_usual(value: object, offsets: object) -> bool:
    """A dense tensor, or a string for each graph."""
    if type(offsets) is not Tensor or offsets.dim() != 1 or not offsets.is_cpu:
        return False
    if type(value) is Tensor:
        return value.is_cpu and value.layout == torch.strided and not value.is_nested
    return type(value) is list and type(value[0]) is str


def _steps(key: str, part: _Part, parts: Mapping[object, _Part]) -> Array | None:
    """The `__inc__` of `Data` and of `HeteroData`, for all the graphs at once."""
    kind = part.store._key
    if key not in part.dims:
        return None
    if kind is None:
        is_index = isinstance(part.store, EdgeStorage) and (
            'index' in key or key == 'face'
        )
        return part.counts() if is_index else None
    if not isinstance(part.store, EdgeStorage) or 'index' not in key:
        return None
    if not {kind[0], kind[-1]} <= parts.keys():
        raise Unusual
    return np.stack([parts[kind[0]].counts(), parts[kind[-1]].counts()], 1)[..., None]


def _fits(value: Tensor, steps: Array) -> bool:
    return steps.ndim == 1 or value.shape[:-1] == (2,)


def _check_cached(
    dataset: InMemoryDataset, graphs: Array, parts: Mapping[object, _Part]
) -> None:
    """PyG keeps each graph that was asked for, and a user may have changed that one."""
    if not (cache := getattr(dataset, '_data_list', None)):
        return
    cached = [cache[g] for g in graphs.tolist()]
    chosen = np.flatnonzero([graph is not None for graph in cached])
    kept = [graph for graph in cached if graph is not None]
    if not set(map(type, kept)) <= {type(dataset._data)}:
        raise Unusual
    stores = [graph.stores for graph in kept]
    if any(len(each) != len(parts) for each in stores):
        raise Unusual
    for part, same in zip(parts.values(), zip(*stores)):
        if not part.matches(same, chosen):
            raise Unusual
