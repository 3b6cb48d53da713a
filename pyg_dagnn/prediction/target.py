"""The column to predict: classes or amounts, as a tensor, and what gives it away."""

import numpy as np
import pandas as pd
import torch
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch_geometric.data import Data

from pyg_dagnn.data.messages import option
from pyg_dagnn.data.table import Table
from pyg_dagnn.prediction import features
from pyg_dagnn.training.classifier import Schema

FEW = 20  # up to this many whole numbers are classes


def task_of(table: Table, column: int, labels: pd.Series) -> str:
    """Classes, unless the labels are numbers that are too many to be codes."""
    if labels.nunique() <= 2:
        return 'classify'
    values = table.floats(column, features.unit_of(labels))[labels.index]
    distinct = np.unique(numbers := values[np.isfinite(values)])
    if len(numbers) < 0.9 * len(values):
        return 'classify'
    whole = (distinct % 1 == 0).all()
    if len(distinct) > max(len(numbers) / 2, 5) or len(distinct) > (
        1000 if whole else FEW
    ):
        return 'regress'
    counted = distinct[0] in (-1, 0, 1) and np.ptp(distinct) == len(distinct) - 1
    if whole and (
        len(distinct) <= FEW or counted and len(numbers) >= 10 * len(distinct)
    ):
        return 'classify'
    table.fail(
        f'its {len(distinct)} different numbers may be classes or amounts. Pass '
        f'{option("task", "classify")} or {option("task", "regress")}.',
        None,
        column,
    )


def amounts(table: Table, column: int, labels: pd.Series, unit: str) -> np.ndarray:
    values = np.where(labels == '', np.nan, table.floats(column, unit))
    for row in np.flatnonzero(~np.isfinite(values) & (labels != ''))[:1]:
        advice = f'If it means none, pass {option("unlabelled", labels[row])}.'
        wanted = f'a number in {unit}' if unit else 'a number'
        table.fail(
            f'{table.cell(row, column)!r} is not {wanted}. {advice}', row, column
        )
    return values


def encode(
    table: Table, column: int, labels: pd.Series, schema: Schema
) -> torch.Tensor:
    if schema.target is None:
        return torch.tensor(
            pd.Index(schema.class_names, object).get_indexer(labels)
        ).long()
    mean, spread = schema.target
    values = amounts(table, column, labels, schema.unit)
    return torch.tensor((values - mean) / spread).float()


def telling_columns(
    data: Data, schema: Schema, origin: np.ndarray, seen: np.ndarray
) -> list[str]:
    """Features from which a tree gets nearly every label of the other half right."""
    y, X = (
        data.y.numpy()[seen][:10_000],
        features.to_matrix(data.x)[seen][:10_000].tocsc(),
    )
    regress = schema.target is not None
    rare = len(y) if regress else len(y) - np.bincount(y).max()
    filled, names = np.bincount(origin, X.getnnz(0)[: len(origin)]), []
    for feature in np.flatnonzero(filled >= 0.5 * rare) if rare >= 10 else ():
        tree = (DecisionTreeRegressor if regress else DecisionTreeClassifier)(
            random_state=0
        )
        x = X[:, origin == feature].toarray()
        miss = 1 - tree.fit(x[::2], y[::2]).score(x[1::2], y[1::2])
        if miss < 0.02 * rare / len(y):
            names.append(schema.columns.feature_names[feature])
    return names
