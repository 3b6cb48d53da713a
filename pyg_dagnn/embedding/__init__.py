"""Vectors for the nodes of a graph that has no features."""

from pyg_dagnn.embedding.deepwalk import DeepWalk, Node2Vec
from pyg_dagnn.embedding.line import LINE
from pyg_dagnn.embedding.scoring import score
from pyg_dagnn.embedding.sdne import SDNE
from pyg_dagnn.embedding.struc2vec import Struc2Vec

__all__ = ['LINE', 'SDNE', 'DeepWalk', 'Node2Vec', 'Struc2Vec', 'score']
