"""`auto`: a few models compete on the validation nodes."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from threadpoolctl import threadpool_limits
from torch_geometric.data import Data

from pyg_dagnn.nn.residual import WIDE
from pyg_dagnn.prediction.features import to_matrix
from pyg_dagnn.prediction.run import Run, scored, train
from pyg_dagnn.prediction.scores import validation_score
from pyg_dagnn.training.classifier import Schema
from pyg_dagnn.training.presets import MODELS, Recipe, preset
from pyg_dagnn.training.runs import Meter, side_by_side

ENTRANTS: dict[str, tuple[str, dict[str, Any]]] = {
    'Residual, 5 blocks, with labels': ('residual-labels', {'K': 5}),
    'Residual, with labels': ('residual-labels', {}),
    'Residual': ('residual', {}),
    'DAGNN': ('dagnn', {}),
    'APPNP': ('appnp', {}),
    'Label propagation': ('labelprop', {}),
    'MLP, no graph': ('mlp', {}),
}
TREES = 'Boosted trees, no graph'
HEAT, FINAL, FINALISTS = (
    80,
    300,
    2,
)  # epochs in the two rounds, and places in the second
# Nodes and edges. Up to the first, the winner is averaged with four more seeds, which
# gains a point of R². Up to the second, each core has memory for a model of its own.
MAX_AVERAGED, MAX_SIDE_BY_SIDE = 50_000, 5_000_000
MAX_TREE_COLUMNS = 2000


def compete(data: Data, schema: Schema, seed: int, budget: float | None) -> Run:
    if budget is not None and not budget > 0:
        raise ValueError(
            f'The budget must be a positive number of seconds, got {budget}.'
        )
    size = data.num_nodes + data.num_edges
    end = time.monotonic() + (budget or math.inf)
    recipes, featured = _recipes(schema), bool(schema.columns.features)
    seeds = [seed + 1000 * n for n in range(1, 5) if size <= MAX_AVERAGED]
    cores = torch.get_num_threads() if data.y.is_cpu and size <= MAX_SIDE_BY_SIDE else 0

    def play(jobs: list[Callable[[float], Any]], share: float) -> list[Any]:
        """Jobs get equal parts of this share of the time that is left."""
        seconds = share * (end - time.monotonic()) / math.ceil(len(jobs) / (cores or 1))
        one, places = lambda n: jobs[n](seconds), range(len(jobs))
        return [*(side_by_side(one, places, meter.show) if cores else map(one, places))]

    def job(name: str, epochs: int, seed: int = seed) -> Callable[[float], Run]:
        recipe = recipes[name].but(epochs=epochs)
        return partial(train, recipe, data, schema, seed, meter.advance)

    with Meter('auto', HEAT * len(recipes) + FINAL * (FINALISTS + len(seeds))) as meter:
        trees: list[Any] = [partial(_trees, data, schema, seed)] * featured
        heat = play(trees + [job(name, HEAT) for name in recipes], 0.4)
        runs = dict(zip(recipes, heat[featured:]))
        ranked = partial(sorted, runs, key=lambda n: -runs[n].scores['val_score'])
        finalists = ranked()[:FINALISTS]
        final = play([job(name, FINAL) for name in finalists], 0.4 if seeds else 0.9)
        for name, run in zip(finalists, final):
            runs[name] = max(run, runs[name], key=_score)
        rows = {
            name: (_score(run), len(run.result.history)) for name, run in runs.items()
        }
        best = runs[winner := ranked()[0]]
        if seeds and time.monotonic() < end:
            more = play([job(winner, FINAL, other) for other in seeds], 0.8)
            models = [run.classifier.model for run in (best, *more)]
            mean = scored(
                models, best.classifier.recipe, data, schema, best.result, seed
            )
            rows[f'{winner}, mean of {len(models)}'] = _score(mean), rows[winner][1]
            best = max(best, mean, key=_score)
    league = [{'model': n, 'val_score': s, 'epochs': e} for n, (s, e) in rows.items()]
    best.league = sorted(league, key=lambda row: -row['val_score'])
    best.league += [
        {'model': TREES, 'val_score': s, 'epochs': None} for s in heat[:featured]
    ]
    return best


def _score(run: Run) -> float:
    return run.scores['val_score']


def _recipes(schema: Schema) -> dict[str, Recipe]:
    common = {'early_stopping': 0, 'patience': 60}
    dropout = {'dropout': 0.5 if schema.inputs >= WIDE else 0.2}
    return {
        name: preset('files', model).but(**common | dropout | changes)
        for name, (model, changes) in ENTRANTS.items()
        if schema.columns.features or MODELS[model].from_structure
    }


def _trees(data: Data, schema: Schema, seed: int, seconds: float) -> float:
    """The yardstick, at its best number of trees."""
    train, y = data.train_mask.cpu().numpy(), data.y.cpu().numpy()
    X = to_matrix(data.x)
    filled = X[train].getnnz(0)
    # A leaf needs 20 rows, so a column with fewer non-zeros is never split.
    useful = np.argsort(-filled)[: np.clip((filled >= 20).sum(), 1, MAX_TREE_COLUMNS)]
    X = X[:, useful].toarray()
    kind = (
        HistGradientBoostingRegressor
        if schema.target
        else HistGradientBoostingClassifier
    )
    model = kind(early_stopping=False, warm_start=True, random_state=seed % 2**32)
    scores, end = [-math.inf], time.monotonic() + seconds
    out, val = np.zeros((len(y), schema.outputs)), data.val_mask.cpu().numpy()
    for model.max_iter in 10, 25, 50, 100, 200:
        with threadpool_limits(torch.get_num_threads()):
            model.fit(X[train], y[train])
            if schema.target:
                out[val, 0] = model.predict(X[val])
            else:
                out[np.ix_(val, model.classes_)] = model.predict_proba(X[val])[
                    :, : len(model.classes_)
                ]
        scores.append(validation_score(out, data, schema))
        if scores[-1] < scores[-2] or time.monotonic() > end:
            break
    return max(scores)
