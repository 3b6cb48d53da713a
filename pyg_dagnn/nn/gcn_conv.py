from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.base.features import linear
from pyg_dagnn.nn.propagation import Propagation


class GCNConv(Propagation):
    r"""The graph convolution of `"Semi-Supervised Classification with Graph
    Convolutional Networks" <https://arxiv.org/abs/1609.02907>`_, as a drop-in for
    :class:`torch_geometric.nn.GCNConv`.

    .. math::
        \mathbf{X}^{\prime} = \mathbf{\hat{A}} \mathbf{X} \mathbf{W} + \mathbf{b},
        \qquad \mathbf{\hat{A}} = \mathbf{D}^{-1/2} (\mathbf{A} + \mathbf{I})
        \mathbf{D}^{-1/2}

    The product with :math:`\mathbf{\hat{A}}` is one hop of :class:`Propagation`, which
    has the hooks.

    Args:
        in_channels: Features of each input node, or -1 to learn it from the first call.
        out_channels: Features of each output node.
        improved: Give self-loops the weight 2.
        cached: Normalise the first graph once and use it at every later call.
        add_self_loops: Add :math:`\mathbf{I}`. Follows `normalize` by default.
        normalize: Scale by the degrees. If false, the weights are used as given.
        bias: Learn :math:`\mathbf{b}`.
        **kwargs: Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        x [..., N, in_channels], edge_index [2, E] or a sparse `adj_t`, edge_weight [E]
        -> [..., N, out_channels]
    """

    _one_hop = _promotes = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: Optional[bool] = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(improved, cached, add_self_loops, normalize, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.lin = Linear(
            in_channels, out_channels, bias=False, weight_initializer='glorot'
        )
        self.register_parameter(
            'bias', Parameter(torch.empty(out_channels)) if bias else None
        )
        self.reset_parameters()  # a second draw, so that a seed gives PyG's weights

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        zeros(self.bias)

    def forward(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        A = self.prepare(x, edge_index, edge_weight)
        return A(linear(x, self.lin), plus=self.bias)
