"""The operators as Triton kernels, for CUDA tensors. Importing this needs Triton."""

from pyg_dagnn.ops import portable
from pyg_dagnn.ops.gpu import attention, hops

__getattr__ = portable.first_in(hops, attention)
