"""A batch from a list of graphs, which may have changed since the last one."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.collate import _collate
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage, NodeStorage

from pyg_dagnn.batching import rules
from pyg_dagnn.batching.assembly import Assembly
from pyg_dagnn.batching.rules import Unusual
from pyg_dagnn.jit.compiler import Array


def join(
    graphs: Sequence[BaseData],
    follow_batch: Collection[str],
    exclude_keys: Collection[str],
) -> Batch:
    """What `Batch.from_data_list` gives."""
    if isinstance(graphs[0], Batch) or len(set(map(type, graphs))) > 1:
        raise Unusual
    by_type: dict[object, list[BaseStorage]] = defaultdict(list)
    for graph in graphs:
        for store in graph.stores:
            by_type[store._key].append(store)
    if any(len(stores) != len(graphs) for stores in by_type.values()):
        raise Unusual
    is_plain = rules.apply_to(graphs[0])
    nodes = functools.cache(lambda kind: _node_counts(by_type[kind], is_plain))

    out = Assembly(graphs[0], len(graphs), follow_batch)
    for store in out.batch.stores:
        stores = by_type[store._key]
        mappings = [each._mapping for each in stores]
        for key in mappings[0]:
            if key in exclude_keys or key == 'ptr':
                continue
            values = [mapping[key] for mapping in mappings]
            if key == 'num_nodes':
                out.add_num_nodes(store, values)
                continue
            try:
                by_rule = nodes if is_plain and 'batch' not in key else None
                out.add_tensor(
                    store, key, *_joined(key, values, graphs, stores, by_rule)
                )
            except Unusual:
                if isinstance(values[0], Tensor) and not values[0].is_cpu:
                    raise  # and `batch` goes to its device
                out.add(store, key, *_collate(key, values, graphs, stores, True))
        if isinstance(store, NodeStorage) and stores[0].can_infer_num_nodes:
            out.add_batch_vector(store, nodes(store._key))
    return out.batch


def _joined(
    key: str,
    values: list[Tensor],
    graphs: Sequence[BaseData],
    stores: Sequence[BaseStorage],
    nodes: Callable[[str | None], Array] | None,
) -> tuple[Tensor, int, Array, Array | None]:
    """The tensors as one, their dimension and sizes, and each graph's `__inc__`."""
    if not _are_dense(values):
        raise Unusual
    dim = graphs[0].__cat_dim__(key, values[0], stores[0])
    if dim is None or values[0].dim() == 0:
        values, dim = [value.unsqueeze(0) for value in values], dim or 0
    if nodes is None:
        steps = _own_steps(key, values, graphs, stores)
    else:
        steps = rules.steps(stores[0], key, nodes)
    sizes = np.array([value.shape[dim] for value in values])
    return torch.cat(values, dim), dim, sizes, steps


def _are_dense(values: list[Tensor]) -> bool:
    if set(map(type, values)) != {Tensor}:
        return False
    first = values[0]
    return first.is_cpu and first.layout == torch.strided and not first.is_nested


def _node_counts(stores: Sequence[BaseStorage], is_plain: bool) -> Array:
    if not stores:
        raise Unusual
    mappings = [store._mapping for store in stores]
    key = rules.node_key(mappings[0]) if 'num_nodes' not in mappings[0] else None
    if is_plain and key and len(set(map(tuple, mappings))) == 1:
        values = [mapping[key] for mapping in mappings]
        if _are_dense(values):
            return np.array([value.shape[0] for value in values])
    counts = [store.num_nodes for store in stores]
    if set(map(type, counts)) != {int}:
        raise Unusual
    return np.array(counts)


def _own_steps(
    key: str,
    values: list[Tensor],
    graphs: Sequence[BaseData],
    stores: Sequence[BaseStorage],
) -> Array | None:
    """A number for each graph, or one for its sources and one for its targets."""
    given = [g.__inc__(key, value, s) for g, value, s in zip(graphs, values, stores)]
    kinds = set(map(type, given))
    if kinds == {int}:
        return np.array(given) if any(given[:-1]) else None
    if kinds == {Tensor} and {(x.shape, x.dtype) for x in given} == {
        ((2, 1), torch.int64)
    }:
        return torch.stack(given).numpy()
    raise Unusual
