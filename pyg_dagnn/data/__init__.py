"""Graphs to train on: the built-in data sets, and users' own files."""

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
