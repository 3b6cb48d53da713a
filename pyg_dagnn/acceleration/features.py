"""Finds the features that are mostly zeros among the arguments of a call."""

import weakref
from collections.abc import Iterable, Iterator

from torch import Tensor
from torch_geometric.data.data import BaseData

from pyg_dagnn.acceleration.deferred import StandIn
from pyg_dagnn.acceleration.scope import Mode, Scope
from pyg_dagnn.dispatch.modules import has_compiled_part
from pyg_dagnn.ops.nonzeros import MIN_SCANNED_SIZE, looks_sparse


class Features(StandIn):
    """The user's own tensor, which has this class for the length of a call.

    No container has to be rebuilt, and whatever bypasses the rules finds the numbers.
    """

    def settle(self) -> None:
        self.__class__ = Tensor  # type: ignore[assignment]


def mark_features(scope: Scope, arguments: Iterable[object]) -> None:
    for x in _large_tensors(arguments):
        if Mode.now().may_reorder() and looks_sparse(x):
            if has_compiled_part(scope.module):
                return  # a compiler cannot look into a stand-in
            x.__class__ = Features
            scope.waiting[id(x)] = weakref.ref(x)


def _large_tensors(values: Iterable[object]) -> Iterator[Tensor]:
    for value in values:
        if type(value) is Tensor:
            if value.numel() >= MIN_SCANNED_SIZE:
                yield value
        elif isinstance(value, (tuple, list)):
            yield from _large_tensors(value)
        elif isinstance(value, dict):
            yield from _large_tensors(value.values())
        elif isinstance(value, BaseData):
            for store in value.node_stores:
                yield from _large_tensors(store.values())
