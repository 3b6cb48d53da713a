"""The column to predict: classes or amounts, as a tensor, and what gives it away."""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch_geometric.data import Data

from pyg_dagnn.data.messages import option
from pyg_dagnn.data.node_table import read_classes
from pyg_dagnn.data.table import Table, nullable
from pyg_dagnn.prediction import columns, features
from pyg_dagnn.training.schema import Schema, tame

FEW = 20  # up to this many whole numbers are classes
MAX_SKEW = 2.5  # the labels' deviation, over their mean distance from the median
NODES_AN_OUTLIER = 500  # of so many skewed labels, one at each end is typical of none
MAX_OUTLIERS = 7


def learn(
    table: Table,
    column: int,
    labels: pd.Series,
    seen: np.ndarray,
    task: str | None,
    schema: Schema,
) -> list[str]:
    """Put the classes, or the amounts' scale, into the schema. Returns notes."""
    if (task or task_of(table, column, labels[seen])) == 'classify':
        _, schema.class_names, notes = read_classes(table, column, labels)
        schema.class_values = _typed(
            table.frame.iloc[:, column], labels, schema.class_names
        )
        return notes
    schema.unit = columns.unit_of(labels[seen])
    values = amounts(table, column, labels, schema.unit)[seen]
    if len({*values}) < 2:
        table.fail('two different labels are needed.', None, column)
    schema.skew = _skew(values)
    if schema.skew is not None:
        values = tame(values, *schema.skew)
    size = np.abs(values).max()  # whose square may overflow
    schema.target = (
        float((values / size).mean() * size),
        float((values / size).std() * size),
    )
    return (
        ['the label is skewed, so it is learned on a logarithmic scale']
        if schema.skew
        else []
    )


def task_of(table: Table, column: int, labels: pd.Series) -> str:
    """Classes, unless the labels are numbers that are too many to be codes."""
    if labels.nunique() <= 2 or isinstance(
        table.frame.dtypes.iloc[column], pd.CategoricalDtype
    ):
        return 'classify'
    values = table.floats(column, columns.unit_of(labels))[labels.index]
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
    table: Table, column: int, labels: pd.Series, schema: Schema, data: Data
) -> None:
    """Give the graph `y`, which has -1 or NaN for no label, and any `amounts`."""
    if schema.target is None:
        data.y = torch.from_numpy(features.match(labels.tolist(), schema.class_names))
        return
    values = data.amounts = amounts(table, column, labels, schema.unit)
    if schema.skew is not None:
        values = tame(values, *schema.skew)
    mean, spread = schema.target
    data.y = torch.tensor(values / spread - mean / spread).float()


def decode(out: np.ndarray, schema: Schema) -> np.ndarray:
    """A model's outputs [N, 1] in the label's units."""
    assert schema.target is not None
    mean, spread = schema.target
    values = mean + spread * out[:, 0].astype(float)
    if schema.skew is not None:
        center, scale = schema.skew
        with np.errstate(over='ignore'):  # the bounds end that
            values = center + scale * np.sinh(values)
    return values.clip(*schema.bounds)


def bounds(values: np.ndarray, schema: Schema) -> tuple[float, float]:
    """The sign of these labels, or for skewed ones their range without its far ends.

    On a logarithmic scale, a small overshoot at one hub can outweigh all other errors.
    """
    if schema.skew is not None:
        untypical = min(len(values) // NODES_AN_OUTLIER, MAX_OUTLIERS)
        values = np.sort(values)
        return float(values[untypical]), float(values[-1 - untypical])
    low = 0.0 if values.min() >= 0 else -np.inf
    high = 0.0 if values.max() <= 0 else np.inf
    return low, high


@contextlib.contextmanager
def of_any_classes() -> Iterator[None]:
    """scikit-learn takes many classes for a sign of amounts, which we have settled."""
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'The number of unique classes')
        yield


def labelled(y: torch.Tensor) -> torch.Tensor:
    return ~y.isnan() if y.is_floating_point() else y >= 0


def _skew(values: np.ndarray) -> tuple[float, float] | None:
    """A center and a scale for `tame`, if a few labels would rule the squared error."""
    unit = values / np.abs(values).max()
    if unit.std() <= MAX_SKEW * np.abs(unit - np.median(unit)).mean():
        return None
    center = np.clip(0, values.min(), values.max())
    distance = np.abs(values[values != center] - center)
    return float(center), float(np.quantile(distance, 0.1, method='lower'))


def _typed(
    cells: pd.Series, labels: pd.Series, names: list[str]
) -> list[bool | float] | None:
    """The classes as a typed column has them, if they are numbers or truth values."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    cells = nullable(cells)
    if cells.dtype.kind not in 'biuf':
        return None
    values = dict(zip(labels, cells.tolist()))
    return [values[name] for name in names]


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
        with of_any_classes():
            miss = 1 - tree.fit(x[::2], y[::2]).score(x[1::2], y[1::2])
        if miss < 0.02 * rare / len(y):
            names.append(schema.columns.feature_names[feature])
    return names
