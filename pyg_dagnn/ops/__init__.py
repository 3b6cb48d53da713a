"""Differentiable operators on tensors and constant sparse matrices."""

from pyg_dagnn.ops.affine import affine_linear, is_plain_constant, scale_rows
from pyg_dagnn.ops.dropout import dropout
from pyg_dagnn.ops.hops import gated_hops, hop
from pyg_dagnn.ops.linear import sparse_linear
from pyg_dagnn.ops.mlp import sparse_mlp
from pyg_dagnn.ops.product import sparse_product, weighted_sum
from pyg_dagnn.ops.rows import can_take_rows, gated_rows, series_rows
from pyg_dagnn.ops.series import series

__all__ = [
    'affine_linear',
    'can_take_rows',
    'dropout',
    'gated_hops',
    'gated_rows',
    'hop',
    'is_plain_constant',
    'scale_rows',
    'series',
    'series_rows',
    'sparse_linear',
    'sparse_mlp',
    'sparse_product',
    'weighted_sum',
]
