"""Adjacency in every form that PyG accepts, checked, normalised and compressed."""

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.edges import Edges, read_edges
from pyg_dagnn.graph.graph import Graph, read_adjacency
from pyg_dagnn.graph.pattern import Ends, Pattern

__all__ = ['CSR', 'Edges', 'Ends', 'Graph', 'Pattern', 'read_adjacency', 'read_edges']
