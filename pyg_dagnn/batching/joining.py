"""A batch from a list of graphs, which may have changed since the last one."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.collate import _collate
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage, NodeStorage

from pyg_dagnn.batching.assembly import Array, Assembly


class Unusual(Exception):
    """PyG has to collate these graphs, or to raise its error."""


def join(
    graphs: Sequence[BaseData],
    follow_batch: Collection[str],
    exclude_keys: Collection[str],
) -> Batch:
    """What `Batch.from_data_list` gives."""
    if isinstance(graphs[0], Batch) or len(set(map(type, graphs))) > 1:
        raise Unusual
    out = Assembly(graphs[0], len(graphs), follow_batch)
    if len({len(graph.stores) for graph in graphs}) > 1:
        raise Unusual
    for store, *stores in zip(out.batch.stores, *(graph.stores for graph in graphs)):
        if any(each._key != store._key for each in stores):
            raise Unusual
        mappings = [each._mapping for each in stores]
        for key in mappings[0]:
            if key in exclude_keys or key == 'ptr':
                continue
            values = [mapping[key] for mapping in mappings]
            if key == 'num_nodes':
                out.add_num_nodes(store, values)
            elif not _add_tensors(out, store, key, values, graphs, stores):
                out.add(store, key, *_collate(key, values, graphs, stores, True))
        if isinstance(stores[0], NodeStorage) and stores[0].can_infer_num_nodes:
            out.add_batch_vector(
                store, np.array([int(s.num_nodes or 0) for s in stores])
            )
    return out.batch


def _add_tensors(
    out: Assembly,
    store: BaseStorage,
    key: str,
    values: list[Tensor],
    graphs: Sequence[BaseData],
    stores: Sequence[BaseStorage],
) -> bool:
    """Join them first and raise them once, if they are plain tensors."""
    first = values[0]
    if isinstance(first, Tensor) and not first.is_cpu:
        raise Unusual  # and `batch` goes to its device
    if (
        set(map(type, values)) != {Tensor}
        or first.layout != torch.strided
        or first.is_nested
    ):
        return False
    dim = graphs[0].__cat_dim__(key, first, stores[0])
    if dim is None or first.dim() == 0:
        values, dim = [value.unsqueeze(0) for value in values], dim or 0
    joined = torch.cat(values, dim)
    given = [g.__inc__(key, value, s) for g, value, s in zip(graphs, values, stores)]
    steps: Array | None
    if set(map(type, given)) == {int}:
        steps = np.array(given) if any(given[:-1]) else None
    elif _are_pairs(given) and joined.shape[:-1] == (2,) and dim % 2 == 1:
        steps = torch.stack(given).numpy()
    else:
        return False
    if steps is not None and joined.dtype != torch.int64:
        return False  # PyG may promote them
    sizes = np.array([value.shape[dim] for value in values])
    out.add_tensor(store, key, joined, dim, sizes, steps)
    return True


def _are_pairs(steps: Sequence[object]) -> bool:
    """One for the sources and one for the targets."""
    return all(
        isinstance(step, Tensor) and step.shape == (2, 1) and step.dtype == torch.int64
        for step in steps
    )
