"""Fused GCN propagation and DAGNN for PyTorch Geometric."""

from pyg_dagnn.nn import DAGNN, GCN, DAGNNProp, GCNConv
from pyg_dagnn.training import TrainConfig, fit

__all__ = ['DAGNN', 'GCN', 'DAGNNProp', 'GCNConv', 'TrainConfig', 'fit']
