"""Differentiable operators on tensors and constant sparse matrices."""

from pyg_dagnn.ops.dropout import dropout, sparse_linear
from pyg_dagnn.ops.hops import gated_hops, hop
from pyg_dagnn.ops.mlp import sparse_mlp
from pyg_dagnn.ops.product import sparse_product
from pyg_dagnn.ops.series import series

__all__ = [
    'dropout',
    'gated_hops',
    'hop',
    'series',
    'sparse_linear',
    'sparse_mlp',
    'sparse_product',
]
