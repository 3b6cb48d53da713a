"""Cutting a graph into blocks of rows, and the files that hold them."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor
from torch_geometric.data import Data

from pyg_dagnn.data.output import File, together
from pyg_dagnn.graph import CSR, Graph, read_edges
from pyg_dagnn.graph.csr import check_rows
from pyg_dagnn.training.checkpoint import graph_id
from pyg_dagnn.training.storage import load_file, write_file
from pyg_dagnn.training.task import SPLITS

VERSION = 2
ROW_COST = 16  # entries that a node is worth when blocks are balanced


@dataclass
class Shard:
    """One rank's rows of the normalised adjacency, and all that goes with them.

    Columns number the rank's own nodes first, and then its halo: the other ranks'
    nodes that it hears from, in the order in which they arrive.
    """

    rank: int
    ranks: int
    graph_id: int  # a checksum of the whole graph and its split
    classes: int
    nodes: Tensor  # each row's number in the whole graph
    x: Tensor
    y: Tensor
    masks: Tensor  # [3, rows]: training, validation, test
    rowptr: Tensor
    col: Tensor
    value: Tensor
    send: Tensor  # the rows that other ranks need, rank by rank
    send_counts: list[int]
    receive_counts: list[int]
    about: dict[str, Any]  # the caller's own plain values
    # From version 2 on:
    edge_index: Tensor | None = None  # the edges as given, numbered like the columns
    edge_weight: Tensor | None = None
    order_id: int = 0  # a checksum of the order in which the nodes were cut

    @property
    def columns(self) -> int:
        return len(self.nodes) + sum(self.receive_counts)

    def matrix(self, device: torch.device) -> CSR:
        rowptr, col, value = (t.to(device) for t in (self.rowptr, self.col, self.value))
        return CSR(rowptr, col, value, self.columns)


def partition(
    data: Data, ranks: int, about: dict[str, Any] | None = None
) -> Iterator[Shard]:
    """Each rank's shard in turn.

    Nodes are put in reverse Cuthill-McKee order, which keeps neighbours close, and
    that order is cut into blocks of equal work. Degrees are those of the whole graph.
    """
    n = data.num_nodes
    if not 1 <= ranks <= n:
        raise ValueError(f'Cannot cut {n} nodes into {ranks} shards.')
    edges = read_edges(data.edge_index, data.edge_weight, n)
    whole = Graph(edges, normalize=True, fill=1.0).matrix(data.x.dtype, data.x.device)
    A = csr_array(
        (whole.value.numpy(), whole.col.numpy(), whole.rowptr.numpy()), (n, n)
    )
    order = reverse_cuthill_mckee(A).astype(np.int64)
    A, position = A[order], order.argsort()
    work = np.cumsum(np.diff(A.indptr) + ROW_COST)
    cuts = np.searchsorted(work, work[-1] * np.arange(ranks + 1) / ranks, side='right')
    steps = np.arange(ranks + 1)  # no block may be empty
    cuts = np.minimum(np.maximum.accumulate(cuts - steps), n - ranks) + steps

    halos = []
    for low, high in zip(cuts, cuts[1:]):
        needed = np.zeros(n, bool)
        needed[position[A.indices[A.indptr[low] : A.indptr[high]]]] = True
        needed[low:high] = False
        halos.append(np.flatnonzero(needed))

    ends, weight = np.stack([edges.source, edges.target]), edges.weight
    owner = np.searchsorted(cuts, position, side='right')[ends[1]] - 1
    masks, checksum = (
        torch.stack([data[name] for name in SPLITS]),
        graph_id(data, whole),
    )
    for rank, (low, high, halo) in enumerate(zip(cuts, cuts[1:], halos)):
        local = np.empty(n, np.int32)
        local[np.r_[low:high, halo]] = np.arange(high - low + len(halo))
        block, nodes = A[low:high], torch.from_numpy(order[low:high].copy())
        send = [other[(low <= other) & (other < high)] - low for other in halos]
        yield Shard(
            rank=rank,
            ranks=ranks,
            graph_id=checksum,
            classes=int(data.y.max()) + 1,
            nodes=nodes,
            x=data.x[nodes],
            y=data.y[nodes],
            masks=masks[:, nodes],
            rowptr=torch.tensor(block.indptr, dtype=torch.int64),
            col=torch.from_numpy(local[position[block.indices]]),
            value=torch.tensor(block.data),
            send=torch.from_numpy(np.concatenate(send)),
            send_counts=[len(rows) for rows in send],
            receive_counts=np.diff(np.searchsorted(halo, cuts)).tolist(),
            about=about or {},
            edge_index=torch.from_numpy(local[position[ends[:, owner == rank]]]),
            edge_weight=None if weight is None else weight.detach()[owner == rank],
            order_id=zlib.crc32(order.data),
        )


def save_shards(shards: Iterator[Shard], folder: File) -> list[int]:
    """Write a file for each rank. Returns the sizes of the halos."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    halos = []
    with together() as draft_of:  # so that an earlier set stays whole until this one is
        for shard in shards:
            draft = draft_of(_path(folder, shard.rank, shard.ranks))
            write_file(draft, 'shard', VERSION, vars(shard))
            halos.append(sum(shard.receive_counts))
    return halos


def load_shard(folder: File, rank: int, ranks: int) -> Shard:
    """Read this rank's file, and no other."""
    path = _path(folder, rank, ranks)
    if not path.exists():
        cuts = {
            file.stem.rpartition('-')[2]
            for file in Path(folder).glob('shard-*-of-*.pt')
        }
        if cuts and str(ranks) not in cuts:
            raise ValueError(
                f'{folder} holds shards for {" or ".join(sorted(cuts))} ranks, but '
                f'the job has {ranks}. Start that many, or partition again with '
                f'--parts {ranks}.'
            )
        raise FileNotFoundError(f'{path} is missing. `pyg-dagnn partition` writes it.')
    shard = Shard(**load_file(path, 'shard', VERSION))
    if (shard.rank, shard.ranks) != (rank, ranks):
        raise ValueError(f'{path} holds shard {shard.rank} of {shard.ranks}.')
    try:
        check_rows(shard.rowptr, shard.col, shard.value, shard.columns)
    except (IndexError, ValueError) as error:
        raise ValueError(
            f'{path} is damaged: its rows do not match its entries.'
        ) from error
    return shard


def _path(folder: File, rank: int, ranks: int) -> Path:
    return Path(folder) / f'shard-{rank}-of-{ranks}.pt'
