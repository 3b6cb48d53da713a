import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn import Dropout, Module
from torch_geometric.nn.resolver import normalization_resolver
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn import ops
from pyg_dagnn.nn.base.features import check_features, linear, mlp
from pyg_dagnn.nn.dagnn_prop import DAGNNProp
from pyg_dagnn.nn.gcn_conv import GCNConv
from pyg_dagnn.nn.propagation import Propagation


class Decoupled(Module):
    """A two-layer MLP on each node, and then the layer that `make_prop` builds."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        dropout: float,
        make_prop: Callable[[], Propagation],
        norm: Any = None,
    ) -> None:
        super().__init__()
        check_dropout(dropout)
        self.in_channels = in_channels
        self.hidden_channels = hidden_channels
        self.out_channels = out_channels
        self.dropout = float(dropout)
        self.lin1 = torch_geometric.nn.Linear(in_channels, hidden_channels)
        self.norm = norm
        self.lin2 = torch_geometric.nn.Linear(hidden_channels, out_channels)
        self.prop = make_prop()
        self.drop = Dropout(self.dropout)  # under `to_hetero`, a module obeys `eval()`

    def reset_parameters(self) -> None:
        self.lin1.reset_parameters()
        self.lin2.reset_parameters()
        self.prop.reset_parameters()
        if self.norm is not None and hasattr(self.norm, 'reset_parameters'):
            self.norm.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        index: OptTensor = None,
    ) -> Tensor:
        if index is None:  # `prop` may have been replaced by a layer that takes none
            return self.prop(self.transform(x), edge_index, edge_weight)
        return self.prop(self.transform(x), edge_index, edge_weight, index)

    def transform(self, x: Tensor) -> Tensor:
        """The MLP alone: each node's logits before it hears from its neighbours."""
        p = self.dropout if self.training else 0.0
        if torch.jit.is_scripting():
            x = self._normalized(self.lin1(torch.dropout(x, p, self.training))).relu()
            return self.lin2(torch.dropout(x, p, self.training))
        else:
            if isinstance(x, torch.fx.Proxy):
                self.drop.p = self.dropout
                x = self._normalized(self.lin1(self.drop(x)))
                return self.lin2(self.drop(x.relu()))
            check_features(x, -2, type(self).__name__)
            if self.norm is None:
                return mlp(x, self.lin1, self.lin2, p)
            x = self.norm(linear(x, self.lin1, p))
            return self.lin2(ops.dropout(x, p, relu=True))

    def _normalized(self, x: Tensor) -> Tensor:
        if self.norm is not None:
            x = self.norm(x)
        return x

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, 'drop'):  # pickled by the first release
            self.drop = Dropout(self.dropout).train(self.training)
            self.norm = None


class DAGNN(Decoupled):
    r"""The node classifier of `"Towards Deeper Graph Neural Networks"
    <https://arxiv.org/abs/2007.09296>`_: a two-layer MLP, then :class:`DAGNNProp`.

    Args:
        in_channels: Features of each node, or -1 to learn it from the first call.
        hidden_channels: The width of the MLP.
        out_channels: The number of classes.
        K: The number of hops.
        dropout: The probability of dropping an input of either linear layer.
        cached: Normalise the first graph once and use it at every later call.
        norm: A normalisation after the first linear layer, by name or as a module.
        norm_kwargs: Its arguments.
        **kwargs: Arguments of :class:`DAGNNProp`, such as `bias` or `recompute`.

    Shapes:
        x [N, in_channels], dense or torch.sparse -> logits [N, out_channels], or the
        rows `index`: a mask or node numbers
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        K: int = 10,
        dropout: float = 0.5,
        cached: bool = False,
        norm: str | Module | None = None,
        norm_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        prop = partial(DAGNNProp, out_channels, K, cached=cached, **kwargs)
        layer = normalization_resolver(norm, hidden_channels, **norm_kwargs or {})
        sizes = in_channels, hidden_channels, out_channels
        super().__init__(*sizes, dropout, prop, copy.deepcopy(layer))


class GCN(torch_geometric.nn.GCN):
    """:class:`torch_geometric.nn.GCN`, with its arguments, on our :class:`GCNConv`."""

    def init_conv(self, in_channels: int, out_channels: int, **kwargs: Any) -> GCNConv:
        check_dropout(self.dropout.p)
        return GCNConv(in_channels, out_channels, **kwargs)


class MLP(torch_geometric.nn.MLP):
    """PyG's two-layer MLP, which ignores the graph, on the non-zeros of x alone."""

    def __init__(
        self, in_channels: int, hidden_channels: int, out_channels: int, dropout: float
    ) -> None:
        channels = [in_channels, hidden_channels, out_channels]
        super().__init__(channels, dropout=dropout, norm=None)

    def forward(self, x: Tensor) -> Tensor:
        p = self.dropout[0] * self.training
        return self.lins[1](ops.dropout(linear(x, self.lins[0]), p, relu=True))


def check_dropout(p: float) -> None:
    if not 0 <= p < 1:
        raise ValueError(f'dropout must lie in [0, 1), got {p}.')
