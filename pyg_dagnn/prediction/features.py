"""A node table's columns as features, by the encoders that `columns` chose."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor

from pyg_dagnn import cost
from pyg_dagnn.data.cells import MISSING
from pyg_dagnn.data.node_table import Columns
from pyg_dagnn.data.table import Table
from pyg_dagnn.nn.residual import WIDE
from pyg_dagnn.prediction import dates
from pyg_dagnn.prediction.lists import LISTS, with_lists
from pyg_dagnn.training.schema import Schema, tame

Encoder = dict[str, Any]  # plain values, with a `kind`
Matrix: TypeAlias = scipy.sparse.spmatrix
BLANKS = ('', '?', '-', 'NaT', 'n/a', *MISSING)
TRUTH = {'true': 1, 'yes': 1, 'false': 0, 'no': 0}
CHARACTER_PAIRS = {'analyzer': 'char', 'ngram_range': (1, 2)}


class Encoded(NamedTuple):
    """One column as features, and what `drift` asks about each of its cells."""

    matrix: Matrix
    blank: np.ndarray
    unseen: np.ndarray | None = None  # of categories, tags and words
    values: np.ndarray | None = None  # of a column of one dimension


def encode(table: Table, columns: Columns, schema: Schema) -> list[Encoded]:
    found = []
    for n, column in enumerate(columns.features):
        encoder = schema.encoders.get(n, {'kind': 'numbers'})
        if encoder['kind'] in _ENCODE:
            found.append(_ENCODE[encoder['kind']](table, column, encoder))
        elif schema.center is None or schema.scale is None:
            found.append(_numbers(table, column, encoder, None))
        else:
            scaling = (schema.center[n].item(), schema.scale[n].item())
            found.append(_numbers(table, column, encoder, scaling))
    return found


def joined(blocks: list[Encoded], rows: int) -> tuple[Tensor, np.ndarray]:
    """x, and for each of its columns the feature that it came from."""
    matrices = [scipy.sparse.csc_matrix((rows, 0)), *(block.matrix for block in blocks)]
    widths = np.array([block.matrix.shape[1] for block in blocks], np.int64)
    x = to_tensor(scipy.sparse.hstack(matrices, 'csc', np.float32))
    return x, np.repeat(np.arange(len(blocks)), widths)


def to_tensor(matrix: Matrix) -> Tensor:
    """Sparse if it is wide and mostly zeros. No columns become one of ones."""
    rows, width = matrix.shape
    if width == 0:
        return torch.ones(rows, 1, dtype=torch.float32)
    if width < WIDE or not cost.pays(cost.SPARSE, matrix.nnz / max(rows * width, 1)):
        return torch.from_numpy(matrix.toarray('C'))
    A = matrix.tocoo()
    index = torch.from_numpy(np.stack([A.row, A.col])).long()
    x = torch.sparse_coo_tensor(index, A.data, A.shape, check_invariants=False)
    return x.coalesce()


def to_matrix(x: Tensor) -> scipy.sparse.csr_matrix:
    x = x.cpu().to_sparse()
    return scipy.sparse.csr_matrix((x.values().numpy(), x.indices().numpy()), x.shape)


def match(cells: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Each cell's place among the names, or -1.

    Failing an exact match, `OSLO` is `Oslo`, and `1234` or `1234.0` is `01234`, where
    only one of the names could be meant.
    """
    alike = defaultdict(list)
    for n, name in enumerate(names):
        alike[_plain(name)].append(n)
    places = {name: n for n, name in enumerate(names)}
    for cell in {*cells} - places.keys():
        meant = alike[_plain(cell)]
        places[cell] = meant[0] if len(meant) == 1 else -1
    return np.array([places[cell] for cell in cells], np.int64)


def values(table: Table, column: int, encoder: Encoder) -> np.ndarray:
    """Numbers, truth values or days, with NaN for a blank."""
    kind = encoder['kind']
    if kind == 'dates':
        found = dates.days(texts(table, column), encoder['format'])
    elif kind == 'durations':
        found = dates.durations(texts(table, column))
    else:
        found = table.floats(column, encoder.get('unit', ''))
    if np.isfinite(found).all():
        return found

    cells = texts(table, column)
    if kind in ('numbers', 'booleans'):
        truth = cells.str.casefold().map(TRUTH).to_numpy(float)
        found = np.where(np.isfinite(found), found, truth)
    blank = cells.isin(BLANKS) | is_infinite(cells)
    strays = ~np.isfinite(found) & ~blank
    # A column that had strays in training may have some again.
    allowed = encoder.get('strays', 0)
    if allowed and strays.sum() <= max(allowed * len(cells), 1):
        blank |= strays
    for row in np.flatnonzero(strays & ~blank)[:1]:
        known = f'dates like {encoder["format"]}' if kind == 'dates' else kind
        problem = f'the model knows this column as {known}'
        table.fail(f'{problem}, but here is {table.cell(row, column)!r}.', row, column)
    return np.where(blank, np.nan, found)


def vectors(table: Table, column: int, size: int) -> np.ndarray:
    """[rows, size], with NaN for a blank."""
    found = np.full((len(table.frame), size), np.nan)
    for row, cell in enumerate(with_lists(table, column)):
        is_list = pd.api.types.is_list_like(cell)
        if is_list and len(cell) == size:
            found[row] = cell
        elif is_list or not pd.isna(cell):
            table.fail(
                f'the model knows this column as {size} numbers a cell.', row, column
            )
    return np.where(np.isfinite(found), found, np.nan)


def tags(cells: pd.Series, mark: str | None) -> list[list[str]]:
    """From lists, or from text with a mark between the tags."""

    def split(cell: object) -> list[str]:
        if isinstance(cell, str):
            return cell.split(mark or '|')
        return [*map(str, cell)] if isinstance(cell, LISTS) else []

    return [[tag.strip() for tag in split(cell) if tag.strip()] for cell in cells]


def texts(table: Table, column: int) -> pd.Series:
    return pd.Series(table.text(column).to_pylist(), dtype=object)


def is_infinite(cells: pd.Series) -> pd.Series:
    return cells.str.casefold().str.lstrip('+-').isin(['inf', 'infinity'])


def _numbers(
    table: Table, column: int, encoder: Encoder, scaling: tuple[float, float] | None
) -> Encoded:
    found = values(table, column, encoder)
    parts = [found if scaling is None else tame(found, *scaling)]
    if encoder['kind'] == 'dates':  # the season and the day of the week
        turns = [2 * np.pi * found / days for days in (365.2425, 7)]
        parts += [wave(turn) for turn in turns for wave in (np.sin, np.cos)]
    if encoder.get('blanks'):
        parts.append(np.isnan(found))
    matrix = scipy.sparse.csc_matrix(np.nan_to_num(np.stack(parts, 1)))
    return Encoded(matrix, np.isnan(found), values=found)


def _categories(table: Table, column: int, encoder: Encoder) -> Encoded:
    cells = texts(table, column)
    matrix = _marks(np.arange(len(cells)), cells.tolist(), encoder['names'], len(cells))
    return _of_names(matrix, cells.to_numpy() == '')


def _tags(table: Table, column: int, encoder: Encoder) -> Encoded:
    lists = tags(with_lists(table, column), encoder.get('mark'))
    lists = [sorted({*row}) for row in lists]
    counts = np.array([*map(len, lists)])
    rows = np.repeat(np.arange(len(lists)), counts)
    cells = [tag for row in lists for tag in row]
    return _of_names(_marks(rows, cells, encoder['names'], len(lists)), counts == 0)


def _text(table: Table, column: int, encoder: Encoder) -> Encoded:
    how = CHARACTER_PAIRS if encoder.get('pairs') else {}
    words = TfidfVectorizer(vocabulary=encoder['words'], **how)
    words.idf_ = np.array(encoder['idf'])
    cells = texts(table, column)
    return _of_names(words.transform(cells), cells.to_numpy() == '')


def _vectors(table: Table, column: int, encoder: Encoder) -> Encoded:
    found = vectors(table, column, len(encoder['center']))
    scaled = tame(found, np.array(encoder['center']), np.array(encoder['scale']))
    matrix = scipy.sparse.csc_matrix(np.nan_to_num(scaled))
    return Encoded(matrix, np.isnan(found).all(1), values=np.linalg.norm(found, axis=1))


def _marks(rows: np.ndarray, cells: list[str], names: list[str], size: int) -> Matrix:
    """A one in each of these rows, in the column of its cell's name."""
    places = match(cells, names)
    known = places >= 0
    entries = (np.ones(known.sum()), (rows[known], places[known]))
    return scipy.sparse.csc_matrix(entries, (size, len(names)))


def _of_names(matrix: Matrix, blank: np.ndarray) -> Encoded:
    return Encoded(matrix.tocsc(), blank, unseen=(matrix.getnnz(1) == 0) & ~blank)


def _plain(text: str) -> str:
    text = unicodedata.normalize('NFKC', text).casefold()
    return re.sub(r'^(-?)0*(\d+)(\.0+)?$', r'\1\2', text)


_ENCODE = {'categories': _categories, 'tags': _tags, 'text': _text, 'vectors': _vectors}
