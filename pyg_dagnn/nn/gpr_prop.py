from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.appnp import pagerank
from pyg_dagnn.nn.base.operator import hop_count
from pyg_dagnn.nn.propagation import Propagation


class GPRProp(Propagation):
    r"""The propagation of `"Adaptive Universal Generalized PageRank Graph Neural
    Network" <https://arxiv.org/abs/2006.07988>`_: a learned weight for each hop.

    .. math::
        \mathbf{X}^{\prime} = \sum_{k=0}^{K} c_k \mathbf{\hat{A}}^k \mathbf{X}

    The weights may turn negative, which suits graphs whose neighbours differ.
    Training keeps no hops.

    Args:
        K: The number of hops.
        alpha: The weights start as those of :class:`APPNP` with this `alpha`.
        cached: As in :class:`Propagation`.
        **kwargs: Its other arguments.

    Shapes:
        x [..., N, C], edge_index [2, E] or a sparse `adj_t`, edge_weight [E]
        -> [..., N, C], or the rows `index`: a mask or node numbers
    """

    def __init__(
        self, K: int, alpha: float = 0.1, cached: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(cached=cached, **kwargs)
        self.alpha = alpha
        self.coefficients = Parameter(torch.empty(hop_count(K) + 1))
        self.reset_parameters()

    @property
    def K(self) -> int:
        return self.coefficients.size(0) - 1

    def reset_parameters(self) -> None:
        super().reset_parameters()
        with torch.no_grad():
            start = self.coefficients.new_tensor(pagerank(self.alpha, self.K))
            self.coefficients.copy_(start)

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        index: OptTensor = None,
    ) -> Tensor:
        A = self.prepare(x, edge_index, edge_weight)
        return A.series(x, self.coefficients, index)

    def __repr__(self) -> str:
        return f'{type(self).__name__}(K={self.K}, alpha={self.alpha})'
