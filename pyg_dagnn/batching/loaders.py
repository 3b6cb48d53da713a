"""Puts us into one of PyG's `DataLoader`s.

Each epoch gets a proxy of the loader, with the same sampler and generator. So the
loader keeps its `dataset` and `collate_fn`, and the data set is not touched.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch_geometric
from torch.utils.data import DataLoader, Dataset
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData
from torch_geometric.loader import dataloader as pyg_loader
from torch_geometric.loader.dataloader import Collater

from pyg_dagnn import internals
from pyg_dagnn.batching.gathering import gather, whole_of
from pyg_dagnn.batching.joining import join
from pyg_dagnn.batching.rules import Unusual
from pyg_dagnn.plain import KNOWN_VERSIONS, LIBRARIES, is_unchanged

Loader = DataLoader[object]
_TORCHS = getattr(DataLoader, internals.ITERATOR)


def switch(loader: Loader, enabled: bool) -> None:
    if not getattr(type(loader), internals.ITERATOR).__module__.startswith(LIBRARIES):
        return  # a subclass makes its own
    owner = weakref.proxy(loader)  # a cycle would keep its workers running
    vars(loader)[internals.ITERATOR] = partial(iterate if enabled else _TORCHS, owner)
    vars(loader)['__reduce_ex__'] = partial(_saved, owner)


def iterate(loader: Loader) -> Iterator[object]:
    """An epoch, as fast as the loader's present settings allow."""
    twin, collater = _Proxy(loader), loader.collate_fn
    is_known = torch_geometric.__version__.startswith(KNOWN_VERSIONS)
    is_pygs = type(collater) is Collater and _is_as_written()
    if is_known and is_pygs and loader.batch_sampler is not None:
        twin.collate_fn = partial(_joined, collater)
        # A `worker_init_fn` may ask for the worker's data set.
        if loader.worker_init_fn is None and whole_of(loader.dataset) is not None:
            twin.dataset = _Batches(loader.dataset, collater)
            twin.collate_fn = _as_it_is
    return _TORCHS(twin)


def _is_as_written() -> bool:
    """Whether PyG would collate with its own code alone."""
    collates = is_unchanged(Collater, ('__call__',))
    is_pygs = pyg_loader.Batch is Batch and is_unchanged(Batch, ('from_data_list',))
    return collates and is_pygs


class _Proxy:
    """A loader, but for the attributes that are set on this."""

    dataset: Dataset[object]
    collate_fn: Callable[..., object]

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)


class _Batches(Dataset[object]):
    """Gives a whole batch for its indices."""

    def __init__(self, dataset: Dataset[object], collater: Collater) -> None:
        self.dataset = dataset
        self.collater = collater

    def __getitems__(self, indices: Sequence[int]) -> object:
        follow, exclude = self.collater.follow_batch, self.collater.exclude_keys
        with contextlib.suppress(Unusual):
            return gather(self.dataset, indices, follow or (), exclude or ())
        return _joined(self.collater, [self.dataset[i] for i in indices])


def _joined(collater: Collater, graphs: list[object]) -> Batch:
    if isinstance(graphs[0], BaseData):
        with contextlib.suppress(Unusual):
            return join(
                graphs, collater.follow_batch or (), collater.exclude_keys or ()
            )
    return collater(graphs)


def _as_it_is(batch: object) -> object:
    return batch


def with_own_state(recipe: Sequence[object]) -> tuple[object, ...]:
    """What `__reduce_ex__` gave, whose state may be the object's very `__dict__`."""
    return tuple(dict(part) if type(part) is dict else part for part in recipe)


def _saved(loader: Loader, protocol: int) -> object:
    state = vars(loader)
    ours = {name: state.pop(name) for name in (internals.ITERATOR, '__reduce_ex__')}
    try:
        return with_own_state(loader.__reduce_ex__(protocol))
    finally:
        state.update(ours)
