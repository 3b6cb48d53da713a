from typing import Any

from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.propagation import Propagation


class LGConv(Propagation):
    r"""The convolution of `"LightGCN" <https://arxiv.org/abs/2002.02126>`_, as a
    drop-in for :class:`torch_geometric.nn.LGConv`: one hop, with no self-loops.

    .. math::
        \mathbf{X}^{\prime} = \mathbf{\hat{A}} \mathbf{X}

    Args:
        normalize: As in :class:`Propagation`.
        **kwargs: Its other arguments, such as `cached`.

    Shapes:
        x [..., N, C], edge_index [2, E] or a sparse `adj_t`, edge_weight [E]
        -> [..., N, C]
    """

    _one_hop = _promotes = True

    def __init__(self, normalize: bool = True, **kwargs: Any) -> None:
        super().__init__(False, add_self_loops=False, normalize=normalize, **kwargs)

    def forward(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        return self.prepare(x, edge_index, edge_weight)(x)
