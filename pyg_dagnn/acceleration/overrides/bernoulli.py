"""`Tensor.bernoulli_`, with which every dropout of torch draws its mask."""

import torch
from torch import Tensor

from pyg_dagnn import cost
from pyg_dagnn.imports import import_pyg

_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.bool)


def bernoulli_(
    x: Tensor, p: float = 0.5, *, generator: torch.Generator | None = None
) -> Tensor | None:
    generator = torch.default_generator if generator is None else generator
    is_valid = 0 <= p <= 1 and x.dtype in _TYPES and generator.device.type == 'cpu'
    if not (is_valid and cost.pays(cost.DRAWS, x.numel())):
        return None
    import_pyg()
    from pyg_dagnn.ops import bernoulli  # a script with small tensors never loads Numba

    return bernoulli.bernoulli_(x, p, generator)
