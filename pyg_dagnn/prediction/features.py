"""A node table's columns as a model's features: numbers, dates, categories and text."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder
from torch import Tensor

from pyg_dagnn.data.messages import brief, option
from pyg_dagnn.data.node_table import UNLABELLED, Columns
from pyg_dagnn.data.table import Table
from pyg_dagnn.nn.residual import WIDE
from pyg_dagnn.ops.nonzeros import MAX_DENSITY
from pyg_dagnn.training.classifier import Schema

Encoder = dict[str, Any]  # plain values, with a `kind`
MAX_CATEGORIES = 1000
MAX_WORDS = 2000
BLANKS = ('', '?', '-', 'NaT', 'n/a', *UNLABELLED)
TRUTH = {'true': 1, 'yes': 1, 'false': 0, 'no': 0}
_SECOND_ID = re.compile(r'(^|[\W_])(?i:id|index)$|[a-z]I[dD]$')
_DATES = ('ISO8601', '%d.%m.%Y', '%d/%m/%Y', '%m/%d/%Y', '%d %b %Y', '%b %d, %Y')


def learn(table: Table, columns: Columns) -> tuple[Schema, list[str]]:
    """How to take each column, and notes that say so. No label plays a part."""
    kept: list[int] = []
    scales, encoders, kinds = [], {}, defaultdict(list)
    for column in columns.features:
        encoder, values = _encoder(table, column)
        if 'left out' not in encoder['kind']:
            if encoder != {'kind': 'numbers'}:
                encoders[len(kept)] = encoder
            kept.append(column)
            scales.append(_center_and_scale(values))
        kinds[encoder['kind']].append(table.names[column])
        if odd := encoder.get('odd'):
            kinds[f'read as blank in {table.names[column]}'] = odd
    center, scale = torch.tensor(scales, dtype=torch.float64).reshape(-1, 2).t()
    schema = Schema(replace(columns, features=kept), [], False, center, scale, encoders)
    return schema, [f'{kind}: {brief(names, 6)}' for kind, names in kinds.items()]


def encode(table: Table, columns: Columns, schema: Schema) -> tuple[Any, np.ndarray]:
    """A SciPy matrix, and for each of its columns the feature that it came from."""
    blocks = [scipy.sparse.csc_matrix((len(table.frame), 0))]
    for n, column in enumerate(columns.features):
        encoder = schema.encoders.get(n, {'kind': 'numbers'})
        if encoder['kind'] == 'categories':
            hot = OneHotEncoder(categories=[encoder['names']], handle_unknown='ignore')
            block = hot.fit_transform(_texts(table, column).to_numpy()[:, None])
        elif encoder['kind'] == 'text':
            words = TfidfVectorizer(vocabulary=encoder['words'])
            words.idf_ = np.array(encoder['idf'])
            block = words.transform(_texts(table, column))
        else:
            values = _values(table, column, encoder)
            parts = [values]
            if schema.center is not None and schema.scale is not None:
                center, scale = schema.center[n].item(), schema.scale[n].item()
                parts = [np.arcsinh((values - center) / scale)]
            if encoder['kind'] == 'dates':  # the season and the day of the week
                turns = [2 * np.pi * values / days for days in (365.2425, 7)]
                parts += [wave(turn) for turn in turns for wave in (np.sin, np.cos)]
            parts += [np.isnan(values)] * encoder.get('blanks', False)
            block = np.nan_to_num(np.stack(parts, 1))
        blocks.append(scipy.sparse.csc_matrix(block))
    origin = np.repeat(
        np.arange(len(blocks) - 1), np.array([b.shape[1] for b in blocks[1:]], int)
    )
    return scipy.sparse.hstack(blocks, 'csc', np.float32), origin


def to_tensor(matrix: Any) -> Tensor:
    """Sparse if it is wide and mostly zeros. No columns become one of ones."""
    rows, width = matrix.shape
    if width < WIDE or matrix.nnz > MAX_DENSITY * rows * width:
        return torch.from_numpy(matrix.toarray('C')) if width else torch.ones(rows, 1)
    A = matrix.tocoo()
    index = torch.from_numpy(np.stack([A.row, A.col])).long()
    x = torch.sparse_coo_tensor(index, A.data, A.shape, check_invariants=False)
    return x.coalesce()


def to_matrix(x: Tensor) -> Any:
    x = x.cpu().to_sparse()
    return scipy.sparse.csr_matrix((x.values().numpy(), x.indices().numpy()), x.shape)


def unit_of(texts: pd.Series) -> str:
    """The currency or percent sign that most of the texts have, if there is one."""
    texts = texts[texts != '']
    for sign in sorted({*''.join(texts)}):
        is_unit = sign == '%' or unicodedata.category(sign) == 'Sc'
        if is_unit and texts.str.contains(sign, regex=False).mean() > 0.5:
            return sign
    return ''


def _encoder(table: Table, column: int) -> tuple[Encoder, np.ndarray]:
    """The column's encoder, and its values if they are of one dimension."""
    values = table.floats(column)
    encoder: Encoder = {'kind': 'numbers'}
    if not np.isfinite(values).all() or any(map(_is_code, table.sample(column))):
        texts = _texts(table, column)
        given = texts[~texts.isin(BLANKS)]
        if unit := unit_of(given):
            values = table.floats(column, unit)
            encoder = {'kind': f'numbers in {unit}', 'unit': unit}
        odd = given[~np.isfinite(values[given.index])]
        if len(odd) <= len(given) / 20 and not any(map(_is_code, given)):
            encoder |= {'odd': sorted({*odd})} if len(odd) else {}
        elif given.str.casefold().isin([*TRUTH]).all():
            encoder = {'kind': 'booleans'}
        elif format := _date_format(table, column, given):
            encoder = {'kind': 'dates', 'format': format}
        else:
            return _text_encoder(texts), np.zeros(0)
        values = _values(table, column, encoder)
        encoder |= {'blanks': True} if np.isnan(values).any() else {}
    distinct = np.unique(values)
    if len(distinct) < 2:
        encoder = {'kind': 'left out as constant'}
    elif len(distinct) == len(values) and (distinct % 1 == 0).all():
        is_range = len(values) >= 50 and np.ptp(distinct) == len(values) - 1
        named = _SECOND_ID.search(table.names[column])
        if encoder['kind'] == 'numbers' and (is_range or named):
            encoder = {'kind': 'left out as names or ids'}
    return encoder, values


def _text_encoder(texts: pd.Series) -> Encoder:
    counts = (
        texts.value_counts().sort_index().sort_values(ascending=False, kind='stable')
    )
    given = counts.drop('', errors='ignore')
    if len(counts) < 2:
        return {'kind': 'left out as constant'}
    if len(given) > 20 and np.mean([len(text.split()) for text in given.index]) >= 3:
        words = TfidfVectorizer(min_df=2, max_features=MAX_WORDS)
        try:
            vocabulary = words.fit(texts).get_feature_names_out().tolist()
            return {'kind': 'text', 'words': vocabulary, 'idf': words.idf_.tolist()}
        except ValueError:  # no word occurs twice
            return {'kind': 'left out as names or ids'}
    if len(given) > max(given.sum() / 2, 20) or counts.max() == 1:
        return {'kind': 'left out as names or ids'}
    return {
        'kind': 'categories',
        'names': sorted(counts[counts > 1].index[:MAX_CATEGORIES]),
    }


def _values(table: Table, column: int, encoder: Encoder) -> np.ndarray:
    """Numbers, truth values or days, with NaN for a blank."""
    if encoder['kind'] == 'dates':
        values = _days(_texts(table, column), encoder['format'])
    else:
        values = table.floats(column, encoder.get('unit', ''))
    if np.isfinite(values).all():
        return values
    texts = _texts(table, column)
    truth = texts.str.casefold().map(TRUTH).to_numpy(float)
    values = np.where(
        np.isfinite(values), values, truth if encoder['kind'] != 'dates' else np.nan
    )
    blank = texts.isin([*BLANKS, *encoder.get('odd', ())]).to_numpy()
    for row in np.flatnonzero(np.isnan(values) & ~blank)[:1]:
        problem = f'the model knows this column as {encoder["kind"]}'
        table.fail(f'{problem}, but here is {table.cell(row, column)!r}.', row, column)
    return np.where(blank, np.nan, values)


def _date_format(table: Table, column: int, given: pd.Series) -> str | None:
    if not given.str.contains(r'\d{4}').all() or given.str.isdecimal().any():
        return None
    found = [f for f in _DATES if not np.isnan(_days(given, f)).any()]
    if len(found) > 1 and (_days(given, found[0]) != _days(given, found[1])).any():
        table.fail(
            'the day or the month could come first. Write dates as 2024-01-31, or '
            f'leave them out with {option("ignore")}.',
            given.index[0],
            column,
        )
    return found[0] if found else None


def _days(texts: pd.Series, format: str) -> np.ndarray:
    exact: Any = {} if format == 'ISO8601' else {'exact': False}  # a time may follow
    dates = pd.to_datetime(texts, format=format, errors='coerce', utc=True, **exact)
    return ((dates - pd.Timestamp(0, tz='UTC')) / pd.Timedelta(days=1)).to_numpy(float)


def _center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """The median, and the median distance of the other values from it."""
    values = values[~np.isnan(values)]
    center = np.quantile(values, 0.5, method='lower') if len(values) else 0.0
    distance = np.abs(values[values != center] - center)
    return center, np.quantile(distance, 0.5, method='lower') if len(distance) else 1.0


def _texts(table: Table, column: int) -> pd.Series:
    return pd.Series(table.text(column).to_pylist(), dtype=object)


def _is_code(text: str) -> bool:
    """Such as the postcode 01234."""
    return len(text) > 2 and text[0] == '0' and text.isdecimal()
