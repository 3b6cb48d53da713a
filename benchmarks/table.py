"""Table 2 of the DAGNN paper, ours beside the paper's. Saved runs are not repeated."""

from functools import partial
from itertools import product

from benchmarks import rivals, runs
from benchmarks.harness import Row, publish, read, resume
from pyg_dagnn.data import random_split
from pyg_dagnn.training.presets import PUBLISHED

RUNS = {'mlp': 10, 'gcn': 10, 'gat': 5, 'appnp': 10, 'sgc': 10, 'dagnn': 100}
SPLITS = ('public', 'random')


def run(name: str, device: str, model: str, split: str, seed: int) -> Row:
    data = runs.dataset(name)
    if split == 'random':
        data = random_split(data, seed)
    build, config = rivals.setup(model, name)
    return runs.train(build, data, config, seed, device)[1]


def main(arguments: list[str]) -> None:
    parser = runs.options(__doc__)
    parser.add_argument('--models', nargs='*', default=RUNS, choices=RUNS)
    args = parser.parse_args(arguments)
    for name, model in product(args.datasets, args.models):
        jobs = [
            {'model': model, 'split': split, 'seed': seed}
            for seed, split in product(range(RUNS[model]), SPLITS)
        ]
        one = partial(run, name, args.device)
        resume(f'table-{name}-{model}', jobs, one, args.device == 'cpu')
    for split in SPLITS:
        publish(f'table-{split}', [summary(model, split) for model in RUNS])


def summary(model: str, split: str) -> Row:
    row = {'Model': model.upper()}
    for name in runs.PLANETOID:
        done = [r for r in read(f'table-{name}-{model}') if r['split'] == split]
        row[f'{name} (runs)'] = (
            f'{runs.spread(done)} ({len(done)})' if done else 'not run'
        )
        row[f'{name}, paper'] = '{} ± {}'.format(*PUBLISHED[model, name, split])
    return row
