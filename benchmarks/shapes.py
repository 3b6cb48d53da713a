"""Where `accelerate` gains least: layers on graphs of every shape, against PyG."""

import argparse
from collections.abc import Callable
from itertools import cycle, groupby, product

import torch
from torch import Tensor
from torch.nn import Linear, Module, ReLU, Sequential
from torch_geometric import nn

from benchmarks import pyg_models
from benchmarks.harness import Row, Work, publish, race, resume, seconds
from pyg_dagnn.acceleration.models.comparison import with_kernels

# Sources, targets and edges.
SQUARE = [(110, 110, 440), (1000, 1000, 2200), (1500, 1500, 4500), (2000, 2000, 8000)]
SQUARE += [(4000, 4000, 16_000), (300, 300, 20_000), (20_000, 20_000, 22_000)]
SQUARE += [(50_000, 50_000, 5000)]
BIPARTITE = [(25_000, 1000, 26_000), (200_000, 500, 5000), (500, 30_000, 32_000)]
EDGE_DIM = 16
Make = Callable[[int], Module]
LAYERS: dict[str, tuple[Make, list[tuple[int, int, int]]]] = {
    'GCNConv': (lambda c: nn.GCNConv(c, c), SQUARE),
    'SGConv': (lambda c: nn.SGConv(c, c, K=2), SQUARE),
    "A user's GCN": (lambda c: pyg_models.UsersGCN(c, c), SQUARE),
    'SAGEConv': (lambda c: nn.SAGEConv(c, c // 2), SQUARE + BIPARTITE),
    'SAGEConv with a max': (
        lambda c: nn.SAGEConv(c, c, aggr='max'),
        SQUARE + BIPARTITE,
    ),
    'GATConv': (lambda c: nn.GATConv(c, c // 4, heads=4), SQUARE + BIPARTITE),
    'ResGatedGraphConv': (lambda c: nn.ResGatedGraphConv(c, c), SQUARE + BIPARTITE),
    'EdgeConv with BatchNorm': (
        lambda c: nn.EdgeConv(Sequential(Linear(2 * c, c), nn.BatchNorm(c), ReLU())),
        SQUARE + BIPARTITE,
    ),
    'GINEConv': (lambda c: nn.GINEConv(Linear(c, c), edge_dim=EDGE_DIM), SQUARE),
    'TransformerConv': (lambda c: nn.TransformerConv(c, c, edge_dim=EDGE_DIM), SQUARE),
    'GENConv, not fusable': (lambda c: nn.GENConv(c, c), SQUARE + BIPARTITE),
}
WIDTHS = (16, 50, 128)
GRAPHS = {'the same': 1, 'a new one': 3}  # at each call


def run(layer: str, shape: str, channels: int, graph: str) -> Row:
    """Forward and backward, once a layer has compiled its kernels."""
    torch.manual_seed(0)
    sources, targets, edges = map(int, shape.split())
    x: Tensor | tuple[Tensor, Tensor] = torch.randn(sources, channels).requires_grad_()
    if sources != targets:
        x = (x, torch.randn(targets, channels))
    graphs = [
        torch.stack([torch.randint(n, (edges,)) for n in (sources, targets)])
        for _ in range(GRAPHS[graph])
    ]

    def work(model: Module) -> Work:
        turns = cycle(graphs)
        return lambda: model(x, next(turns), *edge_attr).sum().backward()

    plain = LAYERS[layer][0](channels)
    has_edge_attr = layer in ('GINEConv', 'TransformerConv')
    edge_attr = [torch.randn(edges, EDGE_DIM)] if has_edge_attr else []
    works = {'ours': work(with_kernels(plain)), 'PyG': work(plain)}
    ms = race(works, rounds=int(min(max(0.25 / seconds(works['PyG']), 5), 100)), turn=0)
    return {'ratio': ms['PyG'] / ms['ours']}


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    torch.set_num_threads(2)
    jobs = [
        {
            'layer': layer,
            'shape': '{} {} {}'.format(*shape),
            'channels': c,
            'graph': graph,
        }
        for layer, (_, shapes) in LAYERS.items()
        for shape, c, graph in product(shapes, WIDTHS, GRAPHS)
    ]
    table = []
    for layer, group in groupby(resume('shapes', jobs, run), lambda row: row['layer']):
        rows = sorted(group, key=lambda row: float(row['ratio']))
        ratios = [float(row['ratio']) for row in rows]
        where = '{}, {channels} channels, {graph}'.format(
            ' / '.join(f'{int(n):,}' for n in rows[0]['shape'].split()), **rows[0]
        )
        table.append(
            {
                'Layer': layer,
                'Cases': len(rows),
                'Under 0.9×': sum(ratio < 0.9 for ratio in ratios),
                'Median': f'{ratios[len(rows) // 2]:.2f}×',
                'Least': f'{ratios[0]:.2f}×',
                'At sources / targets / edges': where,
            }
        )
    publish('shapes', table)
