"""Near and far points in torch alone, a block of bounded size at a time.

It serves every device but the CPU, and gives what the CPU's kernels give. A block has
several small clouds, padded to one size, or some of the queries of a large cloud.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 1 << 23  # distances at a time
SPARE = 4  # candidates beyond the k, so that rounding seldom leaves a doubt
GROUP = 8  # points, of which `topk` sees only the nearest at first


class _Rows(NamedTuple):
    """Some rows of a matrix, for each of several clouds."""

    number: Tensor  # [clouds, most]
    is_padding: Tensor

    @classmethod
    def between(cls, ptr: list[int], device: torch.device) -> '_Rows':
        most = max(stop - start for start, stop in zip(ptr, ptr[1:]))
        offsets = torch.tensor(ptr, device='cpu').to(device, non_blocking=True)
        index = offsets[:-1, None] + torch.arange(most, device=device)
        return cls(index.clamp(max=ptr[-1] - 1), index >= offsets[1:, None])

    def of(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.number.flatten()).unflatten(0, self.number.shape)


class _Block(NamedTuple):
    x: Tensor  # [clouds, points, D]
    y: Tensor  # [clouds, queries, D]
    is_padding: Tensor  # [clouds, points]
    is_wanted: Tensor  # [clouds, queries]
    own: Tensor  # [clouds, queries]: the place of the point that each must not find


def pairs(
    x: Tensor,
    y: Tensor,
    ptr_x: list[int],
    ptr_y: list[int],
    k: int,
    r: float | None,
    skip_self: bool,
) -> Tensor:
    """The k nearest, or with a radius the first k within it."""
    parts = [x.new_empty(2, 0, dtype=torch.int64)]
    candidates = 0 if r is not None else (k + SPARE) * x.size(1)
    for points, queries in _blocks(ptr_x, ptr_y, x.size(1), candidates, x.device):
        first = points.number[:, :1]
        own = (
            queries.number - first if skip_self else torch.full_like(queries.number, -1)
        )
        block = _Block(
            points.of(x),
            queries.of(y),
            points.is_padding,
            ~queries.is_padding,
            own,
        )
        cloud, query, point = _nearest(block, k) if r is None else _within(block, k, r)
        parts.append(
            torch.stack([queries.number[cloud, query], first[cloud, 0] + point])
        )
    return torch.cat(parts, 1)


def farthest(x: Tensor, ptr: list[int], out_ptr: list[int], first: Tensor) -> Tensor:
    """All clouds of a block take their next point at once."""
    parts = [x.new_empty(0, dtype=torch.int64)]
    for low, high in _runs([(1, (b - a) * x.size(1)) for a, b in zip(ptr, ptr[1:])]):
        if out_ptr[low] == out_ptr[high]:
            continue
        points = _Rows.between(ptr[low : high + 1], x.device)
        wanted = _Rows.between(out_ptr[low : high + 1], x.device)
        clouds, start = points.of(x), points.number[:, :1]
        least = torch.full_like(clouds[..., 0], math.inf)
        least.masked_fill_(points.is_padding, -1)
        taken = [(first[low:high, None].to(x.device) - start).clamp(min=0)]
        for _ in range(1, wanted.number.size(1)):
            last = clouds.gather(1, taken[-1][..., None].expand(-1, 1, x.size(1)))
            least = least.minimum((clouds - last).square_().sum(2))
            taken.append(least.argmax(1, keepdim=True))
        parts.append((start + torch.cat(taken, 1))[~wanted.is_padding])
    return torch.cat(parts)


def _blocks(
    ptr_x: list[int], ptr_y: list[int], width: int, least: int, device: torch.device
) -> Iterator[tuple[_Rows, _Rows]]:
    """A query takes a number for each point of its cloud, and `least` in any case."""
    sizes = [
        (
            max(ptr_y[n + 1] - ptr_y[n], width),
            max(ptr_x[n + 1] - ptr_x[n], least, width),
        )
        for n in range(len(ptr_y) - 1)
    ]
    for low, high in _runs(sizes):
        if ptr_x[low] == ptr_x[high] or ptr_y[low] == ptr_y[high]:
            continue
        points = _Rows.between(ptr_x[low : high + 1], device)
        if high - low > 1:
            yield points, _Rows.between(ptr_y[low : high + 1], device)
            continue
        step = max(BLOCK // sizes[low][1], 1)
        for start in range(ptr_y[low], ptr_y[high], step):
            yield points, _Rows.between([start, min(start + step, ptr_y[high])], device)


def _runs(sizes: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Stretches of these matrices that fit a block once padded, or else single ones."""
    low = rows = columns = 0
    for n, (height, width) in enumerate(sizes):
        rows, columns = max(rows, height), max(columns, width)
        if n > low and (n + 1 - low) * rows * columns > BLOCK:
            yield low, n
            low, rows, columns = n, height, width
    yield low, len(sizes)


def _within(block: _Block, k: int, r: float) -> tuple[Tensor, ...]:
    is_near = _distances(block, slice(None)) < min(
        r * r, torch.finfo(block.x.dtype).max
    )
    is_near &= block.is_wanted[..., None]
    is_near &= is_near.cumsum(2, dtype=torch.int32) <= k
    return is_near.nonzero(as_tuple=True)


def _nearest(block: _Block, k: int) -> tuple[Tensor, ...]:
    """A matrix product proposes candidates, and their true distances decide.

    A query is compared with every point only if that leaves a doubt, as ties can.
    """
    x, y, is_padding, is_wanted, own = block
    count = min(k + SPARE, x.size(1))
    bound, found = _least(_lower_bounds(block), count)
    found, order = found.sort()  # of two that are equally far, the first wins
    clouds = torch.arange(len(x), device=x.device)[:, None, None]
    rows = x.flatten(0, 1).index_select(0, (clouds * x.size(1) + found).flatten())
    distance = rows.view(*found.shape, -1).sub_(y[:, :, None]).square_().sum(3)
    distance.masked_fill_(
        is_padding[clouds, found] | (found == own[..., None]), math.inf
    )
    are_bounds = (bound.gather(2, order) <= distance).all(2)  # as TF32's may not be
    distance, order = distance.sort(stable=True)
    distance, found = distance[..., :k], found.gather(2, order[..., :k])

    is_sure = are_bounds & (distance[..., -1] < bound.amax(2))
    has_more = (~is_padding).sum(1, keepdim=True) > count
    cloud, query = (is_wanted & has_more & ~is_sure).nonzero(as_tuple=True)
    if len(cloud):
        one = (cloud[:, None], query[:, None])
        doubtful = block._replace(y=y[one], own=own[one])
        exact, order = _distances(doubtful, cloud)[:, 0].sort(stable=True)
        distance[cloud, query], found[cloud, query] = exact[:, :k], order[:, :k]
    is_found = distance.isfinite() & is_wanted[..., None]
    cloud, query, nth = is_found.nonzero(as_tuple=True)
    return cloud, query, found[cloud, query, nth]


def _lower_bounds(block: _Block) -> Tensor:
    """|y|² - 2 y·x + |x|², less the most that rounding can have added."""
    x, y = block.x - block.x[:, :1], block.y - block.x[:, :1]
    share = 1 - (2 * x.size(2) + 8) * torch.finfo(x.dtype).eps
    of_x = (share * x.square().sum(2)).masked_fill_(block.is_padding, math.inf)
    of_y = share * y.square().sum(2)
    # In place, which autocast leaves alone.
    return (of_y[:, :, None] + of_x[:, None]).baddbmm_(y, x.mT, alpha=-2)


def _least(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` is slow on long rows. The least lie in the groups that have the least."""
    groups = x.size(2) // GROUP
    if groups < 2 * count:
        return x.topk(count, largest=False, sorted=False)
    lowest = x[..., : GROUP * groups].unflatten(2, (GROUP, groups)).amin(2)
    best = lowest.topk(count, largest=False, sorted=False).indices
    members = best[..., None] + groups * torch.arange(GROUP, device=x.device)
    rest = torch.arange(GROUP * groups, x.size(2), device=x.device)
    places = torch.cat([members.flatten(2), rest.expand(*x.shape[:2], -1)], 2)
    values, chosen = x.gather(2, places).topk(count, largest=False, sorted=False)
    return values, places.gather(2, chosen)


def _distances(block: _Block, clouds: Tensor | slice) -> Tensor:
    """Squared, from differences, and infinite for a point that must not be found."""
    x, y, is_padding, _, own = block
    total = y.new_zeros(*y.shape[:2], x.size(1))
    for c in range(x.size(2)):
        difference = y[:, :, c, None] - x[:, None, :, c][clouds]
        total.addcmul_(difference, difference)
    is_own = torch.arange(x.size(1), device=x.device) == own[..., None]
    return total.masked_fill_(is_own | is_padding[clouds][:, None], math.inf)
