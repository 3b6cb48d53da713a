"""pyg-lib's forms of what torch can do, in torch. PyG keeps its own code for these."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from pyg_dagnn.extras.torch_scatter import scatter, scatter_softmax


def grouped_matmul(
    inputs: Sequence[Tensor],
    others: Sequence[Tensor],
    biases: Sequence[Tensor] | None = None,
) -> list[Tensor]:
    outs = [x @ other for x, other in zip(inputs, others, strict=True)]
    if biases is None:
        return outs
    return [out + bias for out, bias in zip(outs, biases, strict=True)]


def segment_matmul(
    inputs: Tensor, ptr: Tensor, other: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Rows ptr[n] to ptr[n + 1] times other[n], plus bias[n]."""
    parts = inputs.split(ptr.diff().tolist())
    biases = None if bias is None else bias.unbind()
    return torch.cat(grouped_matmul(parts, other.unbind(), biases))


def _sampled(
    function: Callable[[Tensor, Tensor], Tensor],
    left: Tensor,
    right: Tensor,
    left_index: Tensor | None = None,
    right_index: Tensor | None = None,
) -> Tensor:
    left = left if left_index is None else left.index_select(0, left_index)
    right = right if right_index is None else right.index_select(0, right_index)
    return function(left, right)


sampled_add = partial(_sampled, torch.add)
sampled_sub = partial(_sampled, torch.sub)
sampled_mul = partial(_sampled, torch.mul)
sampled_div = partial(_sampled, torch.div)


def index_sort(inputs: Tensor, max_value: int | None = None) -> tuple[Tensor, Tensor]:
    """`max_value` is a hint, which changes no result."""
    values, order = inputs.sort(stable=True)
    return values, order


def softmax_csr(src: Tensor, ptr: Tensor, dim: int = 0) -> Tensor:
    index = torch.repeat_interleave(ptr.diff(), output_size=src.size(dim))
    return scatter_softmax(src, index, dim, len(ptr) - 1)


def fused_scatter_reduce(
    inputs: Tensor, index: Tensor, dim_size: int, reduce_list: Sequence[str]
) -> Tensor:
    parts = [scatter(inputs, index, 0, None, dim_size, how) for how in reduce_list]
    return torch.cat(parts, dim=1)
