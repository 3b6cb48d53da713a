from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.base.operator import hop_count
from pyg_dagnn.nn.base.routing import unfusable_gate
from pyg_dagnn.nn.propagation import Propagation


class DAGNNProp(Propagation):
    r"""The propagation and adaptive blend of `"Towards Deeper Graph Neural Networks"
    <https://arxiv.org/abs/2007.09296>`_.

    .. math::
        \mathbf{H}_0 = \mathbf{X}, \quad \mathbf{H}_k = \mathbf{\hat{A}}
        \mathbf{H}_{k-1}, \quad \mathbf{X}^{\prime} = \sum_{k=0}^{K}
        \sigma(\mathbf{H}_k \mathbf{s} + b) \odot \mathbf{H}_k

    Each hop is that of :class:`GCNConv`. Every node has its own gate for every hop,
    and so learns how far to look. Training keeps K arrays the size of the result.

    Args:
        channels: Features of each node, or -1 to learn it from the first call.
        K: The number of hops.
        bias: Learn the gate's bias :math:`b`.
        cached: Normalise the first graph once and use it at every later call.
        add_self_loops: Add self-loops. Follows `normalize` by default.
        normalize: Scale by the degrees. If false, the weights are used as given.
        recompute: On the fused route, redo the hops in the backward pass. Memory
            falls from O(N C K) to O(N (C + K)), for one more sweep of K hops.
        **kwargs: `improved`, as in :class:`GCNConv`, and arguments of
            :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        x [..., N, channels], edge_index [2, E] or a sparse `adj_t`, edge_weight [E]
        -> [..., N, channels], or the rows `index`: a mask or node numbers
    """

    def __init__(
        self,
        channels: int,
        K: int,
        bias: bool = True,
        cached: bool = False,
        add_self_loops: Optional[bool] = None,
        normalize: bool = True,
        recompute: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            cached=cached, add_self_loops=add_self_loops, normalize=normalize, **kwargs
        )
        self.channels = channels
        self.K = hop_count(K)
        self.recompute = recompute
        self.proj = Linear(channels, 1, bias=bias)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.proj.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        index: OptTensor = None,
    ) -> Tensor:
        A = self.prepare(x, edge_index, edge_weight)
        return A.gated(x, self.proj, self.K, self.recompute, index)

    def hop_weights(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        """The gate of each node at each hop. [..., N, channels] -> [..., N, K + 1]"""
        hops = self.prepare(x, edge_index, edge_weight).hops(x, self.K)
        return torch.cat([self.proj(hop) for hop in hops], dim=-1).sigmoid()

    def _between_hops(self) -> Optional[str]:
        return unfusable_gate(self.proj)

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.channels}, K={self.K})'
