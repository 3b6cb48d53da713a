"""PyG's `Batch`, from attributes that have been joined already."""

import copy
import functools
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.collate import _batch_and_ptr
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage

from pyg_dagnn.batching import kernels
from pyg_dagnn.batching.rules import Unusual
from pyg_dagnn.jit.buffers import view
from pyg_dagnn.jit.compiler import Array


class Assembly:
    """A batch of `count` graphs with the stores of `like`."""

    def __init__(
        self, like: BaseData, count: int, follow_batch: Collection[str]
    ) -> None:
        cls: type = type(like)
        is_plain = cls in (Data, HeteroData)
        self.batch = copy.copy(_empty(cls)) if is_plain else Batch(_base_cls=cls)
        self.batch.stores_as(like)
        self._slices: dict[object, object] = {}
        self._incs: dict[object, object] = {}
        self.batch._num_graphs = count
        self.batch._slice_dict = self._slices
        self.batch._inc_dict = self._incs
        self._count = count
        self._followed = follow_batch

    def add_tensor(
        self,
        store: BaseStorage,
        key: str,
        joined: Tensor,
        dim: int,
        sizes: Array,
        steps: Array | None,
    ) -> None:
        """Graph g has sizes[g] along `dim`, and raises all later ones by steps[g].

        `joined` is changed in place. `steps` is [graphs], or [graphs, 2, 1] for edges.
        """
        if steps is None:
            incs = torch.zeros(self._count, dtype=torch.int64, device='cpu')
            self.add(store, key, joined, _offsets(sizes), incs)
            return
        dim %= joined.dim()
        is_pair = joined.shape[:-1] == (2,) and dim == 1
        is_index = joined.dtype == torch.int64 and joined.is_contiguous()
        if not (is_index and (steps.ndim == 1 or is_pair)):
            raise Unusual
        before = steps.cumsum(0) - steps
        shape = (
            joined.shape[:dim].numel(),
            joined.size(dim),
            joined.shape[dim + 1 :].numel(),
        )
        kernels.shift(
            view(joined).reshape(shape), sizes, before.reshape(self._count, -1)
        )
        self.add(store, key, joined, _offsets(sizes), _owned(before))

    def add(
        self, store: BaseStorage, key: str, value: object, slices: object, incs: object
    ) -> None:
        store[key] = value
        for known, part in (self._slices, slices), (self._incs, incs):
            own = known if store._key is None else known.setdefault(store._key, {})
            own[key] = part  # type: ignore[index]
        if key not in self._followed:
            return
        if isinstance(slices, Tensor) and slices.dim() == 1:
            vectors = torch.repeat_interleave(slices.diff()), slices.clone()
        else:
            vectors = _batch_and_ptr(slices)
        store[f'{key}_batch'], store[f'{key}_ptr'] = vectors

    def add_num_nodes(self, store: BaseStorage, counts: Sequence[int]) -> None:
        store._num_nodes = counts
        store.num_nodes = sum(counts)

    def add_batch_vector(self, store: BaseStorage, counts: Array) -> None:
        store['batch'] = _owned(np.arange(self._count).repeat(counts))
        store['ptr'] = _offsets(counts)


@functools.cache
def _empty(cls: type[BaseData]) -> Batch:
    """PyG builds a class and reads a signature for each new batch."""
    return Batch(_base_cls=cls)


def _offsets(sizes: Array) -> Tensor:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=offsets[1:])
    return _owned(offsets)


def _owned(numbers: Array) -> Tensor:
    return torch.from_numpy(numbers).clone()
