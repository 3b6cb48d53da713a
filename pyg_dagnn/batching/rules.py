"""What `Data` and `HeteroData` say of each graph, for all the graphs at once."""

from collections.abc import Callable, Iterable

import numpy as np
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import N_KEYS, BaseStorage, EdgeStorage, GlobalStorage

from pyg_dagnn.jit.compiler import Array
from pyg_dagnn.plain import overrides


class Unusual(Exception):
    """A slower way has to collate these graphs, or to raise PyG's error."""


def apply_to(data: BaseData) -> bool:
    """Whether its class has none of its own."""
    cls = HeteroData if isinstance(data, HeteroData) else Data
    if not isinstance(data, cls) or type(data).num_nodes is not cls.num_nodes:
        return False
    return not (overrides(data, cls, '__inc__') or overrides(data, cls, '__cat_dim__'))


def node_key(keys: Iterable[str]) -> str | None:
    """The attribute whose rows are the nodes, if that is plain to see."""
    key = next((key for key in keys if key in N_KEYS), None)
    return key if key in ('x', 'pos') else None


def steps(
    store: BaseStorage, key: str, nodes: Callable[[str | None], Array]
) -> Array | None:
    """`__inc__`, for a key without 'batch' in it. `nodes` counts those of a type."""
    if type(store) is GlobalStorage:
        return nodes(None) if 'index' in key or key == 'face' else None
    if type(store) is EdgeStorage and 'index' in key:
        return np.stack([nodes(store._key[0]), nodes(store._key[-1])], 1)[..., None]
    return None
