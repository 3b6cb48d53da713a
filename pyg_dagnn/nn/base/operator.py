"""The normalised adjacency Â as an operator, which is what `prepare` returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn import ops
from pyg_dagnn.graph import CSR, Edges, Graph
from pyg_dagnn.graph.edges import EDGE_INDEX, needs_gradient, to_sparse
from pyg_dagnn.graph.near import select
from pyg_dagnn.nn.base import cache, routing
from pyg_dagnn.nn.base.features import check_input, dense
from pyg_dagnn.nn.base.layer import HopLayer
from pyg_dagnn.ops import definitions
from pyg_dagnn.plain import LinearLayer

Coefficients = Sequence[float | Tensor] | Tensor
Arguments = tuple[Adj, Mapping[str, object]]  # of `propagate`


@dataclass
class Operator:
    """Hops through the layer's `propagate`, one at a time."""

    layer: HopLayer
    graph: Graph
    dtype: torch.dtype
    like: Adj | None  # the caller's sparse adjacency, if `propagate` is to get its form
    is_linear: bool = False  # whether a hop is known to be Â x, and nobody watches
    _arguments: Arguments | None = None

    def __call__(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        """Â x, plus a bias or other rows if given."""
        out = self._hop(self._widened(x))
        if plus is None:
            return out
        if self.is_linear and out.is_cpu and out.dtype == plus.dtype:
            return out.add_(plus)  # fresh memory can cost as much as the hop did
        return out + plus

    def hops(self, x: Tensor, K: int) -> Iterator[Tensor]:
        """x, Â x, ..., Â^K x."""
        return definitions.hops(self, self._widened(x), hop_count(K))

    def series(
        self, x: Tensor, coefficients: Coefficients, index: OptTensor = None
    ) -> Tensor:
        """The sum over k of coefficients[k] Â^k x, or its rows `index`."""
        if len(coefficients) == 0:
            raise ValueError('A series needs K + 1 coefficients, got none.')
        out = definitions.series(self, self._widened(x), coefficients)
        return self.rows(out, index)

    def gated(
        self,
        x: Tensor,
        proj: LinearLayer,
        K: int,
        recompute: bool = False,
        index: OptTensor = None,
    ) -> Tensor:
        """The sum over k = 0..K of sigmoid(proj(H_k)) H_k, where H_k = Â^k x."""
        check_input(x, proj)
        out = definitions.gated(self, self._widened(x), proj, hop_count(K), self._plus)
        return self.rows(out, index)

    def rows(self, x: Tensor, index: OptTensor) -> Tensor:
        """x[index] along the nodes, or all of x if `index` is None."""
        return select(x, index, self.layer.node_dim)

    def dropout(self, p: float) -> 'Operator':
        """Â with each entry dropped with probability p, and the rest rescaled."""
        return replace(self, graph=self.graph.dropped(p, self.dtype), _arguments=None)

    def _hop(self, x: Tensor) -> Tensor:
        if self._arguments is None:
            self._arguments = self._collect(self.graph.edges(self.dtype, x.device))
        adj, kwargs = self._arguments
        return self.layer.propagate(adj, x=x, **kwargs)

    def _plus(self, out: Tensor, gate: Tensor, hop: Tensor) -> Tensor:
        return out + gate * hop

    def _collect(self, edges: Edges) -> Arguments:
        if self.like is not None:
            return to_sparse(edges, self.like), {'edge_weight': None}
        ends = [edges.source, edges.target]
        size = (edges.num_sources, edges.num_targets)
        if self.layer.flow == 'target_to_source':
            ends, size = ends[::-1], size[::-1]
        rectangle = {} if size[0] == size[1] else {'size': size}
        return torch.stack(ends), {'edge_weight': edges.weight, **rectangle}

    def _widened(self, x: Tensor) -> Tensor:
        is_weighted = self.graph.normalize or self.graph.given.weight is not None
        if x.dtype != self.dtype and is_weighted:
            x = x.to(torch.promote_types(x.dtype, self.dtype))
        return dense(x)


class Kernels(Operator):
    """Hops on the kernels, which make K hops one operator where they may."""

    def series(
        self, x: Tensor, coefficients: Coefficients, index: OptTensor = None
    ) -> Tensor:
        if not self.is_linear or (c := _as_vector(coefficients)) is None or not len(c):
            return super().series(x, coefficients, index)
        x = self._widened(x)
        if index is not None and ops.can_take_rows(x, index):
            return ops.series_rows(self._matrix(x), x, c, index)
        return self.rows(ops.series(self._matrix(x), x, c, self.layer.node_dim), index)

    def gated(
        self,
        x: Tensor,
        proj: LinearLayer,
        K: int,
        recompute: bool = False,
        index: OptTensor = None,
    ) -> Tensor:
        if not self.is_linear or routing.unfusable_gate(proj):
            return super().gated(x, proj, K, index=index)
        check_input(x, proj, any_type=True)  # the kernels convert the gate
        x = self._widened(x)
        args = (self._matrix(x), x, proj.weight, proj.bias, hop_count(K), recompute)
        if index is not None and ops.can_take_rows(x, index):
            return ops.gated_rows(*args, index)
        return self.rows(ops.gated_hops(*args, self.layer.node_dim), index)

    def _hop(self, x: Tensor) -> Tensor:
        if not needs_gradient(self.graph.given.weight):
            return self.layer.update(
                self.layer.message_and_aggregate(self._matrix(x), x)
            )
        layer, (pattern, weight) = self.layer, self.graph.pattern(x.dtype, x.device)
        cache.hold(layer, pattern)
        mean = layer.aggr == 'mean'
        return layer.update(ops.weighted_sum(pattern, weight, x, layer.node_dim, mean))

    def _matrix(self, x: Tensor) -> CSR:
        matrix = self.graph.matrix(x.dtype, x.device)
        if self.graph.may_recur:
            cache.hold(self.layer, matrix)
        return matrix.derive(CSR.averaged) if self.layer.aggr == 'mean' else matrix


class Part:
    """An `edge_index` that is one part of a larger graph, and has its own hop."""

    def prepare(self, layer: HopLayer, x: Tensor, edge_weight: OptTensor) -> Operator:
        raise NotImplementedError


def operator_for(
    layer: HopLayer, graph: Graph, x: Tensor, adj: Adj, weight: OptTensor
) -> Operator:
    """The fastest operator on `graph` that hides nothing from the layer's user."""
    route = routing.FOR_PYG
    if not layer._is_for_pyg:
        route = routing.route_of_hop(layer, x, adj, weight)
        routing.note_prepare(layer, route)
    dtype, given = x.dtype, graph.given
    if layer._promotes and given.form == EDGE_INDEX and given.weight is not None:
        dtype = torch.promote_types(dtype, given.weight.dtype)
    if route.name == routing.HOOKS:
        return Operator(layer, graph, dtype, None)
    if route.name == routing.PRODUCT and routing.needs_propagate(layer):
        as_given = None if graph.normalize else (adj, {'edge_weight': None})
        return Operator(layer, graph, dtype, adj, False, as_given)
    return Kernels(layer, graph, dtype, None, route.name == routing.FUSED)


def hop_count(K: int, name: str = 'K') -> int:
    if not isinstance(K, Integral) or int(K) < 0:
        raise ValueError(f'{name} must be a whole number, 0 or more, got {K!r}.')
    return int(K)


def _as_vector(c: Coefficients) -> Tensor | None:
    """The coefficients as a tensor [K + 1], if each is one real number."""
    if isinstance(c, Tensor):
        return c if c.dim() == 1 and not c.is_complex() else None
    if all(isinstance(one, Real) for one in c):
        return torch.tensor(c, dtype=torch.float64, device='cpu')
    numbers = [one for one in c if isinstance(one, Tensor) and one.numel() == 1]
    if len(numbers) == len(c):
        return _as_vector(torch.cat([one.reshape(1) for one in numbers]))
    return None
