"""What the five methods share: settings, the graph, and progress."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Data
from tqdm import tqdm

from pyg_dagnn.graph import CSR, read_edges
from pyg_dagnn.graph.edges import warn_of_other_weights
from pyg_dagnn.graph.norm import check_edges

Self = TypeVar('Self', bound='Embedding')


# These size arrays. Other numbers need only fit a 64-bit integer, or a float32.
MAX_SIZE, SIZES = (
    10**6,
    ('dim', 'hidden', 'window', 'negatives', 'walk_length', 'layers'),
)


def setting(default: Any, text: str, zero: bool = False) -> Any:
    """A field with its one-line description. Numbers must exceed 0, unless `zero`."""
    return field(default=default, metadata={'help': text, 'zero': zero})


@dataclass(kw_only=True)
class Embedding(ABC):
    """Call `fit`, then read `vectors`: float32 [N, dim], with row i for node i.

    A node without edges gets zeros.
    """

    dim: int = setting(128, 'numbers for each node')
    seed: int = setting(0, 'fixes every random choice', zero=True)

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, zero = getattr(self, spec.name), spec.metadata['zero']
            if spec.type in (bool, str):
                continue
            whole = spec.type is int
            least = 0 if zero else 1 if whole else 1e-30
            most = MAX_SIZE if spec.name in SIZES else 2**63 - 1 if whole else 1e30
            if whole and not isinstance(value, Integral) or not least <= value <= most:
                raise ValueError(
                    f'{spec.name} must be a {"whole " * whole}number from {least:g} '
                    f'to {most:g}, got {value!r}.'
                )

    def fit(self: Self, data: Any) -> Self:
        """Learn from `data.edge_index`, directed as given, and `data.edge_weight`.

        `data` may also be a networkx graph. Row i is then for `list(data)[i]`.
        """
        self.__post_init__()
        graph = out_edges(data if hasattr(data, 'edge_index') else _from_networkx(data))
        if graph.col.numel() == 0:
            self.vectors = torch.zeros(graph.shape[0], self.dim, dtype=torch.float32)
            return self
        vectors = self._fit(graph, np.random.default_rng(self.seed))
        if not vectors.isfinite().all():
            raise ValueError('Training diverged. Lower the learning rate, lr.')
        alone = graph.rowptr.diff() == 0
        alone[graph.col] = False
        self.vectors = vectors.contiguous().masked_fill_(alone[:, None], 0)
        return self

    @abstractmethod
    def _fit(self, graph: CSR, random: np.random.Generator) -> Tensor: ...

    def _progress(self, total: int, unit: str) -> tqdm:
        """Drawn on a terminal only, and only if the work takes a while."""
        name = type(self).__name__
        return tqdm(
            desc=name,
            total=total,
            unit=unit,
            unit_scale=True,
            delay=1,
            disable=None,
            leave=False,
        )


def out_edges(data: Data) -> CSR:
    """Row u lists u's targets in order. Repeats add up; a weight of 0 is no edge."""
    if data.edge_index is None:
        raise ValueError('data has no edge_index.')
    warn_of_other_weights(data)
    edges = read_edges(data.edge_index, data.edge_weight, data.num_nodes)
    check_edges(edges)
    ends = tuple(end.int().numpy(force=True) for end in (edges.source, edges.target))
    weight = np.ones(len(ends[0]), np.float32)
    if edges.weight is not None:
        weight = edges.weight.cpu().double().numpy(force=True)
    for e in np.flatnonzero(~np.isfinite(weight) | (weight < 0))[:1]:
        raise ValueError(
            f'Edge {ends[0][e]} -> {ends[1][e]} has the weight {weight[e]:g}. '
            'Weights must be finite and not negative.'
        )
    if edges.weight is not None and weight.any():
        weight = _in_range_of_float32(weight)
    return from_scipy(csr_array((weight, ends), (data.num_nodes,) * 2))


def _in_range_of_float32(weight: np.ndarray) -> np.ndarray:
    """Only ratios count, so scale the greatest to about 1, by an exact power of two."""
    scaled = np.ldexp(weight, 1 - np.frexp(weight.max())[1])
    return np.where(weight > 0, np.maximum(scaled, np.finfo(np.float32).tiny), 0)


def _from_networkx(graph: Any) -> Data:
    import networkx

    if not isinstance(graph, networkx.Graph):
        raise TypeError(
            f'fit takes a PyG Data or a networkx graph, got {type(graph).__name__}.'
        )
    if len(graph) == 0:
        return Data(edge_index=torch.zeros(2, 0, dtype=torch.long), num_nodes=0)
    matrix = networkx.to_scipy_sparse_array(graph, dtype=float, format='coo')
    index, weight = np.stack([matrix.row, matrix.col]), torch.from_numpy(matrix.data)
    return Data(
        edge_index=torch.from_numpy(index), edge_weight=weight, num_nodes=len(graph)
    )


def from_scipy(matrix: csr_array) -> CSR:
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    rowptr, col, value = map(
        torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data)
    )
    return CSR(rowptr.long(), col.int(), value.float(), matrix.shape[1])


def to_scipy(graph: CSR) -> csr_array:
    return csr_array(
        (graph.value.numpy(), graph.col.numpy(), graph.rowptr.numpy()), graph.shape
    )


def next_seed(random: np.random.Generator) -> int:
    return int(random.integers(2**62))
