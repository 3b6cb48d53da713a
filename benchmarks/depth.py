"""Accuracy and smoothness against depth, and accuracy against labels, on Cora."""

import argparse
from collections.abc import Iterator
from itertools import groupby, product

import torch
from matplotlib.figure import Figure

from benchmarks import runs
from benchmarks.harness import ROOT, Row, publish, resume
from pyg_dagnn import APPNP, GCN
from pyg_dagnn.analysis import smoothness
from pyg_dagnn.data import random_split
from pyg_dagnn.training.presets import preset

HOPS = (1, 2, 5, 10, 20, 50, 100, 200)
DEPTHS = {'Stacked GCN': range(1, 11), 'Decoupled, no gates': HOPS, 'DAGNN': HOPS}
# The sum of many hops makes large logits, which the paper's settings cannot steady.
# DAGNN also runs with each of these, and validation accuracy picks one for each depth.
SETTINGS = {'usual': {}} | {
    f'gentle {p}': {'lr': 0.002, 'weight_decay': 5e-4, 'dropout': p}
    for p in (0.5, 0.65)
}
COLOURS = {'DAGNN': 'C0', 'DAGNN, tuned': 'C2', 'Decoupled, no gates': 'C1'}
LABELS = (1, 2, 3, 5, 10, 20, 50, 100)


def at_depth(model: str, depth: int, settings: str, seed: int) -> Row:
    data = runs.dataset('Cora')
    recipe = preset('Cora', 'gcn' if model == 'Stacked GCN' else 'dagnn')
    recipe = recipe.but(K=depth, **SETTINGS[settings])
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
            net.prop = APPNP(depth, alpha=0.0, cached=True)  # Â^K x
        return net

    net, scores = runs.train(build, data, recipe.config, seed, 'cpu')
    logits = net(data.x, data.edge_index)
    logits = logits - logits.mean(1, keepdim=True)  # softmax ignores a shared offset
    return scores | {'smoothness': smoothness(logits)}


def tuned(rows: list[Row]) -> Iterator[Row]:
    """At each depth, DAGNN's runs with the settings that did best on validation."""
    for _, same in groupby(rows, lambda row: row['depth']):
        groups = [list(group) for _, group in groupby(same, lambda r: r['settings'])]
        for row in max(groups, key=lambda group: runs.mean(group, 'val')):
            yield row | {'model': 'DAGNN, tuned'}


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
        colour = COLOURS.get(model, 'C3')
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
        {'model': model, 'depth': depth, 'settings': settings, 'seed': seed}
        for model, depths in DEPTHS.items()
        for depth, settings, seed in product(depths, SETTINGS, range(5))
        if model == 'DAGNN' or settings == 'usual'
    ]
    rows = resume('depth', jobs, at_depth, together=True)
    deep = [row for row in rows if row['settings'] == 'usual']
    deep += tuned([row for row in rows if row['model'] == 'DAGNN'])
    jobs = [
        {'model': model, 'labels': labels, 'seed': seed}
        for model, labels, seed in product(('GCN', 'DAGNN'), LABELS, range(10))
    ]
    few = resume('labels', jobs, with_labels, together=True)

    figure = Figure((11, 3.3), layout='constrained')
    left, middle, right = figure.subplots(1, 3)
    accuracy, depth = 'Test accuracy on Cora, %', 'Layers or hops'
    report('depth', left, curves(deep, 'depth', 'test'), depth, accuracy)
    smooth = curves(deep, 'depth', 'smoothness')
    report('smoothness', middle, smooth, depth, 'Smoothness (lower is smoother)')
    report('labels', right, curves(few, 'labels', 'test'), 'Labels a class', accuracy)
    middle.legend(frameon=False)
    right.legend(frameon=False)
    figure.savefig(ROOT / 'docs' / 'depth.png', dpi=120)
