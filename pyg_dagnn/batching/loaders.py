"""Puts us into one of PyG's `DataLoader`s.

Each epoch runs on a twin of the loader, with the same sampler and generator. So the
loader keeps its `dataset` and `collate_fn`, and the data set is not touched.
"""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from functools import partial

import torch_geometric
from torch.utils.data import DataLoader, Dataset
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData
from torch_geometric.loader.dataloader import Collater

from pyg_dagnn import internals
from pyg_dagnn.batching.gathering import gather, whole_of
from pyg_dagnn.batching.joining import join
from pyg_dagnn.batching.rules import Unusual
from pyg_dagnn.dispatch.modules import KNOWN_VERSIONS, LIBRARIES, is_unchanged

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
    twin, collater = _plain_copy(loader), loader.collate_fn
    is_known = torch_geometric.__version__.startswith(KNOWN_VERSIONS)
    is_pygs = type(collater) is Collater and is_unchanged(Collater, ('__call__',))
    if is_known and is_pygs and loader.batch_sampler is not None:
        twin.collate_fn = partial(_joined, collater)
        # A `worker_init_fn` may ask for the worker's data set.
        if loader.worker_init_fn is None and whole_of(loader.dataset) is not None:
            vars(twin)['dataset'] = _Batches(loader.dataset, collater)
            twin.collate_fn = _as_it_is
    return _TORCHS(twin)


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


def _plain_copy(loader: Loader) -> Loader:
    plain = object.__new__(loader.__class__)
    vars(plain).update(vars(loader))
    for name in internals.ITERATOR, '__reduce_ex__':
        vars(plain).pop(name, None)
    return plain


def _saved(loader: Loader, protocol: int) -> object:
    return _plain_copy(loader).__reduce_ex__(protocol)
