"""The layers, and the models made of them."""

from pyg_dagnn.nn.appnp import APPNP
from pyg_dagnn.nn.dagnn_prop import DAGNNProp
from pyg_dagnn.nn.dropout_linear import DropoutLinear
from pyg_dagnn.nn.gcn_conv import GCNConv
from pyg_dagnn.nn.gpr_prop import GPRProp
from pyg_dagnn.nn.grand import GRAND
from pyg_dagnn.nn.label_prop import LabelPropagation
from pyg_dagnn.nn.lg_conv import LGConv
from pyg_dagnn.nn.models import DAGNN, GCN
from pyg_dagnn.nn.propagation import Propagation
from pyg_dagnn.nn.sg_conv import SGConv
from pyg_dagnn.nn.ssg_conv import SSGConv
from pyg_dagnn.nn.tag_conv import TAGConv

__all__ = [
    'APPNP',
    'DAGNN',
    'GCN',
    'GRAND',
    'DAGNNProp',
    'DropoutLinear',
    'GCNConv',
    'GPRProp',
    'LGConv',
    'LabelPropagation',
    'Propagation',
    'SGConv',
    'SSGConv',
    'TAGConv',
]
