"""What the machinery in this package needs to know of one of our layers."""

from typing import Optional

from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.graph import Graph, read_adjacency


class HopLayer(MessagePassing):
    """A layer that hops over a normalised graph. `nn.Propagation` writes the steps."""

    improved: bool
    cached: bool
    normalize: bool

    _caches: tuple[str, ...] = ('_cached_edge_index', '_cached_adj_t')  # PyG's names
    _one_hop = False
    _is_for_pyg = False  # it runs in place of a layer of PyG's that has been checked
    _promotes = False  # whether wider edge weights widen the result, as in PyG

    def _between_hops(self) -> Optional[str]:
        """What keeps this layer's hops from being one operator, if anything."""
        return None

    def _overrides(self, step: str) -> bool:
        """Whether a step of the hop is no longer the one that the kernels compute."""
        raise NotImplementedError

    def _read(self, edge_index: Adj, edge_weight: OptTensor, num_nodes: int) -> Graph:
        how = (self.flow, self.normalize, self.add_self_loops, self.improved)
        return read_adjacency(edge_index, edge_weight, num_nodes, *how)

    def __getstate__(self) -> dict[str, object]:
        # A saved layer holds no internal classes, so later releases can open it.
        return super().__getstate__() | dict.fromkeys(self._caches)
