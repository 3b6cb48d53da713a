"""Graphs to train on."""

from pyg_dagnn.data.datasets import load_dataset
from pyg_dagnn.data.splits import random_split

__all__ = ['load_dataset', 'random_split']
