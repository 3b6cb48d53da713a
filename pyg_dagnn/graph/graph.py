"""The adjacency that a layer propagates over, in whichever shape a route needs."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_dagnn.graph import library
from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.edges import EDGE_INDEX, Edges, read_edges
from pyg_dagnn.graph.norm import (
    check_edges,
    matrix_of,
    normalized_edges,
    normalized_matrix,
)
from pyg_dagnn.graph.pattern import Ends, Pattern
from pyg_dagnn.graph.recall import recall
from pyg_dagnn.modes import is_compiling, values_are_readable, warn

T = TypeVar('T')


class Graph:
    """Edges and how to normalise them. Each result is computed once.

    Keeping the edges as given lets a cached graph follow its layer to another
    route, dtype or device without losing precision.
    """

    may_recur = False  # whether other calls and layers may be given an equal graph

    def __init__(self, given: Edges, normalize: bool, fill: float | None) -> None:
        self.given, self.normalize, self.fill = given, normalize, fill
        self._results: dict[Any, Any] = {}

    def edges(self, dtype: torch.dtype, device: torch.device) -> Edges:
        """An edge list for `message`, through which gradients flow."""
        return self._once(Graph._edges, dtype, device)

    def matrix(self, dtype: torch.dtype, device: torch.device) -> CSR:
        """A matrix for the operators, in float32 at least."""
        return self._once(Graph._matrix, _wide(dtype), device)

    def pattern(
        self, dtype: torch.dtype, device: torch.device
    ) -> tuple[Pattern, Tensor]:
        """For weights that need gradients: the sorted edges, and the weights [E, 1]."""
        if (key := ('pattern', dtype, device)) not in self._results:
            source, target, weight, columns, rows, _ = self.edges(_wide(dtype), device)
            assert weight is not None
            ends = Ends.shared(source, columns), Ends.shared(target, rows)
            self._results[key] = Pattern.between(*ends), weight[:, None]
        return self._results[key]

    def dropped(self, p: float, dtype: torch.dtype) -> 'Graph':
        """The normalised graph after dropout on its weights."""
        edges = self.edges(dtype, self.given.source.device)
        source, target, weight, _, _, _ = edges
        weight = torch.ones_like(source, dtype=dtype) if weight is None else weight
        weight = torch.nn.functional.dropout(weight, p)
        return Graph(edges.holding(source, target, weight), False, None)

    def check_square(self) -> None:
        if self.given.num_targets != self.given.num_sources:
            raise ValueError(
                f'The adjacency is {self.given.num_targets} x {self.given.num_sources}.'
                ' Only GCNConv and LGConv with normalize=False take one that is not'
                ' square.'
            )

    def detached(self) -> 'Graph':
        """A compact copy, which the caller's later changes cannot reach."""
        source, target, weight, _, _, _ = self.given
        if values_are_readable(source):
            check_edges(self.given)  # before the indices are narrowed
            source, target = (
                end.to(torch.int32, copy=True) for end in (source, target)
            )
        else:
            source, target = source.clone(), target.clone()
        weight = None if weight is None else weight.clone()
        copy = self.given.holding(source, target, weight)
        return Graph(copy, self.normalize, self.fill)

    def _once(
        self, build: Callable[..., T], dtype: torch.dtype, device: torch.device
    ) -> T:
        compiling = is_compiling()
        key = (build.__name__, dtype, device, compiling)
        if key in self._results:
            return self._results[key]
        source, target, weight, _, _, _ = self.given
        weight = None if weight is None else weight.to(device)
        given = self.given.holding(source.to(device), target.to(device), weight)
        if not compiling and torch.is_inference_mode_enabled():
            # A later training step could not save inference tensors.
            with torch.inference_mode(False), torch.no_grad():
                result = build(self, given, dtype)
        else:
            result = build(self, given, dtype)
        if compiling or values_are_readable(source):
            self._results[key] = result
        return result

    def _edges(self, edges: Edges, dtype: torch.dtype) -> Edges:
        if values_are_readable(edges.source):
            check_edges(edges)
        if self.normalize:
            edges = normalized_edges(edges, self.fill, _wide(dtype))
        weight = None if edges.weight is None else edges.weight.to(dtype)
        return edges.holding(edges.source.long(), edges.target.long(), weight)

    def _matrix(self, edges: Edges, dtype: torch.dtype) -> CSR:
        if is_compiling():
            how = (self.normalize, self.fill, dtype)
            rowptr, col, value = library.compress(*edges, *how)
            return CSR(rowptr, col, value, edges.num_sources)
        if not self.may_recur:
            return self._compressed(edges, dtype)

        def build(source: Tensor, target: Tensor, weight: Tensor | None = None) -> CSR:
            return self._compressed(edges.holding(source, target, weight), dtype)

        key = (self.normalize, self.fill, dtype, *edges[3:])
        return recall(key, [part for part in edges[:3] if part is not None], build)

    def _compressed(self, edges: Edges, dtype: torch.dtype) -> CSR:
        if self.normalize:
            return normalized_matrix(edges, self.fill, dtype)
        return matrix_of(edges, dtype)


def read_adjacency(
    adj: Any,
    edge_weight: Any,
    num_nodes: int,
    flow: str,
    normalize: bool,
    add_self_loops: bool,
    improved: bool,
) -> Graph:
    """What PyG's layers make of these arguments and settings."""
    edges, fill = (
        read_edges(adj, edge_weight, num_nodes, flow),
        2.0 if improved else 1.0,
    )
    source, target, weight, _, _, form = edges
    if form != EDGE_INDEX and edge_weight is not None:
        warn('edge_weight is ignored: a sparse adjacency holds its own weights.')
    if form == EDGE_INDEX and weight is None and improved:
        warn('As in PyG, improved=True has no effect without edge_weight.')
        fill = 1.0
    if form == EDGE_INDEX and normalize:
        edges = Edges(source, target, weight, num_nodes, num_nodes, form)
    graph = Graph(edges, normalize, fill if add_self_loops else None)
    if normalize:
        graph.check_square()
    return graph


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)
