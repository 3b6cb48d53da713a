"""Columns of text: as ids, and as numbers with either decimal mark."""

import re
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_dagnn.data.output import unescape

Texts: TypeAlias = pa.Array | pa.ChunkedArray
MISSING = ('NA', 'N/A', '#N/A', '<NA>', 'nan', 'NaN', 'NULL', 'null', 'None')
OTHER_MARK = {'.': ',', ',': '.'}
_SPACES = " '\xa0\u202f\u2019"  # which group thousands too
_SCIENTIFIC = re.compile(r'^-?\d\.\d+e\+\d\d$')
_ROUNDED = re.compile(r'-?\d\.\d+[eE]\+\d\d')
_NUMBER = re.compile(r'[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?', re.IGNORECASE)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def where(mask: Texts) -> np.ndarray:
    return np.flatnonzero(np.asarray(mask))


def trimmed(texts: Texts) -> Texts:
    texts = pc.utf8_trim_whitespace(texts)
    if pc.any(pc.starts_with(texts, "'")).as_py():
        return pa.array(map(unescape, texts.to_pylist()), texts.type)
    return texts


def find(names: Texts, ids: Texts) -> np.ndarray:
    """Each name's place among the ids, or -1. Failing an exact match, `2.0` is `2`,
    and an accent may be one character with its letter, or two."""
    found = pc.index_in(names, ids)
    if found.null_count:
        plain = [without_zeros(_decomposed(texts)) for texts in (names, ids)]
        if not (plain[0] is names and plain[1] is ids):
            found = pc.coalesce(found, pc.index_in(*plain))
    return np.asarray(found.fill_null(-1))


def without_zeros(texts: Texts) -> Texts:
    """`2.0` as `2`, and so too NumPy's `2.000000000000000000e+00`."""
    if not pc.any(pc.match_substring(texts, '.')).as_py():
        return texts
    if pc.any(pc.match_substring_regex(texts, _SCIENTIFIC.pattern)).as_py():
        texts = pa.array(map(_written_out, texts.to_pylist()), texts.type)
    return pc.replace_substring_regex(texts, r'^(-?\d+)\.0+$', r'\1')


def _written_out(text: str) -> str:
    return f'{Decimal(text):f}' if _SCIENTIFIC.match(text) else text


def rounded(ids: Texts) -> list[str]:
    """Ids such as `1.23457E+18`, which a float has robbed of their last digits."""
    suspects = ids.filter(pc.match_substring(ids, '+')).to_pylist()
    numbers = {id: Decimal(id) for id in suspects if _ROUNDED.fullmatch(id)}
    return [
        id
        for id, number in numbers.items()
        if abs(number) >= 2**53 or int(number.as_tuple().exponent) > 0
    ]


def without_unit(texts: Texts, unit: str) -> Texts:
    """`-$5` as `-5` and `12 %` as `12`. A cell that lacks the unit becomes blank."""
    bare = pc.replace_substring_regex(
        texts, rf'\pZ*\Q{unit}\E\pZ*', '', max_replacements=1
    )
    return pc.if_else(pc.equal(bare, texts), '', bare)


def _decomposed(texts: Texts, form: str = 'NFD') -> Texts:
    ascii = pc.all(pc.string_is_ascii(texts)).as_py()
    return texts if ascii else pc.utf8_normalize(texts, form)


def id_order(ids: Texts) -> np.ndarray:
    """Shorter ids first, then by text, so that numbers come in their own order."""
    keys = pa.table({'length': pc.utf8_length(ids), 'text': ids})
    order = pc.sort_indices(keys, [(key, 'ascending') for key in keys.column_names])
    return np.asarray(order, np.int64)


def look_alikes(names: Texts) -> list[list[str]]:
    """Groups of names that may be one name, typed in several ways."""
    keys = pc.utf8_rtrim(pc.utf8_lower(_decomposed(names, 'NFKD')), '.')
    if keys.equals(names) or len(pc.unique(keys)) == len(
        keys
    ):  # as mostly, and quicker
        return []
    table = pa.table({'key': keys, 'name': names})
    groups = table.group_by('key', use_threads=False).aggregate([('name', 'list')])
    lists = groups['name_list']
    return lists.filter(pc.greater(pc.list_value_length(lists), 1)).to_pylist()


def fits(texts: Texts, mark: str) -> Texts:
    """Which cells are numbers, with this decimal mark and perhaps groups of three."""
    whole = rf'\d+|[1-9]\d?\d?([{OTHER_MARK[mark]}{_SPACES}]\d\d\d)+'
    digits = rf'({whole})([{mark}]\d*)?|[{mark}]\d+'
    return pc.match_substring_regex(
        texts, rf'^[-+\x{{2212}}]?({digits})([eE][-+]?\d+)?$'
    )


def shown_mark(texts: Texts, usual: str) -> str | None:
    """The decimal mark, if these cells show it. `1,234` alone may be a thousand."""
    texts = trimmed(pc.unique(texts))
    ours, theirs = fits(texts, usual), fits(texts, OTHER_MARK[usual])
    for mark, evidence in (
        (usual, pc.and_not(ours, theirs)),
        (OTHER_MARK[usual], pc.and_not(theirs, ours)),
        (usual, pc.and_(ours, pc.match_substring(texts, usual))),
    ):
        if pc.any(evidence).as_py():
            return mark
    return None


def parse(texts: Texts, mark: str) -> np.ndarray:
    """float64, with NaN for what is not a number."""
    texts = pc.if_else(fits(texts, mark), texts, 'nan')
    texts = pc.replace_substring_regex(texts, f'[{OTHER_MARK[mark]}{_SPACES}+]', '')
    texts = pc.replace_substring(pc.replace_substring(texts, mark, '.'), '\u2212', '-')
    return np.asarray(texts.cast(pa.float64()))
