from typing import Optional

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import spmm

from pyg_dagnn.nn.product import sparse_product


class Propagation(MessagePassing):
    r"""One hop of message passing, with no parameters.

    .. math::
        \mathbf{x}^{\prime}_i = \sum_{j \in \mathcal{N}(i)} w_{j,i} \mathbf{x}_j

    :meth:`message` is the term and :meth:`aggregate` is the sum.
    :meth:`message_and_aggregate` is both at once, and :meth:`update` follows either.
    """

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        """Scale the source's features by the edge's weight. [E, C] -> [E, C]"""
        if edge_weight is None:
            return x_j
        shape = [1] * x_j.dim()
        shape[self.node_dim] = edge_weight.size(0)
        return edge_weight.view(shape) * x_j

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: Optional[Tensor] = None,
        dim_size: Optional[int] = None,
    ) -> Tensor:
        """Combine the messages that reach each target. [E, C] -> [N, C]"""
        dtype = inputs.dtype
        if inputs.element_size() < 4 and self.aggr in ['add', 'sum', 'mean']:
            inputs = inputs.float()  # a float16 sum of ones stops growing at 2,048
        out = self.aggr_module(inputs, index, ptr, dim_size, self.node_dim)
        return out if inputs.dtype == dtype else out.to(dtype)

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        """The two steps above as one sparse product, with no [E, C] tensor."""
        if torch.jit.is_scripting():
            return spmm(adj_t, x, reduce=self.aggr)
        else:
            return sparse_product(adj_t, x, self.node_dim, self.aggr)

    def update(self, inputs: Tensor) -> Tensor:
        """Finish each node. The sum is already the result. [N, C] -> [N, C]"""
        return inputs
