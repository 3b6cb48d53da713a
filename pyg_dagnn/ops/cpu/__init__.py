"""The operators as Numba kernels, for float32 and float64 on the CPU."""

from pyg_dagnn.ops.cpu.attention import (
    additive_scores,
    edge_dots,
    edge_softmax,
    edge_softmax_backward,
    slope_sums,
    weighted_sum,
)
from pyg_dagnn.ops.cpu.hops import (
    dots,
    gated_backward,
    gated_forward,
    gated_rows_forward,
    product,
    series,
    series_backward,
)

__all__ = [
    'gated_backward',
    'gated_forward',
    'dots',
    'gated_rows_forward',
    'product',
    'series',
    'series_backward',
    'additive_scores',
    'edge_dots',
    'edge_softmax',
    'edge_softmax_backward',
    'slope_sums',
    'weighted_sum',
]
