"""The product with a graph's pattern, for whichever weights it has at this call."""

from functools import partial

import torch
from torch import Tensor

from pyg_dagnn import ops
from pyg_dagnn.graph import Pattern
from pyg_dagnn.graph.edges import needs_gradient
from pyg_dagnn.ops.hops import as_channels


def pattern_product(
    pattern: Pattern, weight: Tensor | None, x: Tensor, node_dim: int, mean: bool
) -> Tensor:
    """The sum or the mean of each target's sources, each times its edge's weight."""
    wide = torch.promote_types(x.dtype, torch.float32)
    if weight is None:
        return as_channels(
            partial(ops.hop, pattern.unweighted(wide, mean)), x, node_dim
        )
    weight = pattern.averaged(weight.to(wide)) if mean else weight.to(wide)
    matrix = pattern.weighted(weight)
    if needs_gradient(weight):
        multiply = partial(ops.weighted_hop, matrix, pattern.edges(weight))
        return as_channels(multiply, x, node_dim)
    return as_channels(partial(ops.hop, matrix), x, node_dim)
