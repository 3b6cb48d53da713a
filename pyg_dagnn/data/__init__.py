"""Graphs to train on: the built-in data sets, and users' own files.

A user's graph is read in four steps:

1. `sources` turns a file, a DataFrame or a networkx graph into tables.
2. A `table` keeps each cell's type. Only its text cells are ever parsed.
3. `edge_table` and `node_table` give columns their roles, unless `adjacency` sees a
   matrix.
4. `structure` joins the tables, and `merging` makes the graph.

Every choice follows one order: the user's flag, the format's own word, a column's name,
and only then the content. A reading has to account for the whole table. Where two do,
an error names the flag, and a guess that drops a row is a warning.
"""

from pyg_dagnn.data.datasets import load_dataset
from pyg_dagnn.data.files import read_graph, read_labels
from pyg_dagnn.data.splits import random_split, stratified_split

__all__ = [
    'load_dataset',
    'random_split',
    'read_graph',
    'read_labels',
    'stratified_split',
]
