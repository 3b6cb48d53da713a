"""The adjacency that a layer propagates over, in whichever shape a route needs."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from pyg_dagnn.graph import library
from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.edges import Edges
from pyg_dagnn.graph.norm import (
    check_edges,
    matrix_of,
    normalized_edges,
    normalized_matrix,
    values_are_readable,
)

T = TypeVar('T')


class Graph:
    """Edges and how to normalise them. Each result is computed once.

    Keeping the edges as given lets a cached graph follow its layer to another
    route, dtype or device without losing precision.
    """

    def __init__(self, given: Edges, normalize: bool, fill: float | None) -> None:
        self.given, self.normalize, self.fill = given, normalize, fill
        self._results: dict[Any, Any] = {}

    def edges(self, dtype: torch.dtype, device: torch.device) -> Edges:
        """An edge list for `message`, through which gradients flow."""
        return self._once(Graph._edges, dtype, device)

    def matrix(self, dtype: torch.dtype, device: torch.device) -> CSR:
        """A matrix for the operators, in float32 at least."""
        return self._once(Graph._matrix, _wide(dtype), device)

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
        compiling = torch.compiler.is_compiling()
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
        if torch.compiler.is_compiling():
            how = (self.normalize, self.fill, dtype)
            rowptr, col, value = library.compress(*edges, *how)
            return CSR(rowptr, col, value, edges.num_sources)
        if self.normalize:
            return normalized_matrix(edges, self.fill, dtype)
        return matrix_of(edges, dtype)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)
