"""What kind each column of a node table is. No label plays a part."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from pyg_dagnn.data.messages import STRAYS, brief, option
from pyg_dagnn.data.node_table import Columns
from pyg_dagnn.data.table import Table
from pyg_dagnn.prediction import dates, features
from pyg_dagnn.prediction.features import BLANKS, TRUTH, Encoder
from pyg_dagnn.prediction.lists import holds_lists, with_lists
from pyg_dagnn.training.schema import Schema

MAX_CATEGORIES = 1000
MAX_WORDS = 2000
MAX_STRAYS = 0.05  # the share of words among numbers or dates that count as blanks
MANY = 20  # different texts; up to here they are categories, however long or rare
LEFT_OUT = 'left out as'
_SECOND_ID = re.compile(r'(^|[\W_])(?i:id|index)$|[a-z]I[dD]$')
_UNSPACED = re.compile(
    '[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]'
)  # Thai, Japanese, Chinese


def learn(table: Table, columns: Columns) -> tuple[Schema, list[str]]:
    """How to take each column, and notes that say so."""
    kept: list[int] = []
    scales, encoders = [], {}
    kinds = defaultdict(list)
    ids = _telling_ids(table, columns.id)
    for column in columns.features:
        encoder, values = _encoder(table, column)
        if encoder['kind'] in ('categories', 'tags', 'text'):
            encoder = _without_ids(encoder, features.texts(table, column), ids)
        name = table.names[column]
        kinds[encoder['kind']].append(name)
        if encoder['kind'].startswith(LEFT_OUT):
            continue
        if odd := encoder.pop('odd', None):
            kinds[f'{STRAYS} {name}'] = odd
        if encoder != {'kind': 'numbers'}:
            encoders[len(kept)] = encoder
        kept.append(column)
        scales.append(_center_and_scale(values))
    center, scale = torch.tensor(scales, dtype=torch.float64).reshape(-1, 2).t()
    schema = Schema(replace(columns, features=kept), [], False, center, scale, encoders)
    return schema, [f'{kind}: {brief(names, 6)}' for kind, names in kinds.items()]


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
    none = np.zeros(0)
    series = with_lists(table, column)
    if holds_lists(series):
        return _list_encoder(table, column, series), none
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _categories(features.texts(table, column)), none
    encoder = _number_encoder(table, column)
    if encoder is None:
        encoder = _text_encoder(features.texts(table, column))
        mostly_numbers = np.isfinite(table.floats(column)).mean() > 0.5
        if encoder['kind'].startswith(LEFT_OUT) and mostly_numbers:
            encoder = {'kind': f'{LEFT_OUT} codes, or numbers among too many words'}
        return encoder, none

    values = features.values(table, column, encoder)
    if np.isnan(values).any():
        encoder['blanks'] = True
    distinct = np.unique(values)
    if len(distinct) < 2:
        return {'kind': f'{LEFT_OUT} constant'}, none
    if encoder['kind'] == 'numbers' and len(distinct) == len(values):
        is_range = len(values) >= 50 and np.ptp(distinct) == len(values) - 1
        is_named = _SECOND_ID.search(table.names[column])
        if (is_range or is_named) and (distinct % 1 == 0).all():
            return {'kind': f'{LEFT_OUT} names or ids'}, none
    return encoder, values


def _telling_ids(table: Table, column: int) -> set[str]:
    """The ids in lower case, but for numbers that only count, as any category may."""
    ids = {*features.texts(table, column).str.casefold()}
    return ids - {*map(str, range(len(ids) + 1))}


def _without_ids(encoder: Encoder, texts: pd.Series, ids: set[str]) -> Encoder:
    """A model's file holds its categories, tags and words, and so none may be an id."""
    key = 'words' if encoder['kind'] == 'text' else 'names'
    kept = [n for n, name in enumerate(encoder[key]) if name.casefold() not in ids]
    given = texts[texts != '']
    if (
        not any(encoder[key][n] for n in kept)
        or given.str.casefold().isin(ids).mean() > 0.5
    ):
        return {'kind': f'{LEFT_OUT} names or ids'}
    lists = encoder.keys() & {key, 'idf'}
    return encoder | {name: [encoder[name][n] for n in kept] for name in lists}


def _number_encoder(table: Table, column: int) -> Encoder | None:
    """For a column of numbers, truth values, dates or durations."""
    values = table.floats(column)
    if np.isfinite(values).all() and not any(map(_is_code, table.sample(column))):
        return {'kind': 'numbers'}
    texts = features.texts(table, column)
    given = texts[~texts.isin(BLANKS) & ~features.is_infinite(texts)]
    if any(map(_is_code, given)):
        return None

    def allowing_strays(encoder: Encoder, values: np.ndarray) -> Encoder | None:
        odd = given[~np.isfinite(values[given.index])]
        if len(odd) > MAX_STRAYS * len(given):
            return None
        strays = {'odd': sorted({*odd}), 'strays': 2 * MAX_STRAYS}
        return encoder | strays if len(odd) else encoder

    numbers: Encoder = {'kind': 'numbers'}
    if unit := unit_of(given):
        numbers = {'kind': f'numbers in {unit}', 'unit': unit}
        values = table.floats(column, unit)
    if encoder := allowing_strays(numbers, values):
        return encoder
    if given.str.casefold().isin([*TRUTH]).all():
        return {'kind': 'booleans'}
    formats = dates.formats_of(given, MAX_STRAYS)
    if len(formats) > 1:
        table.fail(
            'the day or the month could come first. Write dates as 2024-01-31, or '
            f'leave them out with {option("ignore")}.',
            given.index[0],
            column,
        )
    if formats:
        encoder = {'kind': 'dates', 'format': formats[0]}
        return allowing_strays(encoder, dates.days(texts, formats[0]))
    return allowing_strays({'kind': 'durations'}, dates.durations(texts))


def _text_encoder(texts: pd.Series) -> Encoder:
    given = texts[texts != '']
    distinct = given.drop_duplicates()
    if len(distinct) <= MANY:
        return _categories(texts)
    for mark in '|;':
        if distinct.str.contains(mark, regex=False).mean() > 0.5:
            return _tags(features.tags(texts, mark)) | {'mark': mark}
    if np.mean([len(text.split()) for text in distinct]) >= 3:
        return _words(texts, pairs=False)
    if np.mean([len(_UNSPACED.findall(text)) for text in distinct]) >= 6:
        return _words(texts, pairs=True)
    if len(distinct) > len(given) / 2:
        return {'kind': f'{LEFT_OUT} names or ids'}
    return _categories(texts)


def _categories(texts: pd.Series) -> Encoder:
    if texts.nunique() < 2:
        return {'kind': f'{LEFT_OUT} constant'}
    names = _recurring(Counter(texts))
    if not names:
        return {'kind': f'{LEFT_OUT} names or ids'}
    return {'kind': 'categories', 'names': names}


def _tags(rows: list[list[str]]) -> Encoder:
    names = _recurring(Counter(tag for row in rows for tag in {*row}))
    if not names:
        return {'kind': f'{LEFT_OUT} lists in which nothing recurs'}
    return {'kind': 'tags', 'names': names}


def _words(texts: pd.Series, pairs: bool) -> Encoder:
    """In a script without spaces, characters and their pairs stand for words."""
    how = features.CHARACTER_PAIRS if pairs else {}
    words = TfidfVectorizer(min_df=2, max_features=MAX_WORDS, **how)
    try:
        vocabulary = words.fit(texts).get_feature_names_out().tolist()
    except ValueError:
        return {'kind': f'{LEFT_OUT} text in which no word recurs'}
    return {
        'kind': 'text',
        'words': vocabulary,
        'idf': words.idf_.tolist(),
        'pairs': pairs,
    }


def _list_encoder(table: Table, column: int, cells: pd.Series) -> Encoder:
    lists = [cell for cell in cells if pd.api.types.is_list_like(cell)]
    if any(isinstance(item, str) for cell in lists for item in [*cell][:1]):
        return _tags(features.tags(cells, None))
    if len({*map(len, lists)}) > 1:
        return {'kind': f'{LEFT_OUT} lists of different lengths'}
    vectors = features.vectors(table, column, len(lists[0]))
    center, scale = (
        np.array([_center_and_scale(place) for place in vectors.T]).reshape(-1, 2).T
    )
    return {'kind': 'vectors', 'center': center.tolist(), 'scale': scale.tolist()}


def _recurring(counts: Counter[str]) -> list[str]:
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return sorted(name for name in ranked[:MAX_CATEGORIES] if counts[name] > 1)


def _center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """The median, and the median distance of the other values from it."""
    values = values[~np.isnan(values)]
    center = np.quantile(values, 0.5, method='lower') if len(values) else 0.0
    distance = np.abs(values[values != center] - center)
    return center, np.quantile(distance, 0.5, method='lower') if len(distance) else 1.0


def _is_code(text: str) -> bool:
    """Such as the postcode 01234."""
    return len(text) > 2 and text[0] == '0' and text.isdecimal()
