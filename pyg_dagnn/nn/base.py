"""An earlier name of `Propagation`, which programs still import."""

from pyg_dagnn.nn.propagation import Propagation

GCNLayer = Propagation
