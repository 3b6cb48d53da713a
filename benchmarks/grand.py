"""GRAND as published, a search beyond it on validation nodes, and one test.

Every candidate gets two seeds, the best four get four, and the best two get eight. The
search never sees a test label, and the test uses seeds that the search did not.
"""

import json
from functools import partial

import numpy as np

from benchmarks import runs
from benchmarks.harness import Row, publish, read, resume
from pyg_dagnn.training.presets import GRAND_PAPER, Recipe

PAPER = {'Cora': 85.4, 'CiteSeer': 75.4, 'PubMed': 82.7}
ROUNDS = {2: 4, 4: 2, 8: 1}  # seeds, and how many candidates go on
PAPER_SEEDS, TEST_SEEDS = range(10), range(2000, 2020)


def each(base: Row, **values: list) -> list[Row]:
    """`base` with one setting changed at a time."""
    return [base | {key: value} for key in values for value in values[key]]


HIDDEN, FOUR = {'hops_on': 'hidden'}, {'passes': 4}
NOISY = HIDDEN | {'input_dropout': 0.7}
STEADY = NOISY | {'node_dropout': 0.3}
# Changes to the published settings. Later lines build on the best of earlier ones.
CANDIDATES: dict[str, list[Row]] = {
    'Cora': [
        {},
        *each({}, hops_on=['hidden', 'gated']),
        *each(HIDDEN, temperature=[0.3], input_dropout=[0.2, 0.7]),
        *each(NOISY, hidden=[64], K=[5, 12], weight_decay=[2e-4, 1e-3]),
        *each(NOISY, consistency=[1.5], temperature=[0.7], hops_on=['gated']),
        *each(NOISY, node_dropout=[0.1, 0.3, 0.7], dropout=[0.2, 0.7]),
        *each(STEADY, dropout=[0.2], input_dropout=[0.8], K=[6]),
        STEADY | {'temperature': 0.7, 'consistency': 1.5},
    ],
    'CiteSeer': [
        {},
        *each({}, hops_on=['gated'], K=[4], passes=[4]),
        HIDDEN | {'input_dropout': 0.2},
        *each(FOUR, hidden=[64], K=[3, 4, 6], weight_decay=[2e-4, 1e-3]),
        *each(FOUR, consistency=[1], temperature=[0.2]),
        *each(FOUR, node_dropout=[0.3, 0.7], dropout=[0, 0.5]),
        *each(FOUR | {'K': 4}, node_dropout=[0.3], hidden=[64]),
        FOUR | {'node_dropout': 0.3, 'hidden': 64},
        FOUR | {'consistency': 1, 'ramp': 200},
        FOUR | {'temperature': 0.2, 'ramp': 200, 'node_dropout': 0.3},
    ],
    'PubMed': [
        {},
        *each({}, K=[8], temperature=[0.1, 0.05], input_dropout=[0.7], dropout=[0.5]),
        {'temperature': 0.1, 'input_dropout': 0.7},
        {'lr': 0.1, 'weight_decay': 2e-3},
        HIDDEN,
        HIDDEN | {'lr': 0.02},
        HIDDEN | {'lr': 0.02, 'ramp': 100, 'weight_decay': 5e-3},
        {'hops_on': 'gated', 'lr': 0.02, 'K': 10},
    ],
}


def run(name: str, device: str, testing: bool, changes: str, seed: int) -> Row:
    settings = GRAND_PAPER['any'] | GRAND_PAPER[name] | json.loads(changes)
    data, recipe = runs.dataset(name), Recipe('grand').but(**settings)
    if not testing:
        data = data.clone()
        data.y[data.pop('test_mask')] = -1
    scores = runs.train(recipe.build, data, recipe.config, seed, device)[1]
    return {key: value for key, value in scores.items() if testing or key != 'test'}


def rows(
    stage: str, name: str, device: str, candidates: list[Row], seeds: range
) -> list[Row]:
    jobs = [{'changes': json.dumps(c), 'seed': s} for c in candidates for s in seeds]
    one = partial(run, name, device, stage != 'search')
    return resume(f'grand-{stage}-{name}', jobs, one, device == 'cpu')


def search(name: str, device: str) -> Row:
    left = CANDIDATES[name]
    for seeds, places in ROUNDS.items():
        done = rows('search', name, device, left, range(seeds))
        scores = np.reshape([float(row['val']) for row in done], (-1, seeds)).mean(1)
        left = [left[n] for n in np.argsort(-scores.round(6), kind='stable')[:places]]
    return left[0]


def summary(name: str) -> Row:
    paper, test = (read(f'grand-{stage}-{name}') for stage in ('paper', 'test'))
    row: Row = {'Data set': name, 'Paper': PAPER[name]}
    for title, done in ('As published', paper), ('Searched', test):
        row[f'{title} (runs)'] = f'{runs.spread(done)} ({len(done)})' if done else ''
        row[f'{title}, validation'] = f'{runs.mean(done, "val"):.1f}' if done else ''
    changes = json.loads(test[0]['changes']) if test else {}
    return row | {'Changes': ', '.join(f'`{k}={v!r}`' for k, v in changes.items())}


def main(arguments: list[str]) -> None:
    parser, stages = runs.options(__doc__), ('paper', 'search', 'test')
    parser.add_argument('--stages', nargs='*', default=stages, choices=stages)
    args = parser.parse_args(arguments)
    for name in args.datasets:
        if 'paper' in args.stages:
            rows('paper', name, args.device, [{}], PAPER_SEEDS)
        if {'search', 'test'} & {*args.stages}:
            print(name, best := search(name, args.device), flush=True)
        if 'test' in args.stages:
            rows('test', name, args.device, [best], TEST_SEEDS)
    publish('grand', [summary(name) for name in PAPER])
