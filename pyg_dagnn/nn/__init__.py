"""The layers, and the models made of them."""

from pyg_dagnn.nn.dagnn_prop import DAGNNProp
from pyg_dagnn.nn.gcn_conv import GCNConv
from pyg_dagnn.nn.models import DAGNN, GCN
from pyg_dagnn.nn.propagation import Propagation

__all__ = ['DAGNN', 'GCN', 'DAGNNProp', 'GCNConv', 'Propagation']
