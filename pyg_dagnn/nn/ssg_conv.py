from typing import Any

from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.base.narrowing import linear_of_series
from pyg_dagnn.nn.base.operator import hop_count
from pyg_dagnn.nn.propagation import Propagation


class SSGConv(Propagation):
    r"""The convolution of "Simple Spectral Graph Convolution" (Zhu and Koniusz, ICLR
    2021), as a drop-in for :class:`torch_geometric.nn.SSGConv`.

    .. math::
        \mathbf{X}^{\prime} = \left( \alpha \mathbf{X} + \frac{1 - \alpha}{K}
        \sum_{k=1}^{K} \mathbf{\hat{A}}^k \mathbf{X} \right) \mathbf{W} + \mathbf{b}

    Args:
        alpha: The weight :math:`\alpha` of a node's own features.
        in_channels, out_channels, K, cached, add_self_loops, bias: As in
            :class:`SGConv`.
        **kwargs: Its other arguments.

    Shapes:
        x [..., N, in_channels], edge_index [2, E] or a sparse `adj_t`, edge_weight [E]
        -> [..., N, out_channels]
    """

    _caches = (*Propagation._caches, '_cached_h')

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        alpha: float,
        K: int = 1,
        cached: bool = False,
        add_self_loops: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(False, cached, add_self_loops, True, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.alpha = alpha
        self.K = hop_count(K)
        self.lin = Linear(in_channels, out_channels, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()

    def forward(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        mean_hop = [self.alpha] + [(1 - self.alpha) / self.K for _ in range(self.K)]
        return linear_of_series(self, mean_hop, x, edge_index, edge_weight)

    def __repr__(self) -> str:
        channels = f'{self.in_channels}, {self.out_channels}'
        return f'{type(self).__name__}({channels}, K={self.K}, alpha={self.alpha})'
