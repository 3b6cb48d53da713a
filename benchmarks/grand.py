"""GRAND as published, a search beyond it on validation nodes, and one test.

Every candidate gets a few seeds, and the best two get eight. The search never sees a
test label, and the test uses seeds that the search did not.
"""

import json
from functools import partial

from benchmarks import runs
from benchmarks.harness import Row, publish, read, resume
from pyg_dagnn.training.presets import GRAND_PAPER, Recipe

PAPER = {'Cora': 85.4, 'CiteSeer': 75.4, 'PubMed': 82.7}
PAPER_RUNS = {'Cora': 4, 'CiteSeer': 8, 'PubMed': 2}  # minutes each, but for CiteSeer
HIDDEN, GATED = {'hops_on': 'hidden'}, {'hops_on': 'gated'}
CANDIDATES: dict[str, list[Row]] = {
    'Cora': [
        HIDDEN,
        GATED,
        HIDDEN | {'temperature': 0.3},
        HIDDEN | {'input_dropout': 0.2},
        HIDDEN | {'input_dropout': 0.7},
    ],
    'CiteSeer': [{}, GATED, {'K': 4}, {'passes': 4}, HIDDEN | {'input_dropout': 0.2}],
    'PubMed': [{}, HIDDEN, HIDDEN | {'lr': 0.02}, GATED | {'lr': 0.02, 'K': 10}],
}
HEAT_SEEDS, FINAL_SEEDS, TEST_SEEDS = range(2), range(8), range(1000, 1020)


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
    def ranked(candidates: list[Row], seeds: range) -> list[Row]:
        done = rows('search', name, device, candidates, seeds)
        return sorted(
            candidates,
            key=lambda c: (
                -runs.mean((r for r in done if r['changes'] == json.dumps(c)), 'val')
            ),
        )

    return ranked(ranked(CANDIDATES[name], HEAT_SEEDS)[:2], FINAL_SEEDS)[0]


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
            rows('paper', name, args.device, [{}], range(PAPER_RUNS[name]))
        if {'search', 'test'} & {*args.stages}:
            print(name, best := search(name, args.device), flush=True)
        if 'test' in args.stages:
            rows('test', name, args.device, [best], TEST_SEEDS)
    publish('grand', [summary(name) for name in PAPER])
