"""A batch straight from an `InMemoryDataset`: one gather for each attribute.

Nothing is kept between batches, so each one reads the data set as it is then.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.data.storage import BaseStorage, NodeStorage

from pyg_dagnn.batching import kernels, rules
from pyg_dagnn.batching.assembly import Assembly
from pyg_dagnn.batching.rules import Unusual
from pyg_dagnn.jit.buffers import can_view, view
from pyg_dagnn.jit.compiler import Array
from pyg_dagnn.plain import overrides

_GETTERS = ('get', '__getitem__')


def whole_of(dataset: object) -> InMemoryDataset | None:
    """The data set under any `Subset`, if its graphs are just slices of its tensors."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    if not isinstance(dataset, InMemoryDataset) or '_data' not in vars(dataset):
        return None
    has_own = any(overrides(dataset, InMemoryDataset, name) for name in _GETTERS)
    if has_own or hasattr(type(dataset), '__getitems__'):
        return None
    data, is_sliced = dataset._data, dataset.slices is not None
    is_plain = type(data) in (Data, HeteroData) and rules.apply_to(data)
    return dataset if is_plain and is_sliced and dataset.transform is None else None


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

    def nodes(kind: str | None) -> Array:
        if kind not in parts:
            raise Unusual
        return parts[kind].node_counts()

    out = Assembly(data, len(graphs), follow_batch)
    for store, part in zip(out.batch.stores, parts.values()):
        for key, (_, sizes) in part.ranges.items():
            if key in exclude_keys:
                continue
            if key in part.dims:
                steps = rules.steps(store, key, nodes)
                out.add_tensor(
                    store, key, part.joined(key), part.dims[key], sizes, steps
                )
            else:
                names = [part.store[key][g] for g in graphs.tolist()]
                out.add(store, key, names, torch.arange(len(names) + 1), None)
        if part.num_nodes is not None and 'num_nodes' not in exclude_keys:
            out.add_num_nodes(store, part.num_nodes)
        if isinstance(store, NodeStorage):
            out.add_batch_vector(store, part.node_counts())
    return out.batch


class _Part:
    """Where some graphs lie in the attributes of one store."""

    def __init__(
        self, dataset: InMemoryDataset, store: BaseStorage, graphs: Array
    ) -> None:
        self.store = store
        self.graphs = graphs
        self.ranges: dict[str, tuple[Array, Array]] = {}  # all offsets, and our sizes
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
            if isinstance(value, Tensor):
                self.dims[key] = dataset._data.__cat_dim__(key, value, store)
            length = value.size(self.dims[key]) if key in self.dims else len(value)
            starts, sizes = view(offsets), np.empty(len(graphs), np.int64)
            if not kernels.measure(starts, graphs, length, sizes):
                raise Unusual
            self.ranges[key] = starts, sizes
        given = store.__dict__.get('_num_nodes')
        self.num_nodes = None if given is None else [given[g] for g in graphs.tolist()]

    def node_counts(self) -> Array:
        if self.num_nodes is not None:
            return np.array(self.num_nodes, np.int64)
        if (key := rules.node_key(self.dims)) is None:
            raise Unusual
        return self.ranges[key][1]

    def joined(self, key: str) -> Tensor:
        whole, (offsets, sizes) = self.store[key], self.ranges[key]
        shape, dim = list(whole.shape), self.dims[key] % whole.dim()
        shape[dim] = int(sizes.sum())
        if whole.requires_grad or not can_view(whole):  # such as some of x's columns
            first = offsets[self.graphs] - (sizes.cumsum() - sizes)
            places = first.repeat(sizes) + np.arange(shape[dim])
            return whole.index_select(dim, torch.from_numpy(places))
        out = whole.new_empty(shape)
        if out.numel():
            rows = math.prod(shape[:dim])
            unit = math.prod(shape[dim + 1 :]) * whole.itemsize
            source = view(whole).reshape(rows, -1).view(np.uint8)
            target = view(out).reshape(rows, -1).view(np.uint8)
            kernels.copy(source, offsets, self.graphs, unit, target)
        return out

    def matches(self, stores: Sequence[BaseStorage], chosen: Array) -> bool:
        """Whether these stores of the chosen graphs are still views of the whole."""
        mappings = [store._mapping for store in stores]
        keys = list(self.ranges)
        if self.num_nodes is not None:
            keys.append('num_nodes')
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
        offsets, sizes = self.ranges[key]
        starts, sizes = offsets[self.graphs[chosen]], sizes[chosen]
        if set(map(type, values)) != {Tensor}:
            return False
        addresses = whole.data_ptr() + starts * whole.stride(dim) * whole.element_size()
        shapes = np.tile(whole.shape, (len(values), 1))
        shapes[:, dim] = sizes
        addresses[~shapes.all(1)] = 0  # as torch has it for an empty tensor
        return (
            list(map(Tensor.data_ptr, values)) == addresses.tolist()
            and [list(value.shape) for value in values] == shapes.tolist()
            and set(map(Tensor.stride, values)) == {whole.stride()}
        )


def _numbers(dataset: object, whole: InMemoryDataset, indices: Sequence[int]) -> Array:
    while isinstance(dataset, Subset):
        indices, dataset = [dataset.indices[i] for i in indices], dataset.dataset
    own = whole.indices()
    graphs = np.array([own[i] for i in indices])
    if graphs.dtype != np.int64 or graphs.ndim != 1:
        raise Unusual
    return graphs


def _is_usual(value: object, offsets: object) -> bool:
    """A dense tensor, or a string for each graph."""
    if type(offsets) is not Tensor or offsets.dim() != 1 or not can_view(offsets):
        return False
    if type(value) is Tensor:
        return value.is_cpu and value.layout == torch.strided and not value.is_nested
    return type(value) is list and type(value[0]) is str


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
