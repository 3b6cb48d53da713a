"""Batches without a Python loop over their graphs, and the hops of a sampled one.

`loaders` puts us into a `DataLoader`. `gathering` takes each attribute from a data set
that holds it whole, `joining` from a list of graphs, and `assembly` makes the batch.
Both raise `Unusual` for what they do not know, and the next slower way takes over.
"""

from pyg_dagnn.batching.sampled import hops

__all__ = ['hops']
