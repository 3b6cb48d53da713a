from collections.abc import Callable
from typing import Optional

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import one_hot

from pyg_dagnn.graph import Graph, read_adjacency
from pyg_dagnn.graph.edges import TORCH_SPARSE, form_of
from pyg_dagnn.nn.base.operator import hop_count
from pyg_dagnn.nn.propagation import Propagation


class LabelPropagation(Propagation):
    r"""The label propagation of Zhu and Ghahramani (2002), as a drop-in for
    :class:`torch_geometric.nn.LabelPropagation`.

    .. math::
        \mathbf{Y}_k = \mathrm{clamp} \left( \alpha \mathbf{\hat{A}} \mathbf{Y}_{k-1} +
        (1 - \alpha) \mathbf{Y}_0 \right)

    It adds no self-loops. As in PyG, it takes a weighted graph to be normalised.

    Args:
        num_layers: The number of hops.
        alpha: The weight :math:`\alpha` of the neighbours.

    Shapes:
        y [N] classes or [N, C] scores, mask [N] or node numbers: the known labels
        -> [N, C]. `post_step` takes the place of the clamp to [0, 1].
    """

    _promotes = True

    def __init__(self, num_layers: int, alpha: float) -> None:
        super().__init__(add_self_loops=False)
        self.num_layers = hop_count(num_layers, 'num_layers')
        self.alpha = alpha

    @torch.no_grad()
    def forward(
        self,
        y: Tensor,
        edge_index: Adj,
        mask: OptTensor = None,
        edge_weight: OptTensor = None,
        post_step: Optional[Callable[[Tensor], Tensor]] = None,
    ) -> Tensor:
        out = _known(y, mask)
        A, start = self.prepare(out, edge_index, edge_weight), (1 - self.alpha) * out
        for _ in range(self.num_layers):
            out = torch.add(start, A(out), alpha=self.alpha)
            out = out.clamp_(0, 1) if post_step is None else post_step(out)
        return out

    def _between_hops(self) -> Optional[str]:
        return 'a clamp follows each hop'

    def _read(self, edge_index: Adj, edge_weight: OptTensor, num_nodes: int) -> Graph:
        own = isinstance(edge_index, SparseTensor)
        weighted = edge_index.has_value() if own else edge_weight is not None
        how = (self.flow, not weighted, False, False)
        if form_of(edge_index) == TORCH_SPARSE:  # it only says not to normalise
            edge_weight = None
        return read_adjacency(edge_index, edge_weight, num_nodes, *how)

    def __repr__(self) -> str:
        settings = f'num_layers={self.num_layers}, alpha={self.alpha}'
        return f'{type(self).__name__}({settings})'


def _known(y: Tensor, mask: OptTensor) -> Tensor:
    """A row of scores for each node, which is zero outside the mask."""
    if not y.is_floating_point() and y.numel() == y.size(0):
        y = y.reshape(-1).long()
        if ((y if mask is None else y[mask]) < 0).any():
            raise ValueError('y holds a negative class. Leave such nodes out of mask.')
        y = one_hot(y.clamp(min=0))
    elif not y.is_floating_point():  # as `F.one_hot` makes them
        y = y.to(torch.get_default_dtype())
    if mask is None:
        return y
    known = torch.zeros_like(y)
    known[mask] = y[mask]
    return known
