"""One model on one graph, trained by several processes that each hold a part."""

from pyg_dagnn.distributed.shards import Shard, load_shard, partition, save_shards
from pyg_dagnn.distributed.train import fit_shard

__all__ = ['Shard', 'fit_shard', 'load_shard', 'partition', 'save_shards']
