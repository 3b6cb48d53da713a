"""What a model is asked for: a class or a number, each with its loss and score."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss, one_hot


class Objective(NamedTuple):
    loss: Callable[..., Tensor]  # of outputs and labels, with torch's `reduction`
    score: Callable[[Tensor, Tensor], Tensor]  # each node's; their mean is the score
    rows: Callable[[Tensor, int], Tensor]  # labels in the form of outputs this wide


def _explained(out: Tensor, y: Tensor) -> Tensor:
    """Terms whose mean is R²."""
    return 1 - (out[:, 0] - y).square() / (y - y.mean()).square().mean()


CLASSIFY = Objective(
    cross_entropy,
    lambda out, y: out.argmax(1) == y,
    lambda y, classes: one_hot(y, classes).float(),
)
REGRESS = Objective(
    lambda out, y, **how: mse_loss(out[:, 0], y.to(out.dtype), **how),
    _explained,
    lambda y, _: y[:, None].float(),
)


def objective_of(y: Tensor) -> Objective:
    return REGRESS if y.is_floating_point() else CLASSIFY


def shown(y: Tensor, nodes: Tensor, width: int) -> Tensor:
    """Labels as a model's input [N, width + 1]: zero but on `nodes`, which end in 1."""
    rows = objective_of(y).rows(y[nodes], width)
    out = rows.new_zeros(len(y), width + 1)
    out[nodes] = torch.nn.functional.pad(rows, (0, 1), value=1)
    return out
