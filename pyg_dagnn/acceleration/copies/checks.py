"""What every copy asks of its arguments."""

import torch
from torch import Tensor

from pyg_dagnn.acceleration.stand_in import StandIn
from pyg_dagnn.dispatch import routing
from pyg_dagnn.dispatch.modules import is_plain


class Refused(Exception):
    """Why a copy does not apply to this call, if that is worth telling."""


def check_features(x: object) -> None:
    if not (is_plain(x) or type(x) is StandIn):
        raise Refused('x is not a dense tensor')
    assert isinstance(x, Tensor)
    if not (x.is_floating_point() and x.dim() >= 2 and x.numel()):
        raise Refused('x has no rows of floating-point numbers')


def check_graph(edge_index: Tensor, x: Tensor, channels: int) -> None:
    """`channels` says how much PyG would do for each edge."""
    usual = is_plain(edge_index) and edge_index.dtype == torch.int64
    if not usual or edge_index.shape[:-1] != (2,) or edge_index.device != x.device:
        raise Refused('the graph is not a plain edge_index')
    if reason := routing.why_not_worth(x, edge_index.size(1), channels):
        raise Refused(reason)
