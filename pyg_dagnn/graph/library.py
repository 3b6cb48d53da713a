"""Graph preparation as one opaque operator, for torch.compile and torch.export."""

from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_dagnn.graph.edges import Edges
from pyg_dagnn.graph.norm import matrix_of, normalized_matrix

# These operators read sizes back from the device, which a CUDA graph cannot record.
WAITS = (torch.Tag.cudagraph_unsafe,)


@torch.library.custom_op('pyg_dagnn::compress', mutates_args=(), tags=WAITS)
def compress(
    source: Tensor,
    target: Tensor,
    weight: Optional[Tensor],
    num_sources: int,
    num_targets: int,
    form: str,
    normalize: bool,
    fill: Optional[float],
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """CSR arrays, padded so that their size does not depend on the data."""
    edges = Edges(source, target, weight, num_sources, num_targets, form)
    matrix = (
        normalized_matrix(edges, fill, dtype) if normalize else matrix_of(edges, dtype)
    )
    spare = (0, source.size(0) + num_targets - matrix.col.size(0))
    return matrix.rowptr, pad(matrix.col, spare), pad(matrix.value, spare)


@compress.register_fake
def _(source: Tensor, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    num_targets, dtype = args[3], args[-1]
    room = source.size(0) + num_targets
    return (
        source.new_empty(num_targets + 1, dtype=torch.int64),
        source.new_empty(room, dtype=torch.int32),
        source.new_empty(room, dtype=dtype),
    )
