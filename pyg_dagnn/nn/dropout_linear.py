from typing import Any

import torch
from torch import Tensor

from pyg_dagnn import ops
from pyg_dagnn.nn.base.features import check_features, check_weight, dense
from pyg_dagnn.ops.nonzeros import nonzeros


class DropoutLinear(torch.nn.Linear):
    r"""Dropout and then a linear layer, in time linear in the non-zeros of x.

    .. math::
        \mathbf{X}^{\prime} = \mathrm{dropout}(\mathbf{X}) \mathbf{W} + \mathbf{b}

    A dropped zero is still zero, so a torch.sparse x gives the distribution that a
    dense one does. State and initial weights are those of :class:`torch.nn.Linear`.

    Args:
        in_channels: Features of each input row.
        out_channels: Features of each output row.
        p: The probability of dropping an input in training.
        bias: Learn :math:`\mathbf{b}`.
        **kwargs: `device` and `dtype`.

    Shapes:
        x [..., N, in_channels], dense or torch.sparse -> [..., N, out_channels]
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        p: float = 0.5,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        if not 0 <= p < 1:
            raise ValueError(f'p must lie in [0, 1), got {p}.')
        super().__init__(in_channels, out_channels, bias, **kwargs)
        self.p = float(p)

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            x = torch.dropout(dense(x), self.p, self.training)
            return torch.nn.functional.linear(x, self.weight, self.bias)
        else:
            check_features(x, -2, type(self).__name__)
            p, weight = self.p * self.training, self.weight
            check_weight(x, weight)
            matrix = nonzeros(x, weight, p)
            if matrix is not None:
                return ops.sparse_linear(matrix, weight, self.bias, p)
            return torch.nn.functional.linear(
                ops.dropout(dense(x), p), weight, self.bias
            )

    def extra_repr(self) -> str:
        channels = f'{self.in_features}, {self.out_features}'
        return f'{channels}, p={self.p}, bias={self.bias is not None}'
