"""SortAggregation, which sorts as PyG does but pads and copies only the k rows kept."""

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.nn.aggr import SortAggregation
from torch_geometric.utils import to_dense_batch

from pyg_dagnn import modes
from pyg_dagnn.plain import KNOWN_VERSIONS, is_plain, is_unchanged

PYGS = SortAggregation.forward


def forward(
    layer: SortAggregation,
    x: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    dim_size: int | None = None,
    dim: int = -2,
    max_num_elements: int | None = None,
) -> Tensor:
    is_default = ptr is None and max_num_elements is None and dim in (0, -2)
    if index is None or not (is_default and _is_usual(layer, x, index)):
        return PYGS(layer, x, index, ptr, dim_size, dim, max_num_elements)
    least = x.detach().min()
    if not least - 1 < least:  # PyG's padding then mixes with the numbers
        return PYGS(layer, x, index, ptr, dim_size, dim, max_num_elements)
    # The padded keys are PyG's, and so is the order of equal ones.
    keys, is_node = to_dense_batch(
        x.detach()[:, -1], index, least - 1, batch_size=dim_size
    )
    order = keys.sort(dim=-1, descending=True).indices[:, : layer.k]
    counts = is_node.sum(1, keepdim=True)
    graph, place = (order < counts).nonzero(as_tuple=True)
    nodes = (counts.cumsum(0) - counts + order)[graph, place]
    out = x.new_zeros(len(keys) * layer.k, x.size(1))
    out.index_copy_(0, graph * layer.k + place, x.index_select(0, nodes))
    return out.view(len(keys), -1)


def _is_usual(layer: SortAggregation, x: Tensor, index: Tensor) -> bool:
    is_pygs = type(layer) is SortAggregation and 'to_dense_batch' not in vars(layer)
    if not (is_pygs and torch_geometric.__version__.startswith(KNOWN_VERSIONS)):
        return False
    if (
        not is_unchanged(SortAggregation, ('to_dense_batch',))
        or type(layer.k) is not int
    ):
        return False
    if not (is_plain(x) and is_plain(index) and x.is_cpu and modes.now().may_reorder()):
        return False
    if (
        x.dim() != 2
        or x.numel() == 0
        or layer.k < 1
        or x.dtype not in (torch.float32, torch.float64)
    ):
        return False
    return index.shape == x.shape[:1] and bool((index[:-1] <= index[1:]).all())
