"""Choose the settings of consistency training on validation nodes, then test once.

The search starts from the paper's recipe plus two passes at weight 1. It takes the
moves below in order, and keeps each that raises the mean validation accuracy. It
never sees a test label. The test then uses seeds that the search did not.
"""

from dataclasses import asdict
from functools import partial

from benchmarks import runs
from benchmarks.harness import Row, publish, read, resume
from pyg_dagnn.training.presets import Recipe, preset

MOVES = [
    {'drop_node': 0.5, 'dropout': 0.5},
    {'drop_node': 0.5, 'dropout': 0.2},
    {'temperature': 0.3},
    {'temperature': 0.15},
    {'weight_decay': 0.005},
    {'weight_decay': 0.002},
    {'weight_decay': 0.0005},
    {'consistency': 0.5},
    {'consistency': 2.0},
    {'K': 5},
    {'dropout': 0.65},
    {'passes': 4},
    {'epochs': 2000},
    {'drop_node': 0.25},
]
SEARCH_RUNS = {'Cora': 3, 'CiteSeer': 3, 'PubMed': 2}
TEST_SEEDS = range(1000, 1020)
SEARCHED = sorted({name for move in MOVES for name in move})


def settings_of(recipe: Recipe) -> Row:
    flat = asdict(recipe) | asdict(recipe.config)
    return {name: flat[name] for name in SEARCHED}


def run(name: str, device: str, testing: bool, seed: int, **settings: float) -> Row:
    data, recipe = runs.dataset(name), preset(name).but(**settings)
    if not testing:
        data = data.clone()
        data.y[data.pop('test_mask')] = -1
    scores = runs.train(recipe.build, data, recipe.config, seed, device)[1]
    return {key: value for key, value in scores.items() if testing or key != 'test'}


def search(name: str, device: str) -> Row:
    def score(settings: Row) -> float:
        jobs = [settings | {'seed': seed} for seed in range(SEARCH_RUNS[name])]
        rows = resume(
            f'search-{name}', jobs, partial(run, name, device, False), device == 'cpu'
        )
        return round(runs.mean(rows, 'val'), 6)

    best = settings_of(preset(name).but(consistency=1.0))
    for move in MOVES:
        best = max(best, best | move, key=score)
    return best


def main(arguments: list[str]) -> None:
    parser = runs.options(__doc__)
    parser.add_argument('--search-only', action='store_true')
    args = parser.parse_args(arguments)
    for name in args.datasets:
        best = search(name, args.device)
        print(name, best, flush=True)
        if not args.search_only:
            jobs = [best | {'seed': seed} for seed in TEST_SEEDS]
            resume(
                f'consistency-{name}',
                jobs,
                partial(run, name, args.device, True),
                args.device == 'cpu',
            )

    tested = {name: read(f'consistency-{name}') for name in runs.PLANETOID}
    table = [
        {'Data set': name, 'Test accuracy (runs)': f'{runs.spread(rows)} ({len(rows)})'}
        | {f'`{setting}`': rows[0][setting] for setting in SEARCHED}
        for name, rows in tested.items()
        if rows
    ]
    if table:
        publish('consistency', table)
