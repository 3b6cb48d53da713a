"""How large a call is, at a glance."""

import math
from collections.abc import Iterable

from torch import Tensor
from torch_geometric.data import Data

MIN_SIZE = 2000  # below this, a closer look costs more than it could save


def size_of(values: Iterable[object]) -> float:
    """The largest one, in numbers of an index or in sixteens of other numbers."""
    size = 0.0
    for value in values:
        if isinstance(value, Tensor):
            size = max(size, value.numel() / (16 if value.is_floating_point() else 1))
        elif isinstance(value, tuple):
            size = max(size, size_of(value))
        elif isinstance(value, dict):
            size = max(size, size_of(value.values()))
        elif value is None or isinstance(value, (int, float, str)):
            continue
        elif isinstance(value, Data):
            size = max(size, size_of(value._store._mapping.values()))
        else:
            return math.inf
    return size
