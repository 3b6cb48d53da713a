"""The operators as Numba kernels, for float32 and float64 on the CPU."""

from pyg_dagnn.ops import portable
from pyg_dagnn.ops.cpu import attention, hops

__getattr__ = portable.first_in(hops, attention)
