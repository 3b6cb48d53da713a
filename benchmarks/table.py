"""Tables 2 and 3 of the DAGNN paper, beside its figures. Saved runs are kept."""

from collections.abc import Iterable
from functools import partial
from itertools import product

import torch.nn.functional as F
from torch_geometric.data import Data

from benchmarks import rivals, runs
from benchmarks.harness import Row, publish, read, resume
from pyg_dagnn.data.datasets import LARGER, PLANETOID, draw_split
from pyg_dagnn.training.presets import PUBLISHED

RUNS = {'mlp': 10, 'gcn': 10, 'gat': 5, 'appnp': 10, 'sgc': 10, 'dagnn': 100}
LARGER_RUNS = {'dagnn': 10, 'gcn': 10, 'mlp': 10}
SPLITS = ('public', 'random')
SHIFTED = ('mlp', 'dagnn')  # on Computers, where these two differ from the paper


def shifted(data: Data) -> Data:
    """The split with positions in the largest component taken as ids in the graph."""
    inside = data.train_mask | data.val_mask | data.test_mask
    for key in 'train_mask', 'val_mask', 'test_mask':
        data[key] = F.pad(data[key][inside], (0, int((~inside).sum())))
    return data


def run(name: str, device: str, model: str, split: str, seed: int) -> Row:
    data = runs.dataset(name)
    if split != 'public':
        data = draw_split(name, data, seed)
    if split == 'shifted':
        data = shifted(data)
    build, config = rivals.setup(model, name)
    if model != 'mlp':
        return runs.train(build, data, config, seed, device)[1]
    # Rows do not hear of each other, so the test nodes can wait for the last epoch.
    few = data.subgraph(data.train_mask | data.val_mask)
    trained, scores = runs.train(build, few, config, seed, device)
    guess = trained(data.x.to(device)).argmax(1).cpu()
    return scores | {
        'test': 100 * (guess == data.y)[data.test_mask].float().mean().item()
    }


def main(arguments: list[str]) -> None:
    parser = runs.options(__doc__, (*PLANETOID, *LARGER))
    parser.add_argument('--models', nargs='*', default=RUNS, choices=RUNS)
    args = parser.parse_args(arguments)
    for name, model in product(args.datasets, args.models):
        counts, splits = (LARGER_RUNS, SPLITS[1:]) if name in LARGER else (RUNS, SPLITS)
        if name == 'Computers' and model in SHIFTED:
            splits += ('shifted',)
        jobs = [
            {'model': model, 'split': split, 'seed': seed}
            for seed, split in product(range(counts.get(model, 0)), splits)
        ]
        one = partial(run, name, args.device)
        resume(f'table-{name}-{model}', jobs, one, args.device == 'cpu')
    for split in SPLITS:
        publish(f'table-{split}', [summary(model, split, PLANETOID) for model in RUNS])
    models = [model for model in RUNS if model in LARGER_RUNS]
    publish('table-3', [summary(model, 'random', LARGER) for model in models])
    publish('table-shifted', [summary(m, 'shifted', ['Computers']) for m in SHIFTED])


def summary(model: str, split: str, names: Iterable[str]) -> Row:
    row = {'Model': model.upper()}
    for name in names:
        done = [r for r in read(f'table-{name}-{model}') if r['split'] == split]
        row[f'{name} (runs)'] = (
            f'{runs.spread(done)} ({len(done)})' if done else 'not run'
        )
        row[f'{name}, paper'] = PUBLISHED[
            model, name, split.replace('shifted', 'random')
        ]
    return row
