"""Models for graphs whose neighbours may differ, and whose known labels are inputs.

`labels` is [N, out_channels + 1]: zero for a node whose label is not shown, and
otherwise the label and then a 1.
"""

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList, Parameter
from torch_geometric.typing import OptTensor

from pyg_dagnn import ops
from pyg_dagnn.nn.appnp import APPNP
from pyg_dagnn.nn.base.operator import Operator
from pyg_dagnn.nn.dropout_linear import DropoutLinear
from pyg_dagnn.nn.propagation import Propagation

WIDE = 100  # among fewer features, each is too precious to drop


class Block(Module):
    """h + MLP([z, Â z]), with z = LayerNorm(h)."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.p = LayerNorm(channels), dropout
        self.lin1, self.lin2 = (
            Linear(2 * channels, channels),
            Linear(channels, channels),
        )

    def forward(self, h: Tensor, A: Operator) -> Tensor:
        z = self.norm(h)
        z = self.lin1(torch.cat([z, A(z)], 1))
        return h + self.lin2(ops.dropout(z, self.p * self.training, relu=True))


class Residual(Module):
    """Blocks that keep a node's own row apart from its neighbours' sum, after Platonov
    et al. (2023). The degree is a feature, and with `takes_labels` so are the labels
    shown, and their means near the node."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int,
        dropout: float,
        takes_labels: bool,
        cached: bool,
    ) -> None:
        super().__init__()
        self.takes_labels, self.out_channels, self.p = (
            takes_labels,
            out_channels,
            dropout,
        )
        self.prop = Propagation(cached=cached, add_self_loops=False)
        self.lin = DropoutLinear(
            in_channels, hidden_channels, dropout * (in_channels >= WIDE)
        )
        self.extra = Linear(1 + takes_labels * (3 * out_channels + 1), hidden_channels)
        self.blocks = ModuleList(
            Block(hidden_channels, dropout) for _ in range(num_layers)
        )
        self.out = Linear(hidden_channels, out_channels)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: OptTensor = None,
        labels: OptTensor = None,
    ) -> Tensor:
        h = self.lin(x)
        A = self.prop.prepare(h, edge_index, edge_weight)
        extra = [edge_index[1].bincount(minlength=len(h)).float().log1p()[:, None]]
        if labels is not None:
            y = _as_if_half_known(labels)
            extra += [y, _mean(A(y)), _mean(A.series(y, [0, 0, 1, 1, 1]))]
        h = h + self.extra(torch.cat(extra, 1))
        h = ops.dropout(h, self.p * self.training, relu=True)
        for block in self.blocks:
            h = block(h, A)
        return self.out(h)


class LabelSpreading(Module):
    """The mean of the labels near a node, with a learned scale and offset."""

    takes_labels = True

    def __init__(self, out_channels: int, K: int, alpha: float, cached: bool) -> None:
        super().__init__()
        self.out_channels, self.prop = out_channels, APPNP(K, alpha, cached=cached)
        self.scale = Parameter(torch.ones(1))
        self.bias = Parameter(torch.zeros(out_channels))

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: OptTensor = None,
        *,
        labels: Tensor,
    ) -> Tensor:
        near = self.prop(_as_if_half_known(labels), edge_index, edge_weight)
        return self.scale * _mean(near) + self.bias


def _as_if_half_known(labels: Tensor) -> Tensor:
    """As in dropout, so that sums stay the same when more labels are shown."""
    return labels * (len(labels) / 2 / labels[:, -1].sum().clamp(min=1))


def _mean(sums: Tensor) -> Tensor:
    return sums[:, :-1] / (sums[:, -1:] + 0.01)
