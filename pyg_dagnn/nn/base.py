import warnings
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from pyg_dagnn.graph import Graph, read_edges
from pyg_dagnn.graph.edges import (
    EDGE_INDEX,
    SPARSE_TENSOR,
    Edges,
    form_of,
    to_sparse,
    weight_of,
)
from pyg_dagnn.nn import routing
from pyg_dagnn.nn.features import check_features
from pyg_dagnn.nn.routing import Route
from pyg_dagnn.nn.scripting import Scriptable
from pyg_dagnn.ops.backend import needs_plain_torch


class Adjacency(NamedTuple):
    """The normalised graph, in the shape that the chosen route consumes."""

    edges: Adj  # a CSR when no user code gets to see it
    weight: OptTensor
    size: Optional[tuple[int, int]]  # if rectangular
    route: str  # empty unless `edges` is a CSR
    dtype: torch.dtype  # of the weights


class GCNLayer(Scriptable):
    """What both layers do ahead of their equations: check, normalise, cache, route."""

    # PyG's names, because users clear these by hand.
    __jit_ignored_attributes__ = ['_cached_edge_index', '_cached_adj_t']

    _multi_hop = False  # whether a hop's output is the next one's input

    def __init__(
        self,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: Optional[bool] = None,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault('aggr', 'add')
        super().__init__(**kwargs)
        if add_self_loops and not normalize:
            raise ValueError(
                f"'{type(self).__name__}' does not support adding self-loops without "
                'normalising. Add them to the graph, or pass normalize=True.'
            )
        self.improved = improved
        self.cached = cached
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.normalize = normalize
        self._clear_cache()
        if routing.has_own_messages(self):
            self.fuse = False  # for subclasses that call `propagate` themselves

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._clear_cache()

    def route(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Route:
        """The route that a call with these arguments would take, and why."""
        gate = self.proj if self._multi_hop else None
        weight = weight_of(edge_index, edge_weight)
        return routing.choose_route(self, x, edge_index, weight, gate)

    def __getstate__(self) -> dict[str, Any]:
        # A saved layer holds no internal classes, so later releases can open it.
        cleared = {'_cached_edge_index': None, '_cached_adj_t': None}
        return {**super().__getstate__(), **cleared}

    def _hop(self, x: Tensor, adj: Adjacency) -> Tensor:
        """Run the steps of `Propagation` once."""
        if not torch.jit.is_scripting() and adj.route != '':
            return self.update(self.message_and_aggregate(adj.edges, x))
        if not torch.jit.is_scripting() and adj.size is None:
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            return self.propagate(adj.edges, x=x, edge_weight=adj.weight)
        return self.propagate(adj.edges, x=x, edge_weight=adj.weight, size=adj.size)

    def _add(self, out: Tensor, bias: Tensor, adj: Adjacency) -> Tensor:
        """`out + bias`, in place if `out` comes straight from a CPU kernel.

        Fresh memory for the sum can cost as much as the hop did.
        """
        if not torch.jit.is_scripting():
            unseen = adj.route != '' and not routing.is_overridden(self, 'update')
            if unseen and out.is_cpu and out.dtype == bias.dtype:
                return out.add_(bias)
        return out + bias

    def _adjacency(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor, channels: int
    ) -> Adjacency:
        if not torch.jit.is_scripting():
            return self._routed(x, edge_index, edge_weight, channels)
        # TorchScript cannot call the kernels, so it gets PyG's own normalisation.
        n, loops = x.size(self.node_dim), self.add_self_loops
        if not self.normalize:
            return Adjacency(edge_index, edge_weight, None, '', x.dtype)
        if isinstance(edge_index, SparseTensor):
            adj_t = gcn_norm(
                edge_index, None, n, self.improved, loops, self.flow, x.dtype
            )
            return Adjacency(adj_t, None, None, '', x.dtype)
        index, weight = gcn_norm(
            edge_index, edge_weight, n, self.improved, loops, self.flow, x.dtype
        )
        return Adjacency(index, weight, None, '', x.dtype)

    def _routed(self, x: Tensor, adj: Any, weight: Any, channels: int) -> Adjacency:
        check_features(x, channels, self.node_dim, type(self).__name__)
        graph = self._graph(x, adj, weight)
        route = self.route(x, adj, weight).name
        dtype, given = x.dtype, graph.given
        if (
            given.form == EDGE_INDEX
            and given.weight is not None
            and not self._multi_hop
        ):
            dtype = torch.promote_types(dtype, given.weight.dtype)  # as PyG's does
        if route != routing.HOOKS and not routing.needs_propagate(self):
            matrix = graph.matrix(dtype, x.device)
            return Adjacency(matrix, None, None, route, dtype)

        edges = graph.edges(dtype, x.device)
        if route == routing.PRODUCT:
            adj_t = to_sparse(edges, like=adj) if self.normalize else adj
            return Adjacency(adj_t, None, None, '', dtype)
        ends, size = (
            [edges.source, edges.target],
            (edges.num_sources, edges.num_targets),
        )
        if self.flow == 'target_to_source':
            ends, size = ends[::-1], size[::-1]
        rectangle = None if size[0] == size[1] else size
        return Adjacency(torch.stack(ends), edges.weight, rectangle, '', dtype)

    def _graph(self, x: Tensor, adj: Any, edge_weight: Any) -> Graph:
        """The cached graph if it may be used, or else a new one."""
        form, weight = form_of(adj), weight_of(adj, edge_weight)
        slot = '_cached_adj_t' if form == SPARSE_TENSOR else '_cached_edge_index'
        num_nodes = x.shape[self.node_dim]
        constant = not getattr(weight, 'requires_grad', False)
        if not constant:  # what was cached is out of date after the next step
            setattr(self, slot, None)
        transformed = needs_plain_torch(x) is not None
        usable = (
            self.normalize and constant and not (transformed and weight is not None)
        )
        usable = usable and not torch.compiler.is_exporting()

        if usable and (cache := getattr(self, slot)) is not None:
            if cache.given.num_sources != num_nodes:
                raise ValueError(
                    f'This layer cached a graph of {cache.given.num_sources} nodes, '
                    f'but x has {num_nodes}. Pass cached=False if the graph changes.'
                )
            return cache

        graph = self._read(adj, edge_weight, num_nodes)
        if usable and self.cached and not transformed:
            graph = graph.detached()
            setattr(self, slot, graph)
        return graph

    def _read(self, adj: Any, edge_weight: Any, num_nodes: int) -> Graph:
        edges = read_edges(adj, edge_weight, num_nodes, self.flow)
        if self.normalize and edges.form == EDGE_INDEX:
            source, target, weight, _, _, form = edges
            edges = Edges(source, target, weight, num_nodes, num_nodes, form)
        if edges.num_targets != num_nodes and (self.normalize or self._multi_hop):
            raise ValueError(
                f'The adjacency is {edges.num_targets} x {num_nodes}. Only GCNConv '
                'with normalize=False takes one that is not square.'
            )
        fill = 2.0 if self.improved else 1.0
        if edges.form != EDGE_INDEX and edge_weight is not None:
            _warn('edge_weight is ignored: a sparse adjacency holds its own weights.')
        if edges.form == EDGE_INDEX and edges.weight is None and self.improved:
            _warn('As in PyG, improved=True has no effect without edge_weight.')
            fill = 1.0
        return Graph(edges, self.normalize, fill if self.add_self_loops else None)

    def _clear_cache(self) -> None:
        self._cached_edge_index = self._cached_adj_t = None


def _warn(message: str) -> None:
    if not torch.compiler.is_compiling():
        warnings.warn(message, stacklevel=2)
