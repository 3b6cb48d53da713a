"""The hop across ranks: fetch the other ranks' rows, then hop on the local block."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_dagnn.distributed.shards import Shard
from pyg_dagnn.graph import Edges, Graph
from pyg_dagnn.graph.edges import EDGE_INDEX
from pyg_dagnn.graph.norm import check_edges, normalized_edges
from pyg_dagnn.jit.buffers import empty
from pyg_dagnn.nn.base.operator import Kernels, Operator, Part, operator_for

USUAL = (True, 1.0)  # the normalisation and the self-loops of a shard's own matrix


class Block(Part):
    """A rank's edges. A model takes it in place of `edge_index`."""

    def __init__(self, shard: Shard, device: torch.device) -> None:
        self.shard, self.send, self.bytes_sent = shard, shard.send.to(device), 0
        self.rows, self.device = len(shard.nodes), device
        self.edge_index, self.edge_weight = (
            None if tensor is None else tensor.to(device)
            for tensor in (shard.edge_index, shard.edge_weight)
        )
        self._graphs: dict[Any, Graph] = {}

    def prepare(self, layer: Any, x: Tensor, edge_weight: Any) -> Operator:
        if layer.flow != 'source_to_target':
            raise ValueError(
                f"A shard holds the edges into its nodes, so flow='{layer.flow}' is "
                'not defined on it. Partition the graph with edge_index.flip(0).'
            )
        index = (
            self.send.new_empty(2, 0) if self.edge_index is None else self.edge_index
        )
        given = layer._read(index, edge_weight, self.shard.columns)
        if edge_weight is None or edge_weight is self.edge_weight:
            key = (given.normalize, given.fill, edge_weight is None, x.dtype)
            if key not in self._graphs:
                self._graphs[key] = self._normalized(given, edge_weight, x.dtype)
            graph = self._graphs[key]
        else:
            graph = self._normalized(given, edge_weight, x.dtype)
        local = operator_for(layer, graph, x, index, edge_weight)
        if not isinstance(local, Kernels):  # `propagate` wants as many targets as x has
            local.graph = Graph(
                graph.given._replace(num_targets=self.shard.columns), False, None
            )
        return Halo(
            layer, given, x.dtype, None, local.is_linear, block=self, local=local
        )

    def exchange(
        self, inbox: Tensor, outbox: Tensor, receive: list[int], send: list[int]
    ) -> None:
        dist.all_to_all_single(inbox, outbox, receive, send)
        self.bytes_sent += outbox.nbytes

    def _normalized(self, given: Graph, weight: Any, dtype: torch.dtype) -> Graph:
        """This rank's rows of the matrix that one process would make of the graph."""
        if (given.normalize, given.fill) == USUAL and weight is self.edge_weight:
            matrix = self.shard.matrix(self.device)
            entries = (matrix.col, matrix.row().int(), matrix.value)
            return Graph(Edges(*entries, *matrix.shape[::-1], EDGE_INDEX), False, None)
        if self.edge_index is None:
            raise ValueError(
                'These shards are of version 1, which holds only the normalised graph '
                'with self-loops. Partition the graph again for this model.'
            )
        edges = given.given._replace(num_targets=self.rows)
        check_edges(edges)
        if given.normalize:
            wide = torch.promote_types(dtype, torch.float32)
            edges = normalized_edges(edges, given.fill, wide, self.with_halo)
        return Graph(edges, False, None)

    def with_halo(self, x: Tensor) -> Tensor:
        """This rank's rows, then the other ranks' rows that they hear from."""
        return _WithHalo.apply(x, self)


@dataclass(kw_only=True)
class Halo(Operator):
    block: Block
    local: Operator

    def dropout(self, p: float) -> Operator:
        return replace(self, local=self.local.dropout(p))

    def _plus(self, out: Tensor, gate: Tensor, hop: Tensor) -> Tensor:
        return out.addcmul_(gate, hop)  # or freed sums leave holes between kept hops

    def _hop(self, x: Tensor) -> Tensor:
        dim, rows = self.layer.node_dim, self.block.rows
        out = self.local(self.block.with_halo(x.movedim(dim, 0)).movedim(0, dim))
        return out if out.size(dim) == rows else out.narrow(dim, 0, rows)


class _WithHalo(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, block: Block) -> Tensor:
        ctx.block, shard, send = block, block.shard, block.send
        out = _rows_like(x, shard.columns)
        out[: block.rows] = x
        outbox = torch.index_select(x, 0, send, out=_rows_like(x, len(send)))
        block.exchange(
            out[block.rows :], outbox, shard.receive_counts, shard.send_counts
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """The halo's gradients go back the way its rows came."""
        block, shard = ctx.block, ctx.block.shard
        inbox, outbox = (
            _rows_like(grad, len(block.send)),
            grad[block.rows :].contiguous(),
        )
        block.exchange(inbox, outbox, shard.send_counts, shard.receive_counts)
        own = _rows_like(grad, block.rows).copy_(grad[: block.rows])
        return own.index_add_(0, block.send, inbox), None


def _rows_like(x: Tensor, rows: int) -> Tensor:
    # Between the kept hops, torch's own CPU buffers leave holes that are never reused.
    if x.is_cpu:
        return empty(rows, *x.shape[1:], dtype=x.dtype)
    return x.new_empty(rows, *x.shape[1:])
