from typing import Any

from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.base.narrowing import linear_of_series
from pyg_dagnn.nn.base.operator import hop_count
from pyg_dagnn.nn.propagation import Propagation


class SGConv(Propagation):
    r"""The convolution of `"Simplifying Graph Convolutional Networks"
    <https://arxiv.org/abs/1902.07153>`_, as a drop-in for
    :class:`torch_geometric.nn.SGConv`.

    .. math::
        \mathbf{X}^{\prime} = \mathbf{\hat{A}}^K \mathbf{X} \mathbf{W} + \mathbf{b}

    Args:
        in_channels: Features of each input node, or -1 to learn it from the first call.
        out_channels: Features of each output node.
        K: The number of hops.
        cached: Keep the first call's :math:`\mathbf{\hat{A}}^K \mathbf{X}`, and use it
            at every later call in place of both `x` and the graph.
        bias: Learn :math:`\mathbf{b}`.
        add_self_loops: As in :class:`Propagation`.
        **kwargs: Its other arguments.

    Shapes:
        x [..., N, in_channels], edge_index [2, E] or a sparse `adj_t`, edge_weight [E]
        -> [..., N, out_channels]
    """

    _caches = (*Propagation._caches, '_cached_x')

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int = 1,
        cached: bool = False,
        add_self_loops: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(False, cached, add_self_loops, True, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.K = hop_count(K)
        self.lin = Linear(in_channels, out_channels, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()

    def forward(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        last_hop = [0.0] * self.K + [1.0]
        return linear_of_series(self, last_hop, x, edge_index, edge_weight)

    def __repr__(self) -> str:
        channels = f'{self.in_channels}, {self.out_channels}'
        return f'{type(self).__name__}({channels}, K={self.K})'
