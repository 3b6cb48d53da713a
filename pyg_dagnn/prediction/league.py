"""`auto`: a few models, and their blends, compete on the validation nodes."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from torch_geometric.data import Data
from tqdm import tqdm

from pyg_dagnn.nn.residual import WIDE
from pyg_dagnn.prediction import run, scores
from pyg_dagnn.prediction.run import Run
from pyg_dagnn.training.presets import MODELS, TREES, Recipe, preset
from pyg_dagnn.training.runs import side_by_side
from pyg_dagnn.training.schema import Schema

# The likeliest to win for their cost come first, which is how a budget is spent.
ENTRANTS: dict[str, tuple[str, dict[str, float]]] = {
    'Boosted trees, with labels': ('trees-labels', {}),
    'Residual, with labels': ('residual-labels', {}),
    'Residual': ('residual', {}),
    'Residual, 5 blocks, with labels': ('residual-labels', {'K': 5}),
    'APPNP': ('appnp', {}),
    'Boosted trees': ('trees', {}),
    'DAGNN': ('dagnn', {}),
    'Label propagation': ('labelprop', {}),
    'Boosted trees, no graph': ('trees', {'K': 0, 'lr': 0.1}),
    'MLP, no graph': ('mlp', {}),
}
HEAT = 80  # epochs for every network, which mostly shows the order that they end in
FINAL = 300  # epochs for the finalists
FINALISTS = 2
ROUNDS = 600  # of boosting, at most
SEEDS = 5  # the best network is averaged over so many, which gains a point of R²
BLENDS = (2, 3)  # how many of the best are averaged
MAX_AVERAGED = 50_000  # nodes and edges, for more seeds
MAX_SIDE_BY_SIDE = 5_000_000  # nodes and edges, for each core to have its own model
MAX_TREE_CLASSES = 30  # each has its own trees, and its own label features
MIN_EPOCHS = 10  # on a budget, a model that cannot have these does not start
PACE = 3e8  # in a second: the units of `_work`, on two slow cores


class Job(NamedTuple):
    name: str
    epochs: int
    seed: int


def compete(
    data: Data, schema: Schema, seed: int, budget: float | None, n_jobs: int | None
) -> Run:
    """The winner, finished, with the league and the best model that needs no labels."""
    with tqdm(desc='auto', unit='model', disable=None, leave=False) as bar:
        league = League(data, schema, seed, n_jobs, bar)
        if budget is None:
            league.play_in_rounds()
        else:
            league.play_in_turn(time.monotonic() + budget)
    league.blend(league.ranked())
    winner = league.runs[league.ranked()[0]]
    if winner.classifier.takes_labels:
        league.blend(league.ranked(label_free=True))
        winner = league.runs[league.ranked()[0]]
    if winner.classifier.takes_labels:
        for name in league.ranked(label_free=True)[:1]:
            spare = league.runs[name]
            scores.decide(spare.out, data, spare.classifier.schema)
            spare.classifier.report = {'model': name, 'val_score': spare.val_score}
            winner.spare, winner.classifier.without_labels = spare, spare.classifier
    winner.league = [
        {'model': name, 'val_score': each.val_score, 'epochs': len(each.result.history)}
        for name in league.ranked()
        for each in [league.runs[name]]
    ]
    return winner.finish(data)


@dataclass
class League:
    data: Data
    schema: Schema
    seed: int
    n_jobs: int | None
    bar: tqdm
    runs: dict[str, Run] = field(default_factory=dict)
    parts: dict[str, list[str]] = field(default_factory=dict)  # of the averages

    def __post_init__(self) -> None:
        self.recipes = _recipes(self.schema)
        self.size = self.data.num_nodes + self.data.num_edges

    def play_in_rounds(self) -> None:
        """A short heat for all, a final for the best networks, and then more seeds."""
        self._enter([self._job(name, HEAT) for name in self.recipes])
        finalists = self._networks()[:FINALISTS]
        if all(self.runs[name].classifier.takes_labels for name in finalists):
            finalists += self._networks(label_free=True)[:1]
        self._enter([self._job(name, FINAL) for name in finalists])
        if self.size <= MAX_AVERAGED:
            name = self._networks()[0]
            self._average(name, self._play(self._other_seeds(name)))

    def play_in_turn(self, deadline: float) -> None:
        """Each gets half of the time left. Processes would take long to start."""
        total = deadline - time.monotonic()

        def play(job: Job, always: bool = False) -> list[Run]:
            left = deadline - time.monotonic()
            recipe = self.recipes[job.name]
            least = MIN_EPOCHS * _work(recipe, self.data, self.schema) / PACE
            share = left / 2 if left > total / 3 else left * 0.8
            if not always and (least > share or left < total / 10):
                return []
            self.bar.update()
            return [_train(self.recipes, self.data, self.schema, job, share)]

        for name in self.recipes:
            self.runs.update((name, each) for each in play(self._job(name, FINAL)))
        if not self.runs:
            work = partial(_work, data=self.data, schema=self.schema)
            name = min(self.recipes, key=lambda name: work(self.recipes[name]))
            (self.runs[name],) = play(self._job(name, FINAL), always=True)
        for name in self._networks()[:1] if self.size <= MAX_AVERAGED else ():
            more = [each for job in self._other_seeds(name) for each in play(job)]
            self._average(name, more)

    def blend(self, ranked: list[str]) -> None:
        """Enter the means of the best few, of which no two share a model."""
        chosen: list[str] = []
        used: set[str] = set()
        for name in ranked:
            parts = self.parts.get(name, [name])
            if len(parts) == 1 and parts[0] not in used:
                chosen.append(name)
                used.update(parts)
        for count in BLENDS:
            names = chosen[:count]
            title = 'Blend of ' + ' + '.join(names)
            if len(names) == count and title not in self.runs:
                self.runs[title] = run.mean([self.runs[n] for n in names], self.data)
                self.parts[title] = names

    def ranked(self, label_free: bool = False) -> list[str]:
        names = [
            name
            for name, each in self.runs.items()
            if not (label_free and each.classifier.takes_labels)
        ]
        return sorted(names, key=lambda name: -self.runs[name].val_score)

    def _networks(self, label_free: bool = False) -> list[str]:
        entrants = [name for name in self.ranked(label_free) if name in self.recipes]
        return [name for name in entrants if self.recipes[name].model not in TREES]

    def _job(self, name: str, epochs: int) -> Job:
        return Job(
            name, ROUNDS if self.recipes[name].model in TREES else epochs, self.seed
        )

    def _other_seeds(self, name: str) -> list[Job]:
        return [Job(name, FINAL, self.seed + 1000 * n) for n in range(1, SEEDS)]

    def _average(self, name: str, more: list[Run]) -> None:
        if more:
            title = f'{name}, mean of {len(more) + 1}'
            self.runs[title] = run.mean([self.runs[name], *more], self.data)
            self.parts[title] = [name]

    def _enter(self, jobs: Sequence[Job]) -> None:
        for job, each in zip(jobs, self._play(jobs)):
            if (
                job.name not in self.runs
                or each.val_score >= self.runs[job.name].val_score
            ):
                self.runs[job.name] = each

    def _play(self, jobs: Sequence[Job]) -> list[Run]:
        one = partial(_train, self.recipes, self.data, self.schema)
        together = self.data.y.is_cpu and self.size <= MAX_SIDE_BY_SIDE
        runs = []
        for each in (
            side_by_side(one, jobs, self.n_jobs) if together else map(one, jobs)
        ):
            self.bar.update()
            runs.append(each)
        return runs


def _train(
    recipes: dict[str, Recipe],
    data: Data,
    schema: Schema,
    job: Job,
    seconds: float = math.inf,
) -> Run:
    recipe = recipes[job.name].but(epochs=job.epochs)
    return run.train(recipe, data, schema, job.seed, seconds)


def _recipes(schema: Schema) -> dict[str, Recipe]:
    """The entrants that can run on this table."""
    recipes = {}
    dropout = 0.5 if schema.inputs >= WIDE else 0.2
    for name, (model, changes) in ENTRANTS.items():
        if model in TREES:
            fits = schema.outputs <= MAX_TREE_CLASSES
            fits = fits and bool(schema.columns.features or model == 'trees-labels')
        else:
            fits = bool(schema.columns.features or MODELS[model].from_structure)
        if fits:
            recipe = preset('files', model).but(early_stopping=0, patience=60)
            recipes[name] = recipe.but(dropout=dropout, **changes)
    return recipes


def _work(recipe: Recipe, data: Data, schema: Schema) -> float:
    """Roughly the numbers that an epoch writes. To gather one costs a quarter."""
    nodes, edges, outputs = data.num_nodes, data.num_edges, schema.outputs
    if recipe.model in TREES:
        return nodes * outputs * (3 * min(schema.inputs, 200) + 3 * outputs)
    hops = 0 if recipe.model == 'mlp' else recipe.K
    work = nodes * 10 * (recipe.hidden + outputs)
    if not recipe.model.startswith('residual'):
        return work + hops * outputs * (edges / 4 + 3 * nodes)
    if recipe.model == 'residual-labels':
        work += outputs * (2 * edges + 20 * nodes)
    return work + hops * recipe.hidden * (edges / 4 + 20 * nodes)
