"""DAGNN's propagation on a block of rows, with an exchange before each hop."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import Module

from pyg_dagnn import ops
from pyg_dagnn.distributed.shards import Shard
from pyg_dagnn.jit.buffers import empty
from pyg_dagnn.nn import DAGNN


class ShardedDAGNN(Module):
    """Runs `model`, with its own parameters, on this rank's nodes."""

    def __init__(self, model: DAGNN, shard: Shard, device: torch.device) -> None:
        super().__init__()
        self.model, self.shard = model, shard
        self.matrix, self.send = shard.matrix(device), shard.send.to(device)
        self.bytes_sent = 0

    def forward(self, x: Tensor) -> Tensor:
        prop, hop = self.model.prop, self.model.transform(x)
        out = prop.proj(hop).sigmoid() * hop
        for _ in range(prop.K):
            hop = ops.hop(self.matrix, _WithHalo.apply(hop, self))
            out.addcmul_(prop.proj(hop).sigmoid(), hop)
        return out

    def exchange(
        self, inbox: Tensor, outbox: Tensor, receive: list[int], send: list[int]
    ) -> None:
        dist.all_to_all_single(inbox, outbox, receive, send)
        self.bytes_sent += outbox.nbytes


class _WithHalo(torch.autograd.Function):
    """A rank's rows, then the other ranks' rows that they hear from."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, net: ShardedDAGNN) -> Tensor:
        ctx.net, shard = net, net.shard
        out = _rows_like(x, net.matrix.shape[1])
        out[: len(x)] = x
        outbox = torch.index_select(x, 0, net.send, out=_rows_like(x, len(net.send)))
        net.exchange(out[len(x) :], outbox, shard.receive_counts, shard.send_counts)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """The halo's gradients go back the way its rows came."""
        net, shard, rows = ctx.net, ctx.net.shard, ctx.net.matrix.shape[0]
        inbox = _rows_like(grad, len(net.send))
        net.exchange(
            inbox, grad[rows:].contiguous(), shard.send_counts, shard.receive_counts
        )
        return grad[:rows].index_add(0, net.send, inbox), None


def _rows_like(x: Tensor, rows: int) -> Tensor:
    # Between the kept hops, torch's own CPU buffers leave holes that are never reused.
    if x.is_cpu:
        return empty(rows, x.size(1), dtype=x.dtype)
    return x.new_empty(rows, x.size(1))
