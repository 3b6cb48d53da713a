"""PyG's models after `accelerate`, against the same models without it."""

import copy
import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from unittest.mock import MagicMock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks import graphs, layers, pyg_models
from benchmarks.harness import Row, Work, peak_mib, race, seconds
from pyg_dagnn import accelerate
from pyg_dagnn.data import load_dataset

DATA = ('Cora', 'PubMed', 'Photo')
HEADS = [
    ('Photo', 4, 32),
    ('Computers', 4, 32),
    ('PubMed', 8, 8),
    ('Computers', 4, 64),
    ('large', 4, 32),
]
WITHOUT_ADJ_T = (pyg_models.UsersGCN, nn.ChebConv, nn.EdgeConv)
SHORT = 0.03  # seconds
CLOSE = {'rtol': 1e-3, 'atol': 1e-3}
Loss = Callable[[Tensor], Tensor]


def dataset(name: str) -> Data:
    """Photo's features are projected to 128 dense ones, as embeddings would be."""
    data = load_dataset(name)
    if name == 'Photo':
        data.x = F.normalize(data.x @ torch.randn(data.num_features, 128))
    return data


def as_adj_t(index: Tensor, sources: int, targets: int) -> Tensor:
    return to_torch_csr_tensor(index.flip(0), size=(targets, sources))


def training(model: Module, loss: Loss, *calls: tuple[object, ...]) -> Work:
    """An epoch: a step of Adam and an evaluation, each on the next of the calls."""
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    turns = cycle(calls)

    def step() -> None:
        optimizer.zero_grad()
        loss(model.train()(*next(turns))).backward()
        optimizer.step()
        with torch.no_grad():
            model.eval()(*next(turns))

    return step


def cached(model: Module) -> Module:
    for layer in model.modules():
        if isinstance(layer, nn.GCNConv):
            layer.cached = True
    return model


def compare(
    model: Module,
    loss: Loss,
    calls: list[tuple[object, ...]],
    sparse_call: tuple[object, ...] | None,
    device: str,
    compiled: bool = True,
) -> Iterator[Row]:
    ours, plain = accelerate(copy.deepcopy(model)), copy.deepcopy(model)
    with torch.no_grad():
        got, want = (m.eval()(*calls[0]) for m in (ours, plain))
    torch.testing.assert_close(got, want, **CLOSE)
    works = {
        'ours': training(ours, loss, *calls),
        'PyG, edge_index': training(plain, loss, *calls),
    }
    if compiled:
        rival = torch.compile(cached(copy.deepcopy(model)))
        works['PyG, compiled'] = training(rival, loss, *calls)
    if sparse_call is not None:
        works['PyG, torch CSR'] = training(copy.deepcopy(model), loss, sparse_call)
    return timed(works, device)


def timed(works: dict[str, Work], device: str) -> Iterator[Row]:
    for work in works.values():
        work()  # a compiled model compiles again once its cache is filled
    for work in works.values():
        work()
    # Short work gets many short turns, or noise would hide a difference of a tenth.
    is_short = max(map(seconds, works.values())) < SHORT
    rounds, turn = (150, 0.005) if is_short else (9, 0.1)
    for label, ms in race(works, rounds, turn, warm=True).items():
        yield {'contender': label, 'ms': ms, 'MiB': peak_mib(works[label], device)}


def classify(
    make: Callable[[int, int], Module], data: Data, device: str, **options: bool
) -> Iterator[Row]:
    data = data.to(device)
    model = make(data.num_features, int(data.y.max()) + 1).to(device)
    train = torch.arange(0, data.num_nodes, 10, device=device)
    sparse_call = None
    if not any(isinstance(layer, WITHOUT_ADJ_T) for layer in model.modules()):
        adj_t = as_adj_t(data.edge_index, data.num_nodes, data.num_nodes)
        sparse_call = (data.x, adj_t)

    def loss(out: Tensor) -> Tensor:
        return F.cross_entropy(out[train], data.y[train])

    calls = [(data.x, data.edge_index)]
    return compare(model, loss, calls, sparse_call, device, **options)


def epoch(make: Callable[[int, int], Module], name: str, device: str) -> Iterator[Row]:
    return classify(make, dataset(name), device)


def attention(
    conv: type[nn.MessagePassing], name: str, heads: int, channels: int, device: str
) -> Iterator[Row]:
    """One layer on 64 inputs, forward and backward."""
    index, nodes = layers.graph(name, device)
    x = torch.randn(nodes, 64, device=device, requires_grad=True)
    probe = torch.randn(nodes, heads * channels, device=device)
    layer = conv(64, channels, heads).to(device)
    contenders = {'ours': accelerate(copy.deepcopy(layer)), 'PyG, edge_index': layer}
    torch.testing.assert_close(*(m(x, index) for m in contenders.values()), **CLOSE)
    contenders['PyG, compiled'] = torch.compile(copy.deepcopy(layer))
    if conv is nn.GATConv and (rival := dgl_gat(index, nodes, heads, channels)):
        contenders['DGL'] = rival

    def work(model: Callable[[Tensor, Tensor], Tensor]) -> Work:
        return lambda: model(x, index).backward(probe)

    return timed({label: work(model) for label, model in contenders.items()}, device)


def dgl_gat(
    index: Tensor, nodes: int, heads: int, channels: int
) -> Callable[[Tensor, Tensor], Tensor] | None:
    """DGL's GATConv on a graph that is built ahead of time, if DGL is installed."""
    if not importlib.util.find_spec('dgl'):
        return None
    # This part needs an older torch, and GATConv does not use it.
    sys.modules['dgl.graphbolt'] = sys.modules['dgl.distributed'] = MagicMock()
    import dgl

    graph = dgl.graph(tuple(index), num_nodes=nodes).add_self_loop()
    layer = dgl.nn.GATConv(64, channels, heads).to(index.device)
    return lambda x, _: layer(graph, x).flatten(1)


def large_sage(device: str) -> Iterator[Row]:
    nodes = graphs.ARXIV[0]
    data = Data(torch.randn(nodes, 128), graphs.heavy_tailed(*graphs.ARXIV))
    data.y = torch.randint(40, (nodes,))
    return classify(lambda a, b: pyg_models.SAGE(a, 256, 256, b), data, device)


def deep_on_photo(device: str) -> Iterator[Row]:
    return classify(pyg_models.GCNII, dataset('Photo'), device, compiled=False)


def correct_and_smooth(device: str) -> Iterator[Row]:
    """Fifty hops of each, from a tenth of the labels. It has nothing to train."""
    data = load_dataset('Photo').to(device)
    guess = torch.rand(data.num_nodes, 8, device=device).softmax(1)
    known = torch.arange(data.num_nodes, device=device) % 10 == 0
    plain = nn.CorrectAndSmooth(50, 0.8, 50, 0.8)

    def work(model: nn.CorrectAndSmooth, graph: Tensor) -> Work:
        labels = (data.y[known], known, graph)
        return lambda: model.smooth(model.correct(guess, *labels), *labels)

    works = {
        'ours': work(accelerate(copy.deepcopy(plain)), data.edge_index),
        'PyG, edge_index': work(plain, data.edge_index),
        'PyG, torch CSR': work(plain, as_adj_t(data.edge_index, *[data.num_nodes] * 2)),
    }
    torch.testing.assert_close(works['ours'](), works['PyG, edge_index'](), **CLOSE)
    return timed(works, device)


def light_gcn(device: str) -> Iterator[Row]:
    """Three hops over Photo's graph, and a ranking loss on 4,096 of its edges."""
    index = load_dataset('Photo').edge_index.to(device)
    nodes = int(index.max()) + 1
    pairs = index[:, torch.randperm(index.size(1))[:4096]]
    pairs = torch.cat([pairs, torch.stack([pairs[0], pairs[1].roll(1)])], 1)
    model = nn.LightGCN(nodes, 64, 3).to(device)

    def loss(scores: Tensor) -> Tensor:
        return -F.logsigmoid(torch.sub(*scores.chunk(2))).mean()

    sparse_call = (as_adj_t(index, nodes, nodes), pairs)
    return compare(model, loss, [(index, pairs)], sparse_call, device)


def hetero_sage(device: str) -> Iterator[Row]:
    """Photo's nodes as two types, and so its edges as four relations."""
    data = dataset('Photo').to(device)
    x = {'a': data.x[0::2].clone(), 'b': data.x[1::2].clone()}
    edges, sparse = {}, {}
    for j, source in enumerate(x):
        for i, target in enumerate(x):
            chosen = (data.edge_index[0] % 2 == j) & (data.edge_index[1] % 2 == i)
            index = edges[source, 'to', target] = data.edge_index[:, chosen] // 2
            sparse[source, 'to', target] = as_adj_t(
                index, len(x[source]), len(x[target])
            )
    model = nn.to_hetero(pyg_models.SAGE(128, 64, 8), (list(x), list(edges))).to(device)

    def loss(out: dict[str, Tensor]) -> Tensor:
        return F.cross_entropy(torch.cat([out['a'], out['b']]), data.y)

    return compare(model, loss, [(x, edges)], (x, sparse), device)


def small(make: Callable[[int, int], Module], count: int, device: str) -> Iterator[Row]:
    """A new batch at each call, of graphs with about 30 nodes."""
    calls = []
    for seed in range(8):
        index, nodes = graphs.small_batch(seed, count)
        calls.append((torch.randn(nodes, 32, device=device), index.to(device)))
    model = make(32, 8).to(device)
    return compare(model, Tensor.mean, calls, None, device, compiled=False)


_SMALL = {
    **pyg_models.MODELS,
    'GAT': pyg_models.gat,
    'EdgeConv': pyg_models.two_layers(pyg_models.edge_conv),
}
WORK = {
    **{
        f'{model}, {name}': partial(epoch, make, name)
        for model, make in pyg_models.MODELS.items()
        for name in DATA
    },
    **{f'GAT, {name}': partial(epoch, pyg_models.gat, name) for name in DATA},
    **{
        f'{conv.__name__} layer, {name}, {heads} heads of {channels}': partial(
            attention, conv, name, heads, channels
        )
        for conv in (nn.GATConv, nn.GATv2Conv, nn.TransformerConv)
        for name, heads, channels in HEADS
    },
    'GCNII, 64 layers, Cora': partial(epoch, pyg_models.GCNII, 'Cora'),
    'GCNII, 64 layers, Photo': deep_on_photo,
    'CorrectAndSmooth, Photo': correct_and_smooth,
    'LightGCN, Photo': light_gcn,
    'Heterogeneous SAGE, Photo': hetero_sage,
    'SAGE, 3 layers of 256, large': large_sage,
    **{
        f'{model}, {size}': partial(small, make, count)
        for model, make in _SMALL.items()
        for size, count in (('30 nodes', 1), ('32 small graphs', 32))
    },
}
