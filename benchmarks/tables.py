"""`NodePredictor` with its defaults on untouched tables, against boosted trees."""

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from torch_geometric.utils import to_scipy_sparse_matrix

from benchmarks.harness import Row, publish, resume
from pyg_dagnn import NodePredictor
from pyg_dagnn.prediction import problem, scores
from pyg_dagnn.training.objective import shown
from pyg_dagnn.training.schema import Schema

TABLES = [
    ('counties', 'margin'),
    ('counties', 'unemployment'),
    ('counties', 'income'),
    ('chameleon', 'label'),
    ('actor', 'label'),
    ('cora-linqs', '-1'),
    ('minesweeper', 'label'),
    ('tolokers', 'banned'),
    ('altitude', 'alt'),
    ('streamers', 'views'),
]
SCORES = {'r2': 'R²', 'roc_auc': 'ROC AUC', 'test_accuracy': 'accuracy'}
FOLDS = 5


def files(table: str) -> list[Path]:
    root = Path(os.environ['PYG_DAGNN_DATA'])
    if table == 'cora-linqs':
        return [root / table / name for name in ('cora.content', 'cora.cites')]
    return [next((root / 'tables' / table).glob(f'{n}.*')) for n in ('nodes', 'edges')]


def main_score(found: Row, schema: Schema) -> Row:
    if schema.skew is not None:  # a few nodes would settle R²
        ratio = found['mae'] / found['median_mae']
        return {
            'score': "MAE over the median's",
            'test': ratio,
            'val': found['val_score'],
        }
    key = next(key for key in SCORES if key in found)
    return {'score': SCORES[key], 'test': found[key], 'val': found['val_score']}


def ours(table: str, label: str, seed: int) -> Row:
    start = time.perf_counter()
    predictor = NodePredictor(label, seed=seed).fit(*files(table))
    seconds, winner = time.perf_counter() - start, predictor.league.model[0]
    return main_score(predictor.scores, predictor._fitted().schema) | {
        'seconds': seconds,
        'winner': winner,
    }


def rival(table: str, label: str) -> Row:
    """Trees on the features, their means at one and two hops, the degree, and labels
    propagated out of fold. The validation nodes choose the number of trees."""
    found = problem.for_training(*files(table)[::-1], label)
    data, schema = found.split(0), found.schema
    A = to_scipy_sparse_matrix(data.edge_index, num_nodes=data.num_nodes).tocsr()
    degree = np.asarray(A.sum(1))
    mean = scipy.sparse.diags(1 / degree.clip(1).ravel()) @ A

    def near(known: torch.Tensor) -> np.ndarray:
        one = mean @ shown(data.y, known, schema.outputs).numpy()
        with np.errstate(invalid='ignore'):
            return np.hstack([s[:, :-1] / s[:, -1:] for s in (one, mean @ one)])

    labels, train = near(data.train_mask), data.train_mask.numpy()
    folds = torch.randint(
        FOLDS, (len(train),), generator=torch.Generator().manual_seed(0)
    )
    for n in range(FOLDS):
        hidden = data.train_mask & (folds == n)
        labels[hidden] = near(data.train_mask & ~hidden)[hidden]
    x = data.x.to_dense().numpy()
    X = np.hstack([x, mean @ x, mean @ (mean @ x), degree, labels])

    kind = (
        HistGradientBoostingRegressor
        if schema.target
        else HistGradientBoostingClassifier
    )
    model = kind(max_iter=300, early_stopping=False)
    model.fit(X[train], data.y.numpy()[train])
    stages = model.staged_predict(X) if schema.target else model.staged_predict_proba(X)
    outs = (out.reshape(len(X), -1) for out in stages)
    best = max(outs, key=lambda out: scores.validation_score(out, data, schema))
    scores.decide(best, data, schema)
    return main_score(scores.held_out_scores(best, data, schema), schema)


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    torch.set_num_threads(2)
    table = []
    for name, label in TABLES:
        job = {'table': name, 'label': label}
        runs = resume('tables', [job | {'seed': seed} for seed in range(3)], ours)
        trees = resume('tables-rival', [job], rival)[0]
        tests = [float(run['test']) for run in runs]
        mean, spread = statistics.fmean(tests), statistics.pstdev(tests)
        table.append(
            {
                'Table': f'{name}, `{label}`'
                if trees['score'] not in ('accuracy', 'ROC AUC')
                else name,
                'Score': trees['score'],
                'Ours': f'{mean:.3f} ± {spread:.3f}',
                'Boosted trees': f'{float(trees["test"]):.3f}',
                'Our slowest run, s': round(max(float(run['seconds']) for run in runs)),
            }
        )
    publish('tables', table)
