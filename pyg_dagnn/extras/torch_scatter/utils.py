from typing import Optional

import torch
from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """An index in the shape of `other`. One of a single dimension runs along `dim`."""
    dim = dim + other.dim() if dim < 0 else dim
    shape = ([1] * dim if src.dim() == 1 else [1] * 0) + list(src.shape)
    return src.reshape(shape + [1] * (other.dim() - len(shape))).expand_as(other)


def result_shape(
    src: Tensor, index: Tensor, dim: int, out: Optional[Tensor], dim_size: Optional[int]
) -> list[int]:
    if out is not None:
        return list(out.shape)
    shape = list(src.shape)
    if dim_size is not None:
        shape[dim] = dim_size
    else:
        shape[dim] = int(index.max()) + 1 if index.numel() > 0 else 0
    return shape


def into(out: Optional[Tensor], result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)


def group_sizes(index: Tensor, total: Tensor, dim: int) -> Tensor:
    """How many numbers went into each of `total`, in a shape that broadcasts to it."""
    dim = dim + total.dim() if dim < 0 else dim
    own = 0 if index.dim() == 1 else dim
    count = index.new_zeros(result_shape(index, index, own, None, total.size(dim)))
    count.scatter_add_(own, index, torch.ones_like(index))
    shape = [1] * (dim - own) + list(count.shape)
    return count.view(shape + [1] * (total.dim() - len(shape)))
