"""Differentiable operators on tensors and constant sparse matrices."""

from pyg_dagnn.ops.dropout import dropout, sparse_linear
from pyg_dagnn.ops.hops import gated_hops, hop

__all__ = ['dropout', 'gated_hops', 'hop', 'sparse_linear']
