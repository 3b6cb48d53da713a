from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Linear, Module
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn import ops
from pyg_dagnn.nn.base.batch_norm import folded, is_fixed, normed_linear
from pyg_dagnn.nn.base.features import check_input, dense, linear
from pyg_dagnn.nn.base.narrowing import may_go_first, times
from pyg_dagnn.nn.base.operator import Operator, hop_count
from pyg_dagnn.nn.models import check_dropout
from pyg_dagnn.nn.propagation import Propagation

ORDERS = ('features', 'hidden', 'gated')


class GRAND(Module):
    r"""The node classifier of `"Graph Random Neural Networks for Semi-Supervised
    Learning on Graphs" <https://arxiv.org/abs/2005.11079>`_. Train it with
    `TrainConfig(consistency=...)`.

    .. math::
        \mathbf{Z} = \mathrm{MLP} \left( \frac{1}{K + 1} \sum_{k=0}^{K}
        \mathbf{\hat{A}}^k \, \mathrm{DropNode}(\mathbf{X}) \right)

    Args:
        in_channels: Features of each node.
        hidden_channels: The width of the two-layer MLP.
        out_channels: The number of classes.
        K: The number of hops.
        drop_node: The probability of dropping all of a node's features.
        input_dropout: The same for one input of the MLP.
        dropout: The same for one hidden unit.
        batch_norm: Normalise before each of those two.
        hops_on: `'features'`, as above. With `'hidden'`, the input dropout and the
            first linear layer come before the hops, which is far cheaper, and only the
            hidden units are normalised. `'gated'` also has DAGNN's gates in the mean.
        **kwargs: Arguments of :class:`Propagation`, such as `cached`.

    Shapes:
        x [N, in_channels], dense or torch.sparse -> logits [N, out_channels]
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        K: int = 8,
        drop_node: float = 0.5,
        input_dropout: float = 0.5,
        dropout: float = 0.5,
        batch_norm: bool = False,
        hops_on: str = 'features',
        **kwargs: Any,
    ) -> None:
        super().__init__()
        for p in drop_node, input_dropout, dropout:
            check_dropout(p)
        if hops_on not in ORDERS:
            raise ValueError(f'hops_on must be one of {ORDERS}, got {hops_on!r}.')
        self.K, self.hops_on, self.drop_node = hop_count(K), hops_on, drop_node
        self.input_dropout, self.dropout = input_dropout, dropout
        self.prop = Propagation(**kwargs)
        self.norm1 = (
            BatchNorm1d(in_channels) if batch_norm and hops_on == 'features' else None
        )
        self.lin1 = Linear(in_channels, hidden_channels)
        self.gate = Linear(hidden_channels, 1) if hops_on == 'gated' else None
        self.norm2 = BatchNorm1d(hidden_channels) if batch_norm else None
        self.lin2 = Linear(hidden_channels, out_channels)

    def reset_parameters(self) -> None:
        modules: Any = self.children()
        for module in modules:
            module.reset_parameters()

    def forward(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        A = self.prop.prepare(x, edge_index, edge_weight)
        check_input(x, self.lin1)
        keep = torch.full(
            (x.size(0), 1), 1 - self.drop_node, dtype=x.dtype, device=x.device
        )
        keep = keep.bernoulli() if self.training else keep
        p = self.input_dropout * self.training
        if self.hops_on != 'features':
            b: Tensor = self.lin1.bias
            h = self._mean(A, keep * (linear(x, self.lin1, p) - b)) + b
        elif p == 0 and is_fixed(self.norm1, x) and may_go_first(self.lin1, A, x):
            W, b = folded(self.norm1, self.lin1)
            h = self._mean(A, keep * times(x, W)) + b
        else:
            h = self._mean(A, ops.scale_rows(dense(x), keep))
            h = normed_linear(h, self.norm1, self.lin1, p)
        h = h.relu() if self.norm2 is None else self.norm2(h.relu())
        return self.lin2(ops.dropout(h, self.dropout * self.training))

    def _mean(self, A: Operator, x: Tensor) -> Tensor:
        if self.gate is None:
            return A.series(x, [1 / (self.K + 1)] * (self.K + 1))
        return A.gated(x, self.gate, self.K) * (2 / (self.K + 1))  # gates start near ½
