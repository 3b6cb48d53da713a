"""`NodePredictor` on tables with hidden labels, against boosted trees on the others."""

import argparse
import math
import os
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn import metrics
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from torch_geometric.data import Data
from torch_geometric.utils import to_scipy_sparse_matrix

from benchmarks.harness import Row, publish, resume
from pyg_dagnn import NodePredictor
from pyg_dagnn.prediction import league, problem, refit, run, scores, target
from pyg_dagnn.training.objective import shown
from pyg_dagnn.training.schema import Schema

TABLES = [
    ('counties', 'margin'),
    ('counties', 'unemployment'),
    ('counties', 'income'),
    ('chameleon', 'label'),
    ('actor', 'label'),
    ('cora-linqs', 'label'),
    ('minesweeper', 'label'),
    ('tolokers', 'banned'),
    ('altitude', 'alt'),
    ('streamers', 'views'),
]
SKEWED = 'streamers'  # a few nodes would settle R²
HIDDEN, SPLITS, FOLDS = 0.4, 5, 5


class Exam(NamedTuple):
    """A table without its split, and without some of its labels."""

    table: str
    nodes: pd.DataFrame
    edges: pd.DataFrame
    truth: pd.Series  # by id
    is_hidden: np.ndarray

    @classmethod
    def of(cls, table: str, label: str, seed: int) -> 'Exam':
        nodes, edges = read(table)
        truth = nodes.set_index(nodes.columns[0])[label]
        hidden = np.random.default_rng(seed).permutation(len(nodes)) < HIDDEN * len(
            nodes
        )
        nodes[label] = nodes[label].mask(hidden)
        return cls(table, nodes, edges, truth, hidden & truth.notna().to_numpy())

    def score(self, answers: pd.DataFrame) -> tuple[str, float]:
        """Of amounts or of each class's probability, by id."""
        truth = self.truth[self.is_hidden]
        answers = answers.loc[truth.index]
        if 'value' not in answers:
            if answers.shape[1] == 2:
                positive = truth == answers.columns[1]
                return 'ROC AUC', metrics.roc_auc_score(positive, answers.iloc[:, 1])
            return 'accuracy', (answers.idxmax(axis=1) == truth).mean()
        if self.table != SKEWED:
            return 'R²', metrics.r2_score(amounts(truth), answers.value)
        median = amounts(self.truth[~self.is_hidden]).median()
        errors = [(amounts(truth) - to).abs().mean() for to in (answers.value, median)]
        return "MAE over the median's", errors[0] / errors[1]


def read(table: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As text, so that the cells stay as the files have them."""
    root = Path(os.environ['PYG_DAGNN_DATA'])
    how = {'dtype': str, 'keep_default_na': False, 'na_values': ''}
    if table == 'cora-linqs':
        paths = (root / table / f'cora.{name}' for name in ('content', 'cites'))
        nodes, edges = (pd.read_table(path, header=None, **how) for path in paths)
        nodes.columns = ['id', *(f'x{n}' for n in nodes.columns[1:-1]), 'label']
        return nodes, edges.set_axis(['source', 'target'], axis=1)
    paths = (next(root.glob(f'tables/{table}/{n}.*')) for n in ('nodes', 'edges'))
    nodes, edges = (pd.read_csv(path, **how) for path in paths)
    return nodes.drop(columns='split'), edges


def amounts(cells: pd.Series) -> pd.Series:
    return cells.str.replace(',', '').astype(float)


def ours(table: str, label: str, seed: int) -> Row:
    """One fit has both models: the scored one is what `refit=False` saves."""
    exam, on_all_labels, spent = Exam.of(table, label, seed), refit.on_all_labels, []

    def timed(*args: object) -> object:
        start = time.perf_counter()
        classifier = on_all_labels(*args)
        spent.append(time.perf_counter() - start)
        return classifier

    def score() -> tuple[str, float]:
        found = predictor.predict(exam.nodes, exam.edges)
        found = found.filter(regex='^value|^probability_')
        return exam.score(
            found.rename(columns=lambda n: n.removeprefix('probability_'))
        )

    start = time.perf_counter()
    with mock.patch.object(refit, 'on_all_labels', timed):
        predictor = NodePredictor(label, seed=seed).fit(exam.nodes, exam.edges)
    row = {'seconds': time.perf_counter() - start, 'refit_seconds': spent[0]}
    row |= {'winner': predictor.league.model[0]}
    row['score'], row['refit'] = score()
    predictor._adopt(predictor._scored)
    return row | {'no_refit': score()[1]}


def rival(table: str, label: str, seed: int) -> Row:
    """A fifth of the visible labels chooses between two forms of trees, and their
    number. Then they grow again on all of them."""
    exam = Exam.of(table, label, seed)
    found = problem.for_training(exam.edges, exam.nodes, label)
    data, schema = found.split(seed), found.schema
    data.train_mask = data.train_mask | data.test_mask
    _, out = max(
        (form(data, schema) for form in (plain_trees, our_trees)), key=lambda it: it[0]
    )
    if schema.target is None:
        answers = pd.DataFrame(out, columns=schema.class_names)
    else:
        schema.bounds = target.bounds(data.amounts[target.labelled(data.y)], schema)
        answers = pd.DataFrame({'value': target.decode(out, schema)})
    return {'trees': exam.score(found.in_order(answers))[1]}


def our_trees(data: Data, schema: Schema) -> tuple[float, np.ndarray]:
    """The entrant of `auto`, alone."""
    recipe = league._recipes(schema)['Boosted trees, with labels']
    scored = run.train(recipe.but(epochs=league.ROUNDS), data, schema, 0)
    final = refit.on_all_labels(scored, data, math.inf, 1)
    return scored.val_score, final.outputs(data, target.labelled(data.y))


def plain_trees(data: Data, schema: Schema) -> tuple[float, np.ndarray]:
    """scikit-learn's defaults, on every feature."""
    y, train, val = (t.numpy() for t in (data.y, data.train_mask, data.val_mask))
    is_amount = schema.target is not None
    kind = (
        HistGradientBoostingRegressor if is_amount else HistGradientBoostingClassifier
    )
    X = features(data, schema, data.train_mask)
    model = kind(max_iter=300, early_stopping=True, n_iter_no_change=20, random_state=0)
    model.fit(X[train], y[train], X_val=X[val], y_val=y[val])
    stages = model.staged_predict(X) if is_amount else model.staged_predict_proba(X)
    found = [
        scores.validation_score(s.reshape(len(X), -1), data, schema) for s in stages
    ]

    X = features(data, schema, data.train_mask | data.val_mask)
    model.set_params(max_iter=int(np.argmax(found)) + 1, early_stopping=False)
    model.fit(X[train | val], y[train | val])
    return max(found), model.predict(X)[:, None] if is_amount else model.predict_proba(
        X
    )


def features(data: Data, schema: Schema, known: torch.Tensor) -> np.ndarray:
    """The columns, their means at one and two hops, the degree, and the labels' means
    out of fold."""
    A = to_scipy_sparse_matrix(data.edge_index, num_nodes=data.num_nodes).tocsr()
    degree = np.asarray(A.sum(1))
    mean = scipy.sparse.diags(1 / degree.clip(1).ravel()) @ A

    def near(known: torch.Tensor) -> np.ndarray:
        one = mean @ shown(data.y, known, schema.outputs).numpy()
        with np.errstate(invalid='ignore'):
            return np.hstack([s[:, :-1] / s[:, -1:] for s in (one, mean @ one)])

    labels = near(known)
    folds = torch.randint(
        FOLDS, known.shape, generator=torch.Generator().manual_seed(0)
    )
    for n in range(FOLDS):
        hidden = known & (folds == n)
        labels[hidden] = near(known & ~hidden)[hidden]
    x = data.x.to_dense().numpy()
    return np.hstack([x, mean @ x, mean @ (mean @ x), degree, labels])


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    torch.set_num_threads(2)
    jobs = [
        {'table': table, 'label': label, 'seed': seed}
        for seed in range(SPLITS)
        for table, label in TABLES
    ]
    runs = pd.DataFrame(resume('tables', jobs, ours))
    trees = pd.DataFrame(resume('tables-rival', jobs, rival, together=True))
    numbers = dict.fromkeys(
        ['refit', 'no_refit', 'trees', 'seconds', 'refit_seconds'], float
    )
    runs = runs.merge(trees).astype(numbers)
    table = []
    for (name, label, score), rows in runs.groupby(
        ['table', 'label', 'score'], sort=False
    ):
        gain = rows.refit - rows.no_refit
        ratio = rows.seconds.sum() / (rows.seconds - rows.refit_seconds).sum()
        table.append(
            {
                'Table': name
                if score in ('accuracy', 'ROC AUC')
                else f'{name}, `{label}`',
                'Score': score,
                'Ours': f'{rows.refit.mean():.3f}',
                'Boosted trees': f'{rows.trees.mean():.3f}',
                'Of ours, from the refit': f'{gain.mean():+.3f} ± {gain.sem():.3f}',
                'Seconds': round(rows.seconds.mean()),
                'Over `--no-refit`': f'{ratio:.2f}',
            }
        )
    publish('tables', table)
