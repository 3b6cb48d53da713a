"""Accuracy and smoothness against depth, and accuracy against labels, on Cora."""

import argparse
import functools
from itertools import groupby, product

import torch
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks import runs
from benchmarks.harness import ROOT, Row, publish, resume
from pyg_dagnn import GCN, ops
from pyg_dagnn.analysis import smoothness
from pyg_dagnn.data import random_split
from pyg_dagnn.graph import Graph, read_edges
from pyg_dagnn.training.presets import preset

HOPS = (1, 2, 5, 10, 20, 50, 100, 200)
DEPTHS = {'Stacked GCN': range(1, 11), 'Decoupled, no gates': HOPS, 'DAGNN': HOPS}
LABELS = (1, 2, 3, 5, 10, 20, 50, 100)


@functools.lru_cache(1)
def power(K: int) -> Tensor:
    """Cora's Â^K, which is small enough to hold densely."""
    data = runs.dataset('Cora')
    edges = read_edges(data.edge_index, None, data.num_nodes)
    result = torch.eye(data.num_nodes)
    matrix = Graph(edges, normalize=True, fill=1.0).matrix(result.dtype, result.device)
    for _ in range(K):
        result = ops.hop(matrix, result)
    return result.masked_fill_(result < 1e-20, 0)  # subnormal numbers are slow


class LastHop(torch.nn.Module):
    def __init__(self, K: int) -> None:
        super().__init__()
        self.K = K

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return power(self.K) @ x


def at_depth(model: str, depth: int, seed: int) -> Row:
    data = runs.dataset('Cora')
    recipe = preset('Cora', 'gcn' if model == 'Stacked GCN' else 'dagnn').but(K=depth)
    if model == 'Decoupled, no gates':
        # One hop's logits are smaller than the sum of K + 1, and underfit (under 60%
        # on validation) with DAGNN's weight decay.
        recipe = recipe.but(weight_decay=5e-4, epochs=500)

    def build(features: int, classes: int) -> torch.nn.Module:
        if model == 'Stacked GCN':
            return GCN(
                features, recipe.hidden, depth, classes, recipe.dropout, cached=True
            )
        net = recipe.build(features, classes)
        if model != 'DAGNN':
            net.prop = LastHop(depth)
        return net

    net, scores = runs.train(build, data, recipe.config, seed, 'cpu')
    return scores | {'smoothness': smoothness(net(data.x, data.edge_index))}


def with_labels(model: str, labels: int, seed: int) -> Row:
    data = random_split(runs.dataset('Cora'), seed, per_class=labels)
    recipe = preset('Cora', model.lower())
    return runs.train(recipe.build, data, recipe.config, seed, 'cpu')[1]


def curves(rows: list[Row], x: str, y: str) -> dict[str, dict[int, float]]:
    """Each model's mean y at each x."""
    return {
        model: {
            int(at): runs.mean(same, y) for at, same in groupby(group, lambda r: r[x])
        }
        for model, group in groupby(rows, lambda row: row['model'])
    }


def report(name: str, ax, lines: dict[str, dict[int, float]], x: str, y: str) -> None:
    ticks = sorted(lines['DAGNN'])
    for model, line in lines.items():
        colour = {'DAGNN': 'C0', 'Decoupled, no gates': 'C1'}.get(model, 'C3')
        ax.plot(line.keys(), line.values(), f'{colour}o-', markersize=4, label=model)
    ax.set(xscale='log', xlabel=x, ylabel=y)
    ax.set_xticks(ticks, ticks)
    ax.minorticks_off()
    ax.grid(alpha=0.25)
    publish(
        name,
        [
            {x: m} | {str(t): line.get(t, '') for t in ticks}
            for m, line in lines.items()
        ],
    )


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    jobs = [
        {'model': model, 'depth': depth, 'seed': seed}
        for model, depths in DEPTHS.items()
        for depth, seed in product(depths, range(5))
    ]
    deep = resume('depth', jobs, at_depth)
    jobs = [
        {'model': model, 'labels': labels, 'seed': seed}
        for model, labels, seed in product(('GCN', 'DAGNN'), LABELS, range(10))
    ]
    few = resume('labels', jobs, with_labels)

    figure = Figure((11, 3.3), layout='constrained')
    left, middle, right = figure.subplots(1, 3)
    accuracy, depth = 'Test accuracy on Cora, %', 'Layers or hops'
    report('depth', left, curves(deep, 'depth', 'test'), depth, accuracy)
    smooth = curves(deep, 'depth', 'smoothness')
    report('smoothness', middle, smooth, depth, 'Smoothness (lower is smoother)')
    report('labels', right, curves(few, 'labels', 'test'), 'Labels a class', accuracy)
    left.legend(frameon=False)
    right.legend(frameon=False)
    figure.savefig(ROOT / 'docs' / 'depth.png', dpi=120)
