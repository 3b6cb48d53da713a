"""A layer's forward and backward pass, against what users have now."""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks import baselines, graphs
from benchmarks.harness import Row, peak_mib, race
from pyg_dagnn import DAGNNProp, GCNConv
from pyg_dagnn.data import load_dataset

Forward = Callable[[Tensor], Tensor]

PROPS = {'Cora': (7, 10), 'CiteSeer': (6, 10), 'PubMed': (3, 20), 'large': (40, 16)}


def graph(name: str, device: str) -> tuple[Tensor, int]:
    if name == 'large':
        return graphs.heavy_tailed(*graphs.ARXIV).to(device), graphs.ARXIV[0]
    data = load_dataset(name)
    return data.edge_index.to(device), data.num_nodes


def compare(
    forwards: dict[str, Forward],
    layers: list[torch.nn.Module],
    x: Tensor,
    rounds: int = 7,
) -> Iterator[Row]:
    """Check that outputs and gradients agree, then time and weigh each contender."""
    probe = torch.randn_like(forwards['ours'](x.requires_grad_()))
    leaves = [x, *(p for layer in layers for p in layer.parameters())]

    def both(forward: Forward) -> tuple[Tensor, Tensor]:
        out = forward(x)
        return out.detach(), torch.autograd.grad(out, leaves, probe, allow_unused=True)[
            0
        ]

    works = {name: partial(both, forward) for name, forward in forwards.items()}
    want = works['ours']()
    for name, work in works.items():
        for a, b in zip(work(), want):
            assert (a - b).norm() <= 1e-4 * b.norm(), f'{name} disagrees'
    for name, ms in race(works, rounds, warm=True).items():
        yield {'contender': name, 'ms': ms, 'MiB': peak_mib(works[name], x.device.type)}


def dagnn_prop(name: str, device: str) -> Iterator[Row]:
    (index, n), (channels, K) = graph(name, device), PROPS[name]
    prop = DAGNNProp(channels, K, cached=True).to(device)
    lean = copy.deepcopy(prop)
    lean.recompute = True
    textbook = baselines.TextbookProp(prop.proj, K, cached=True)
    forwards = {
        'ours': lambda x: prop(x, index),
        'ours, recompute': lambda x: lean(x, index),
        'textbook': lambda x: textbook(x, index),
    }
    if device == 'cpu':
        compiled = torch.compile(baselines.TextbookProp(prop.proj, K, cached=True))
        compiled.norm = gcn_norm(index, num_nodes=n)
        forwards['PyG under torch.compile'] = lambda x: compiled(x, index)
    for label, product in baselines.sparse_products(index, n).items():
        for stacked in False, True:
            forwards[f'{label}{", stacked" * stacked}'] = partial(
                baselines.gated_hops, product, proj=prop.proj, K=K, stacked=stacked
            )
    x = torch.randn(n, channels, device=device)
    return compare(
        forwards, [prop, lean], x, 3 if (name, device) == ('large', 'cpu') else 7
    )


def training_rows(name: str, device: str) -> Iterator[Row]:
    """The rows of the training nodes, or 1% of the large graph's."""
    (edges, n), (channels, K) = graph(name, device), PROPS[name]
    mask = (
        torch.arange(n) % 100 == 0 if name == 'large' else load_dataset(name).train_mask
    )
    index = mask.nonzero().squeeze(1).to(device)
    prop = DAGNNProp(channels, K, cached=True).to(device)
    textbook = baselines.TextbookProp(prop.proj, K, cached=True)
    forwards = {
        'ours': lambda x: prop(x, edges, index=index),
        'textbook': lambda x: textbook(x, edges)[index],
    }
    for label, product in baselines.sparse_products(edges, n).items():
        for stacked in False, True:
            forwards[f'{label}{", stacked" * stacked}'] = partial(
                baselines.gated_hops,
                product,
                proj=prop.proj,
                K=K,
                stacked=stacked,
                index=index,
            )
    x = torch.randn(n, channels, device=device)
    return compare(forwards, [prop], x, 3 if name == 'large' else 7)


def other_sums(learned: bool, device: str) -> Iterator[Row]:
    """`GCNConv` with learned edge weights, or else with `aggr='mean'`."""
    index, n = graph('PubMed', device)
    options = {} if learned else {'aggr': 'mean'}
    ours, theirs = (cls(64, 64, **options).to(device) for cls in (GCNConv, pyg.GCNConv))
    theirs.lin, theirs.bias = ours.lin, ours.bias
    weights = torch.nn.ParameterList(
        [torch.rand(index.size(1), device=device)] * learned
    )
    forwards = {
        'ours': lambda x: ours(x, index, *weights),
        'PyG, edge_index': lambda x: theirs(x, index, *weights),
    }
    return compare(forwards, [ours, weights], torch.randn(n, 64, device=device))


def gcn_conv(cached: bool, device: str) -> Iterator[Row]:
    index, n = graph('PubMed', device)
    forms = {'edge_index': index}
    if cached:
        forms['torch CSR'] = to_torch_csr_tensor(index.flip(0), size=(n, n))
        if WITH_TORCH_SPARSE:
            forms['SparseTensor'] = SparseTensor(index[1], None, index[0], None, (n, n))
    ours = GCNConv(64, 64, cached=cached).to(device)
    layers, forwards = [ours], {'ours': lambda x: ours(x, index)}
    for form, adj in forms.items():
        layers.append(pyg.GCNConv(64, 64, cached=cached).to(device))
        layers[-1].load_state_dict(ours.state_dict())
        forwards[f'PyG, {form}'] = partial(layers[-1], edge_index=adj)
    if cached:
        product = baselines.sparse_products(index, n)['torch CSR, transpose prepared']
        forwards['torch CSR, transpose prepared'] = lambda x: product(ours.lin(x)).add_(
            ours.bias
        )
    if cached and device == 'cpu':
        forwards['PyG under torch.compile'] = partial(
            torch.compile(layers[1]), edge_index=index
        )
    return compare(forwards, layers, torch.randn(n, 64, device=device))


def changing_graphs(kind: str, layer: str, device: str) -> Iterator[Row]:
    """Eight graphs in turn, so that every call prepares its own."""
    make = graphs.small_batch
    if kind == 'sampled subgraph':
        make = partial(graphs.sampled, *graph('PubMed', 'cpu'))
    batches = [
        (torch.randn(n, 64, device=device, requires_grad=True), index.to(device))
        for index, n in map(make, range(8))
    ]
    if layer == 'GCNConv':
        ours, theirs = GCNConv(64, 64).to(device), pyg.GCNConv(64, 64).to(device)
        theirs.load_state_dict(ours.state_dict())
    else:
        ours = DAGNNProp(64, K=10).to(device)
        theirs = baselines.TextbookProp(ours.proj, K=10)
    torch.testing.assert_close(
        ours(*batches[0]), theirs(*batches[0]), rtol=1e-4, atol=1e-4
    )

    def step(model: torch.nn.Module, turns: Iterator[tuple[Tensor, Tensor]]) -> None:
        x, index = next(turns)
        torch.autograd.grad(model(x, index), [x, *model.parameters()], x)

    works = {
        name: partial(step, model, itertools.cycle(batches))
        for name, model in (('ours', ours), ('PyG, edge_index', theirs))
    }
    for name, ms in race(works).items():
        yield {'contender': name, 'ms': ms, 'MiB': peak_mib(works[name], device)}


def deep(device: str) -> Iterator[Row]:
    index, n = graph('PubMed', device)
    lean = DAGNNProp(64, K=200, cached=True, recompute=True).to(device)
    prop = copy.deepcopy(lean)
    prop.recompute = False
    textbook = baselines.TextbookProp(prop.proj, K=200, cached=True)
    forwards = {
        'ours': lambda x: lean(x, index),
        'ours, hops kept': lambda x: prop(x, index),
        'textbook': lambda x: textbook(x, index),
    }
    product = baselines.sparse_products(index, n)['torch CSR, transpose prepared']
    gates = {'proj': prop.proj, 'K': 200}
    forwards |= {
        'torch CSR, transpose prepared': partial(
            baselines.gated_hops, product, **gates, stacked=False
        ),
        'torch CSR, checkpointed': partial(
            baselines.checkpointed_hops, product, **gates
        ),
    }
    return compare(forwards, [prop, lean], torch.randn(n, 64, device=device), rounds=3)
