"""Work for PyG's extras, whoever supplies them. It runs in an interpreter of its own.

For each line that it reads, it does the work for a moment and prints a call's median.
"""

import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

if __name__ == '__main__' and sys.argv[3] == 'ours':
    import pyg_dagnn

    pyg_dagnn.extras.install()

import scipy.sparse
import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import Planetoid, TUDataset
from torch_geometric.loader import NeighborLoader, ShaDowKHopSampler
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import segment

Work = Callable[[], object]
FAN_OUT, SEEDS, TURN = [15, 10, 5], 1024, 0.25


def folder(name: str) -> Path:
    return Path(os.environ['PYG_DAGNN_DATA']) / name


def crawl(copies: int = 1) -> tuple[Tensor, Tensor]:
    """The offsets and columns of cnr-2000, made symmetric."""
    A = scipy.sparse.load_npz(folder('cnr-2000') / 'adjacency.npz').astype(bool)
    A = (A + A.T).tocsr().sorted_indices()
    count, col = torch.tensor(A.indptr).diff(), torch.tensor(A.indices).long()
    col = (col + A.shape[0] * torch.arange(copies)[:, None]).flatten()
    return torch.cat([col.new_zeros(1), count.repeat(copies).cumsum(0)]), col


def crawl_edges() -> tuple[Tensor, int]:
    rowptr, col = crawl()
    return torch.stack([col, torch.repeat_interleave(rowptr.diff())]), len(rowptr) - 1


def pubmed() -> Data:
    return Planetoid(str(folder('planetoid')), 'PubMed')[0]


def sample(copies: int) -> Work:
    """The seeds are in the first copy, so that the batches are alike."""
    rowptr, col = crawl(copies)
    seeds = cycle(
        torch.randperm((len(rowptr) - 1) // copies)[: 64 * SEEDS].split(SEEDS)
    )
    return lambda: torch.ops.pyg.neighbor_sample(rowptr, col, next(seeds), FAN_OUT)


def batches(data: Data | HeteroData, nodes: str | None = None, **options: str) -> Work:
    loader = NeighborLoader(data, FAN_OUT, nodes, batch_size=SEEDS, **options)
    seeds = cycle(torch.randperm(160_000)[: 64 * SEEDS].view(-1, SEEDS).tolist())
    return lambda: loader(next(seeds))


def homogeneous(**options: str) -> Work:
    index, nodes = crawl_edges()
    data = Data(torch.randn(nodes, 64), index, time=torch.randperm(nodes))
    return batches(data, **options)


def heterogeneous() -> Work:
    """Even and odd nodes as two types, and so the edges as four relations."""
    (index, nodes), data = crawl_edges(), HeteroData()
    for j, source in enumerate('ab'):
        data[source].x = torch.randn((nodes + 1) // 2, 64)
        for i, target in enumerate('ab'):
            chosen = (index[0] % 2 == j) & (index[1] % 2 == i)
            data[source, 'to', target].edge_index = index[:, chosen] // 2
    return batches(data, 'a')


def clouds(name: str, width: int, **options: float) -> Work:
    import torch_cluster

    x, batch = torch.randn(16 * 1024, width), torch.arange(16).repeat_interleave(1024)
    return partial(getattr(torch_cluster, name), x, batch=batch, **options)


def uneven(name: str, sizes: list[int], width: int, **options: float) -> Work:
    """With a width of 1, the points lie in order along a line in space."""
    import torch_cluster

    batch = torch.repeat_interleave(torch.tensor(sizes))
    x = torch.rand(len(batch), width)
    if width == 1:
        x = x.sort(0).values.repeat(1, 3)
    return partial(getattr(torch_cluster, name), x, batch=batch, **options)


def shadow() -> Work:
    index, nodes = crawl_edges()
    sampler = ShaDowKHopSampler(Data(edge_index=index, num_nodes=nodes), 2, 10)
    seeds = cycle(torch.randperm(nodes)[: 64 * 256].view(-1, 256).tolist())
    return lambda: sampler.collate_fn(next(seeds))


def forked_epoch() -> Work:
    loader = NeighborLoader(pubmed(), FAN_OUT, batch_size=SEEDS, num_workers=2)
    return lambda: sum(1 for _ in loader)


def molecules() -> Work:
    """128 clouds of Mutagenicity's sizes, as dense as atoms are, with a cut at 5 Å."""
    import torch_cluster

    sizes = TUDataset(str(folder('tu')), 'Mutagenicity').slices['x'].diff()[:128]
    batch = torch.repeat_interleave(sizes)
    x = torch.rand(len(batch), 3) * (10 * sizes[batch, None]) ** (1 / 3)
    return partial(torch_cluster.radius_graph, x, 5.0, batch)


def walks(p: float, q: float) -> Work:
    """10,240 walks of 20 steps. pyg-lib 0.4 has only uniform ones."""
    import torch_cluster  # noqa: F401

    rowptr, col = crawl()
    start = torch.randint(len(rowptr) - 1, (10_240,))
    home = torch.ops.pyg if p == q == 1 else torch.ops.torch_cluster
    return partial(home.random_walk, rowptr, col, start, 20, p, q)


def product() -> Work:
    from torch_sparse import SparseTensor

    data = pubmed()
    A = SparseTensor.from_edge_index(data.edge_index, torch.rand(data.num_edges))
    x, probe = torch.randn(2, data.num_nodes, 64)
    x.requires_grad_()
    return lambda: torch.autograd.grad(A @ x, x, probe)


def scatter(name: str) -> Work:
    import torch_scatter

    data, function = pubmed(), getattr(torch_scatter, name)
    x, probe = torch.randn(data.num_edges, 64), torch.randn(data.num_nodes, 64)
    x.requires_grad_()

    def work() -> None:
        out = function(x, data.edge_index[1], 0, None, data.num_nodes)
        torch.autograd.grad(out[0] if isinstance(out, tuple) else out, x, probe)

    return work


def on_adj_t(conv: type[nn.MessagePassing]) -> Work:
    """`ToSparseTensor` gives a `SparseTensor` if there is one, or else torch's CSR."""
    adj_t, layer = ToSparseTensor()(pubmed()).adj_t, conv(64, 64)
    x = torch.randn(adj_t.size(0), 64, requires_grad=True)
    return lambda: layer(x, adj_t).sum().backward()


def segments() -> Work:
    x, ptr = torch.randn(4000, 64, requires_grad=True), torch.arange(0, 4001, 25)
    return lambda: segment(x, ptr, 'max').sum().backward()


AGAINST_REAL: dict[str, Callable[[], Work]] = {
    'Sampling': partial(sample, 1),
    'Sampling, in ten copies of the graph': partial(sample, 10),
    'NeighborLoader': homogeneous,
    'NeighborLoader, heterogeneous': heterogeneous,
    'NeighborLoader, temporal': partial(homogeneous, time_attr='time'),
    'NeighborLoader, forked workers': forked_epoch,
    'ShaDow': shadow,
    'knn_graph, 3 dimensions': partial(clouds, 'knn_graph', 3, k=20),
    'knn_graph, 64 dimensions': partial(clouds, 'knn_graph', 64, k=20),
    'knn_graph, in order on a line': partial(uneven, 'knn_graph', [16_000], 1, k=100),
    'knn_graph, lopsided': partial(uneven, 'knn_graph', [93_000, *[1000] * 7], 3, k=20),
    'knn_graph, 7 dimensions': partial(uneven, 'knn_graph', [50_000], 7, k=20),
    'radius_graph, no limit': partial(
        uneven, 'radius_graph', [16_000] * 8, 3, r=0.05, max_num_neighbors=100_000
    ),
    'fps': partial(clouds, 'fps', 3, ratio=0.5),
    'radius_graph': molecules,
    'random_walk': partial(walks, 1.0, 1.0),
    'random_walk, p = 0.5 and q = 2': partial(walks, 0.5, 2.0),
    'SparseTensor @ x': product,
    'scatter_add': partial(scatter, 'scatter_add'),
    'scatter_max': partial(scatter, 'scatter_max'),
}
AGAINST_NONE: dict[str, Callable[[], Work]] = {
    'GCNConv after ToSparseTensor': partial(on_adj_t, nn.GCNConv),
    'SAGEConv after ToSparseTensor': partial(on_adj_t, nn.SAGEConv),
    'GATConv after ToSparseTensor': partial(on_adj_t, nn.GATConv),
    "PyG's segment": segments,
}

if __name__ == '__main__':
    warnings.simplefilter('ignore')
    torch.set_num_threads(int(sys.argv[2]))
    torch.manual_seed(0)
    work = (AGAINST_REAL | AGAINST_NONE)[sys.argv[1]]()
    for _ in sys.stdin:
        times: list[float] = []
        while sum(times) < TURN:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        print(1e3 * statistics.median(times), flush=True)
