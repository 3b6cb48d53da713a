from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import ModuleList, Parameter
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset, zeros
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.base.features import linear
from pyg_dagnn.nn.base.narrowing import may_go_first, project
from pyg_dagnn.nn.base.operator import hop_count
from pyg_dagnn.nn.propagation import Propagation


class TAGConv(Propagation):
    r"""The convolution of `"Topology Adaptive Graph Convolutional Networks"
    <https://arxiv.org/abs/1710.10370>`_, as a drop-in for
    :class:`torch_geometric.nn.TAGConv`. It adds no self-loops.

    .. math::
        \mathbf{X}^{\prime} = \sum_{k=0}^{K} \mathbf{\hat{A}}^k \mathbf{X} \mathbf{W}_k
        + \mathbf{b}

    Args:
        in_channels: Features of each input node, or -1 to learn it from the first call.
        out_channels: Features of each output node.
        K: The number of hops.
        bias: Learn :math:`\mathbf{b}`.
        normalize: As in :class:`Propagation`.
        **kwargs: Its other arguments, such as `cached`.

    Shapes:
        x [..., N, in_channels], edge_index [2, E] or a sparse `adj_t`, edge_weight [E]
        -> [..., N, out_channels]
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int = 3,
        bias: bool = True,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(False, add_self_loops=False, normalize=normalize, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.K = hop_count(K)
        self.lins = ModuleList(
            Linear(in_channels, out_channels, bias=False) for _ in range(K + 1)
        )
        self.register_parameter(
            'bias', Parameter(torch.empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.lins)
        zeros(self.bias)

    def forward(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        A, lins = self.prepare(x, edge_index, edge_weight), list(self.lins)
        if all(may_go_first(lin, A, x) and lin.bias is None for lin in lins):
            # Horner's rule, so that the hops are as narrow as the output.
            *terms, out = project(x, lins)
            for term in reversed(terms):
                out = A(out, plus=term)
        else:
            out = linear(x, lins[0])
            for lin in lins[1:]:
                x = A(x)
                out = out + linear(x, lin)
        return out if self.bias is None else out + self.bias

    def _between_hops(self) -> Optional[str]:
        return 'each hop has its own weights'

    def __repr__(self) -> str:
        channels = f'{self.in_channels}, {self.out_channels}'
        return f'{type(self).__name__}({channels}, K={self.K})'
