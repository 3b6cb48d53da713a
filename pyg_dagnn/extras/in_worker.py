"""A worker imports this first, if its parent has called `install`."""

from pyg_dagnn import extras

extras.supply()
