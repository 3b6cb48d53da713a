"""The DAGNN paper's measure of over-smoothing."""

import torch
from torch import Tensor

BLOCK = 1024  # rows at a time: 8 MiB of distances


@torch.no_grad()
def smoothness(x: Tensor, samples: int | None = None, seed: int = 0) -> float:
    """The mean of ½ ‖x_i / ‖x_i‖ − x_j / ‖x_j‖‖ over all pairs of different rows.

    0 means that all rows point the same way. A zero row stays zero, so it is ½ from
    any other row and 0 from its like. Fewer than two rows give 0.

    Args:
        x: Node representations, [N, C].
        samples: Estimate from this many random pairs, with a standard error of at most
            0.5 / sqrt(samples). By default every pair counts, in O(N² C) time.
        seed: Chooses the pairs.
    """
    if x.dim() != 2 or x.size(1) == 0:
        raise ValueError(f'x must have shape [N, C], got {list(x.shape)}.')
    if samples is not None and samples < 1:
        raise ValueError(f'samples must be 1 or more, got {samples}.')
    x = x.cpu()  # not every device has float64
    n, total = x.size(0), 0.0
    if n < 2:
        return 0.0

    if samples is None:
        for i in range(0, n, BLOCK):
            rows = _unit(x[i : i + BLOCK])
            total += torch.pdist(rows).sum().item()
            for j in range(0, i, BLOCK):
                total += torch.cdist(rows, _unit(x[j : j + BLOCK])).sum().item()
        return total / (n * (n - 1))

    generator = torch.Generator().manual_seed(seed)
    for done in range(0, samples, 8 * BLOCK):
        size = (min(8 * BLOCK, samples - done),)
        first = torch.randint(n, size, generator=generator)
        second = (first + torch.randint(1, n, size, generator=generator)) % n
        total += (_unit(x[first]) - _unit(x[second])).norm(dim=1).sum().item()
    return total / (2 * samples)


def _unit(x: Tensor) -> Tensor:
    return torch.nn.functional.normalize(x.double(), eps=1e-300)
