from collections.abc import Sequence
from functools import partial

import torch

from .reduce import dimension
from .tensor import SparseTensor


def cat(tensors: Sequence[SparseTensor], dim: int | Sequence[int]) -> SparseTensor:
    """One below the other, side by side, or for `dim=(0, 1)` along the diagonal."""
    dims = {dimension(tensors[0], d) for d in ([dim] if isinstance(dim, int) else dim)}
    if not dims <= {0, 1}:
        if len(dims) > 1:
            raise ValueError(f'Only dimensions 0 and 1 can grow together, got {dim}.')
        value = torch.cat([x.storage.values_or_ones() for x in tensors], dims.pop() - 1)
        return tensors[0].set_value(value, 'coo')
    indices: tuple[list[torch.Tensor], ...] = ([], [])
    sizes = [0, 0]
    for x in tensors:
        for d, index in enumerate((x.storage.row(), x.storage.col())):
            indices[d].append(index + sizes[d] if d in dims else index)
            sizes[d] = sizes[d] + x.size(d) if d in dims else max(sizes[d], x.size(d))
    row, col = map(torch.cat, indices)
    has_values = all(
        x.has_value() for x in tensors
    )  # or, as in torch-sparse, none stay
    values = (
        torch.cat([x.storage.values_or_ones() for x in tensors]) if has_values else None
    )
    return SparseTensor(row, None, col, values, (sizes[0], sizes[1]), 0 in dims, True)


cat_first = partial(cat, dim=0)
cat_second = partial(cat, dim=1)
cat_diag = partial(cat, dim=(0, 1))
