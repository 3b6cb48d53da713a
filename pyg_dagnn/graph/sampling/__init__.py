"""The one sampler of neighbours. Its time follows a batch's size, not the graph's.

`draws` picks edges for some nodes, `numbering` gives the nodes at their other ends
their places in the batch, and `subgraphs` repeats the two, hop by hop.
"""

from pyg_dagnn.graph.sampling.draws import Relation
from pyg_dagnn.graph.sampling.subgraphs import Subgraph

__all__ = ['Relation', 'Subgraph']
