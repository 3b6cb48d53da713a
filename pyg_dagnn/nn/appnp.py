from typing import Any, Optional

from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.base.features import dense
from pyg_dagnn.nn.base.operator import hop_count
from pyg_dagnn.nn.propagation import Propagation


class APPNP(Propagation):
    r"""The personalised PageRank of `"Predict then Propagate"
    <https://arxiv.org/abs/1810.05997>`_, as a drop-in for
    :class:`torch_geometric.nn.APPNP`.

    .. math::
        \mathbf{H}_0 = \mathbf{X}, \quad \mathbf{H}_k = (1 - \alpha) \mathbf{\hat{A}}
        \mathbf{H}_{k-1} + \alpha \mathbf{X}, \quad \mathbf{X}^{\prime} = \mathbf{H}_K

    Args:
        K: The number of hops.
        alpha: The probability :math:`\alpha` of jumping back to the start.
        dropout: The probability of dropping an edge in training. Each hop draws a
            fresh mask, where PyG's masks add up over the hops.
        cached, add_self_loops, normalize: As in :class:`Propagation`.
        **kwargs: Its other arguments.

    Shapes:
        x [..., N, C], edge_index [2, E] or a sparse `adj_t`, edge_weight [E]
        -> [..., N, C], or the rows `index`: a mask or node numbers
    """

    _promotes = True

    def __init__(
        self,
        K: int,
        alpha: float,
        dropout: float = 0.0,
        cached: bool = False,
        add_self_loops: bool = True,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(cached=cached, normalize=normalize, **kwargs)
        if not 0 <= dropout <= 1:
            raise ValueError(f'dropout must lie in [0, 1], got {dropout}.')
        self.K = hop_count(K)
        self.alpha = alpha
        self.dropout = dropout
        self.add_self_loops = add_self_loops  # as in PyG, only where it normalises

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        index: OptTensor = None,
    ) -> Tensor:
        A, p = self.prepare(x, edge_index, edge_weight), self.dropout * self.training
        if A.is_linear and not self._between_hops():
            return A.series(x, pagerank(self.alpha, self.K), index)

        out = x = dense(x)
        for _ in range(self.K):
            out = (1 - self.alpha) * (A.dropout(p) if p else A)(out) + self.alpha * x
        return A.rows(out, index)

    def _between_hops(self) -> Optional[str]:
        if self.dropout * self.training:
            return 'each hop drops other edges'
        if isinstance(self.alpha, Tensor) and self.alpha.numel() > 1:
            return 'alpha is not one number'
        return None

    def __repr__(self) -> str:
        return f'{type(self).__name__}(K={self.K}, alpha={self.alpha})'


def pagerank(alpha: float, K: int) -> list[float]:
    """The weight of each of the hops 0..K, once the recurrence is multiplied out."""
    return [alpha * (1 - alpha) ** k for k in range(hop_count(K))] + [(1 - alpha) ** K]
