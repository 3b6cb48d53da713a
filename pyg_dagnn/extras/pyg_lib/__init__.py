"""pyg-lib's samplers, point clouds, splines and METIS.

Its faster forms of what PyG can do alone, such as `segment_matmul`, are left out. PyG
then keeps the code that it runs without them.
"""

from . import ops, partition, sampler

__all__ = ['ops', 'partition', 'sampler']
__version__ = '0.6.0'
