"""Any message that treats each edge by itself, without a tensor of all the messages.

    out_i = reduce over edges j -> i of function(operands at j, at i and at the edge)

`on_kernels` needs an elementwise function. `in_blocks` runs torch on some thousand
edges at a time, and again in the backward pass.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch_geometric.utils import scatter

from pyg_dagnn import cost
from pyg_dagnn.graph import CSR, Ends, Pattern
from pyg_dagnn.internals import direct
from pyg_dagnn.jit.buffers import empty
from pyg_dagnn.modes import is_traced
from pyg_dagnn.ops.backend import traced_gradients
from pyg_dagnn.ops.cpu import elementwise
from pyg_dagnn.ops.cpu.generate import EDGE, FIXED, SOURCE, TARGET, WIDE, Formula

BLOCK_SIZE = 1 << 20  # numbers in a block's widest tensor, so that a few fit the cache
GPU_BLOCK_SIZE = 1 << 25  # there, a smaller block would wait for its launches
Gradients = tuple[Tensor | None, ...]


class Message(NamedTuple):
    function: Callable[..., Tensor]  # of the operands, with a row for each edge
    rows: tuple[str, ...]  # what each operand has a row for
    reduce: str | None  # None keeps a row for each edge
    widest: int  # numbers for an edge, in any of the function's steps


class Block(NamedTuple):
    """Some edges: for each kind of row, which ones they read."""

    reads: dict[str, Tensor]
    results: slice  # the rows of the result that they make, all of them whole
    entries: CSR | None  # with a row for each of those, if they are targets


def whole(
    message: Message, source: Tensor, target: Tensor, size: int, *operands: Tensor
) -> Tensor:
    """The definition."""
    index = {SOURCE: source, TARGET: target}
    gathered = [
        x.index_select(0, index[rows]) if rows in index else x
        for x, rows in zip(operands, message.rows)
    ]
    out = message.function(*gathered)
    return scatter(out, target, 0, size, message.reduce) if message.reduce else out


def on_kernels(
    formula: Formula,
    definition: Callable[..., Tensor],
    edges: CSR,
    width: int,
    *operands: Tensor,
) -> Tensor:
    """Operands are matrices. `definition` of them serves second derivatives."""
    training = torch.is_grad_enabled()
    return _Kernels.apply((formula, definition, edges, width, training), *operands)


def on_unsorted_edges(
    formula: Formula,
    function: Callable[..., Tensor],
    sources: Ends,
    targets: Ends,
    width: int,
    *operands: Tensor,
) -> Tensor:
    """A sum or a mean on a small graph. `function` is the formula in torch."""
    out = _unsorted((formula, function, sources, targets, width), *operands)
    if formula.reduce == 'mean':
        return out / targets.degree.clamp(min=1)[:, None]
    return out


def in_blocks(
    message: Message,
    sources: Ends,
    targets: Ends,
    sort: Callable[[], Pattern],
    compiled: bool,
    *operands: Tensor,
) -> Tensor:
    """If `compiled`, a kernel reduces each block. Few edges are not even sorted."""
    source, target = sources.index, targets.index
    definition = partial(whole, message, source, target, targets.size)
    count = max((BLOCK_SIZE if target.is_cpu else GPU_BLOCK_SIZE) // message.widest, 1)
    if not cost.pays(cost.BLOCKS, len(target) * message.widest) or len(target) <= count:
        return definition(*operands)
    if message.reduce is None:
        blocks = list(_as_given(source, target, count))
    else:
        edges = sort().numbers
        known = edges.derive(_no_blocks)
        if count not in known:
            with torch.inference_mode(False):
                known[count] = list(_by_target(edges, count))
        blocks = known[count]
    return _Blocks.apply((message, definition, blocks, compiled), *operands)


def of_block(reduce: str) -> Formula:
    """The kernel that reduces a block's messages."""
    return Formula(((EDGE, WIDE),), (), reduce)


def _no_blocks(_: CSR) -> dict[int, list[Block]]:
    return {}


def _as_given(source: Tensor, target: Tensor, count: int) -> Iterator[Block]:
    for start in range(0, len(target), count):
        part = slice(start, min(start + count, len(target)))
        edges = torch.arange(part.start, part.stop, device=target.device)
        yield Block(
            {SOURCE: source[part], TARGET: target[part], EDGE: edges}, part, None
        )


def _by_target(edges: CSR, count: int) -> Iterator[Block]:
    rowptr = edges.rowptr
    index = {SOURCE: edges.col.long(), TARGET: edges.row(), EDGE: edges.value.long()}
    steps = torch.arange(0, len(edges.col), count, device=rowptr.device)
    cuts = sorted({*torch.searchsorted(rowptr, steps).tolist(), edges.shape[0]})
    offsets = rowptr[cuts].tolist()
    for low, high, start, stop in zip(cuts, cuts[1:], offsets, offsets[1:]):
        places = torch.arange(stop - start, dtype=torch.int32, device=rowptr.device)
        entries = CSR(rowptr[low : high + 1] - start, places, places, stop - start)
        reads = {rows: part[start:stop] for rows, part in index.items()}
        yield Block(reads, slice(low, high), entries)


class _Context(FunctionCtx):
    kernels: tuple[Formula, Callable[..., Tensor], CSR, int, bool]
    blocks: tuple[Message, Callable[..., Tensor], list[Block], bool]
    unsorted: tuple[Formula, Callable[..., Tensor], Ends, Ends, int]
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]


class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        how: tuple[Formula, Callable[..., Tensor], CSR, int, bool],
        *operands: Tensor,
    ) -> Tensor:
        formula, _, edges, width, training = ctx.kernels = how
        out, ties = elementwise.forward(formula, edges, operands, width, training)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands, *((out, ties) if len(ties) else ()))
        return out

    @staticmethod
    def backward(ctx: _Context, grad: Tensor | None) -> Gradients:
        formula, definition, edges, _, _ = ctx.kernels
        count = len(formula.operands)
        if grad is None:
            return (None,) * (count + 1)
        saved = ctx.saved_tensors
        operands = saved[:count]
        if is_traced(grad):
            return None, *traced_gradients(definition, operands, grad)
        out = share = grad.contiguous()
        if formula.reduce == 'mean':
            share = grad / edges.rowptr.diff().clamp(min=1)[:, None]
        elif formula.reduce != 'sum':
            out, ties = saved[count:]
            share = grad / ties
        wanted = ctx.needs_input_grad[1:]
        return None, *elementwise.backward(formula, edges, operands, wanted, out, share)


class _Unsorted(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        how: tuple[Formula, Callable[..., Tensor], Ends, Ends, int],
        *operands: Tensor,
    ) -> Tensor:
        formula, _, sources, targets, width = ctx.unsorted = how
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands)
        return elementwise.unsorted_forward(formula, sources, targets, operands, width)

    @staticmethod
    def backward(ctx: _Context, grad: Tensor | None) -> Gradients:
        formula, function, sources, targets, width = ctx.unsorted
        if grad is None:
            return (None,) * (len(formula.operands) + 1)
        if is_traced(grad):
            rows = tuple(rows for rows, _ in formula.operands)
            message = Message(function, rows, 'sum', width)
            definition = partial(
                whole, message, sources.index, targets.index, targets.size
            )
            return None, *traced_gradients(definition, ctx.saved_tensors, grad)
        args = (ctx.saved_tensors, ctx.needs_input_grad[1:], grad)
        return None, *elementwise.unsorted_backward(formula, sources, targets, *args)


_unsorted = direct(_Unsorted)


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        how: tuple[Message, Callable[..., Tensor], list[Block], bool],
        *operands: Tensor,
    ) -> Tensor:
        message, _, blocks, compiled = ctx.blocks = how
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands)
        parts = [
            _result(message, block, _read(message, block, operands), compiled)
            for block in blocks
        ]
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: _Context, grad: Tensor | None) -> Gradients:
        message, definition, blocks, compiled = ctx.blocks
        if grad is None:
            return (None,) * (len(message.rows) + 1)
        operands = ctx.saved_tensors
        if is_traced(grad):
            return None, *traced_gradients(definition, operands, grad)
        wanted = [n for n, yes in enumerate(ctx.needs_input_grad[1:]) if yes]
        totals = {n: _zeros_like(operands[n]) for n in wanted}
        for block in blocks:
            parts = [part.detach() for part in _read(message, block, operands)]
            inputs = [parts[n].requires_grad_() for n in wanted]
            with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
                out = _result(message, block, parts, compiled)
            grads = torch.autograd.grad(out, inputs, grad[block.results])
            for n, part in zip(wanted, grads):
                if message.rows[n] == FIXED:
                    totals[n] += part
                else:
                    totals[n].index_add_(0, block.reads[message.rows[n]], part)
        return None, *map(totals.get, range(len(operands)))


def _zeros_like(x: Tensor) -> Tensor:
    return empty(*x.shape, dtype=x.dtype).zero_() if x.is_cpu else x.new_zeros(x.shape)


def _read(message: Message, block: Block, operands: Sequence[Tensor]) -> list[Tensor]:
    return [
        x if rows == FIXED else x.index_select(0, block.reads[rows])
        for x, rows in zip(operands, message.rows)
    ]


def _result(
    message: Message, block: Block, parts: list[Tensor], compiled: bool
) -> Tensor:
    out = message.function(*parts)
    if block.entries is None or message.reduce is None:
        return out
    if compiled and len(out):
        formula = of_block(message.reduce)
        rows = out.reshape(len(out), -1)
        total = on_kernels(formula, Tensor.clone, block.entries, rows.size(1), rows)
        return total.view(len(total), *out.shape[1:])
    target = block.reads[TARGET] - block.results.start
    return scatter(out, target, 0, block.entries.shape[0], message.reduce)
