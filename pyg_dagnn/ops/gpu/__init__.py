"""The operators as Triton kernels, for CUDA tensors. Importing this needs Triton."""

from pyg_dagnn.ops.gpu.attention import (
    additive_scores,
    edge_dots,
    edge_softmax,
    edge_softmax_backward,
    slope_sums,
    weighted_sum,
)
from pyg_dagnn.ops.gpu.hops import (
    MAX_CHANNELS,
    gated_backward,
    gated_forward,
    product,
    series,
    series_backward,
)
from pyg_dagnn.ops.portable import dots

__all__ = [
    'MAX_CHANNELS',
    'gated_backward',
    'gated_forward',
    'dots',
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
