"""Two Triton kernels, which take a term for every entry, head and channel and sum it.

`by_entry` sums over the channels, and `by_row` over each row's entries. A program holds
G heads of W >= C lanes. Nothing is atomic, so results repeat.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import JITFunction
from triton.language import constexpr, tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.ops.gpu.schedule import schedule

TILE = 2048  # numbers that a program loads at once
LANES = 256  # of one entry, unless a single head has more
ENTRIES = 4
NARROW_ENTRIES = 16
WARPS = 4


def by_entry(
    term: JITFunction, entries: CSR, shape: tuple[int, int], *inputs: Tensor
) -> Tensor:
    """[E, H], from terms of this shape, [H, C], for each entry."""
    count, (heads, channels) = len(entries.col), shape
    out = inputs[0].new_empty(count, heads)
    if out.numel() == 0:
        return out
    group, width = _lanes(heads, channels)
    block = max(TILE // (group * width), 1)
    grid = (-(-count // block), -(-heads // group))
    arrays = (entries.derive(_rows), entries.col, _contiguous(inputs), out)
    with torch.cuda.device_of(out):
        launch(_by_entry, grid, count, *arrays, term, *shape, group, width, block)
    return out


def by_row(
    term: JITFunction,
    entries: CSR,
    shape: tuple[int, int],
    *inputs: Tensor,
    greatest: bool = False,
) -> Tensor:
    """[N, H, C]: the sum of each row's terms, or the greatest of them."""
    out = inputs[0].new_empty(entries.shape[0], *shape)
    if out.numel() == 0 or len(entries.col) == 0:
        return out.zero_()
    rows, segments = entries.derive(schedule)
    group, width = _lanes(*shape)
    lanes = group * width
    step = NARROW_ENTRIES if lanes <= 16 else ENTRIES
    block = max(TILE // (lanes * step), 1)
    arrays = (entries.col, entries.value, _contiguous(inputs))
    how = (term, greatest, *shape, group, width)

    def sweep(table: Tensor, hubs: Tensor | None, sums: Tensor, *tile: int) -> None:
        count = table.size(1)
        grid = (-(-count // tile[0]), -(-shape[0] // group))
        launch(_by_row, grid, count, table, *arrays, hubs, sums, *how, *tile)

    hubs = None
    with torch.cuda.device_of(out):
        if segments.numel():
            hubs = out.new_empty(segments.size(1), *shape)
            sweep(segments, None, hubs, 1, min(block * step, 256))
        sweep(rows, hubs, out, block, step)
    return out


def launch(kernel: JITFunction, grid: tuple[int, int], *args: object) -> None:
    kernel[grid](*args, num_warps=WARPS)


def _lanes(heads: int, channels: int) -> tuple[int, int]:
    """G and W."""
    width = 1 << (channels - 1).bit_length()
    return min(1 << (heads - 1).bit_length(), max(LANES // width, 1)), width


def _rows(entries: CSR) -> Tensor:
    return entries.row().int()


def _contiguous(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.contiguous() for x in tensors)


@triton.jit
def _cells(
    row: tensor, live: tensor, H: constexpr, C: constexpr, G: constexpr, W: constexpr
) -> tensor:
    """This program's heads in some rows of an array [*, H, C]: offsets, and a mask."""
    h = tl.program_id(1) * G + tl.arange(0, G)[None, None, :, None]
    c = tl.arange(0, W)[None, None, None, :]
    offsets = (row.to(tl.int64)[:, :, None, None] * H + h) * C + c
    return offsets, live[:, :, None, None] & (h < H) & (c < C)


@triton.jit(do_not_specialize=['count'])
def _by_entry(
    count: tensor, row: tensor, col: tensor, inputs: tensor, out: tensor,
    TERM: constexpr,
    H: constexpr, C: constexpr, G: constexpr, W: constexpr, E: constexpr,
) -> None:  # fmt: skip
    entry = tl.program_id(0).to(tl.int64) * E + tl.arange(0, E)[None, :]
    used = entry < count
    i = _cells(tl.load(row + entry, used, 0), used, H, C, G, W)
    j = _cells(tl.load(col + entry, used, 0), used, H, C, G, W)
    e = _cells(entry, used, H, 1, G, 1)
    first = tl.zeros((1, 1), tl.int32)
    terms = TERM(inputs, i, j, e, _cells(first, first == 0, H, C, G, W))
    tl.store(out + e[0], tl.sum(terms, 3, keep_dims=True), e[1])


@triton.jit
def _joined(a: tensor, b: tensor, used: tensor, GREATEST: constexpr) -> tensor:
    if GREATEST:
        return tl.where(used & (b > a), b, a)
    else:
        return a + tl.where(used, b, 0)


@triton.jit(do_not_specialize=['count'])
def _by_row(
    count: tensor, table: tensor, col: tensor, place: tensor, inputs: tensor,
    hubs: tensor, out: tensor, TERM: constexpr, GREATEST: constexpr,
    H: constexpr, C: constexpr, G: constexpr, W: constexpr, R: constexpr, E: constexpr,
) -> None:  # fmt: skip
    """R columns of a schedule's table, E entries of each at a time."""
    task = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R)[:, None]
    live, step, count = task < count, tl.arange(0, E)[None, :], count.to(tl.int64)
    row = tl.load(table + task, live, 0)
    start = tl.load(table + task + count, live, 0)
    length = tl.load(table + task + 2 * count, live, 0).to(tl.int32)
    i = _cells(tl.load(table + task + 3 * count, live, 0), live, H, C, G, W)
    empty = -float('inf') if GREATEST else 0
    total = tl.full((R, E, G, W), empty, out.dtype.element_ty)
    done, most = 0, tl.max(length)
    while done < most:
        entry, used = start + done + step, done + step < length
        j = _cells(tl.load(col + entry, used, 0), used, H, C, G, W)
        e = _cells(tl.load(place + entry, used, 0), used, H, 1, G, 1)
        total = _joined(total, TERM(inputs, i, j, e, None), j[1], GREATEST)
        done += E
    if hubs is not None:
        start = tl.load(table + task + 4 * count, live, 0)
        length = tl.load(table + task + 5 * count, live, 0).to(tl.int32)
        done, most = 0, tl.max(length)
        while done < most:
            at, inside = _cells(start + done + step, done + step < length, H, C, G, W)
            total = _joined(total, tl.load(hubs + at, inside, 0), inside, GREATEST)
            done += E
    at, inside = _cells(row, live, H, C, G, W)
    if GREATEST:
        tl.store(out + at, tl.max(total, 1, keep_dims=True), inside)
    else:
        tl.store(out + at, tl.sum(total, 1, keep_dims=True), inside)
