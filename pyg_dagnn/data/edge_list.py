"""A table of edges: which columns are its ends and its weight, and its repeats."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from pyg_dagnn.data import headers
from pyg_dagnn.data.cells import Texts, find, is_number
from pyg_dagnn.data.formats import Graph, from_matrix
from pyg_dagnn.data.messages import option
from pyg_dagnn.data.table import Key, Table, role
from pyg_dagnn.data.text import Text

WEIGHTS = 'weight weights w value count score strength similarity'.split()  # noqa: SIM905
MERGES = ('sum', 'mean', 'max')
EARLIEST_TIME = 1e7  # 20240131, or seconds since 1970


def from_text(
    text: Text,
    header: bool | None,
    keys: list[Key | None],
    ids: Texts | None,
    first: int,
) -> Graph:
    """An edge list, one of KONECT's with two kinds of node, or a dense matrix."""
    table = headers.edge_table(text, header, keys, ids)
    if not any(keys) and (graph := _as_matrix(table, first)):
        return graph
    if re.match(r'bip\b', text.comments.get(1, '')):
        for column, side in enumerate('rc'):
            ids = pc.utf8_replace_slice(table.text(column), 0, 0, side)
            table.frame.isetitem(column, pd.array(ids, pd.ArrowDtype(ids.type)))
    return Graph(table)


def _as_matrix(table: Table, first: int) -> Graph | None:
    size = len(table.frame)
    skip = table.width - size
    if size < 3 or skip not in (0, 1):
        return None
    ids = table.text(0).to_pylist() if skip else table.header
    matches = bool(skip) and ids == table.names[1:]
    columns = range(skip, table.width)
    named = table.named(headers.SOURCES) is not None
    if not matches and (named or skip and not table.has_row_names):
        return None
    if not all(is_number(table.cell(0, column)) for column in columns):
        return None
    A = np.stack([table.floats(column) for column in columns], 1)
    # Three or four edges with as many columns are square too.
    plain = size > 4 or not A.diagonal().any() or np.array_equal(A, A.T)
    if not plain and matches and table.counts_rows:
        advice = f'For edges, pass {option("source")} and {option("target")}.'
        table.fail(f'this may be a matrix, or {size} edges. {advice}')
    if plain or matches:
        A = np.stack([table.numbers(column) for column in columns], 1)
        return from_matrix(table.name, A, ids or first)
    return None


def choose_columns(
    table: Table,
    source: Key | None,
    target: Key | None,
    weight: Key | None,
    ids: Texts | None,
) -> tuple[list[int], int | None]:
    """The two ends, and the weight. Where the table does not show them, ask."""
    columns = list(range(table.has_row_names and table.width > 2, table.width))
    names = table.names[columns[0] :]
    nameless = not table.header or all(map(is_number, names))
    if weight in (None, 'none'):
        chosen = table.named(WEIGHTS) if weight is None else None
    else:
        chosen = table.column(weight, 'weight')
    named = [table.named(headers.SOURCES), table.named(headers.TARGETS)]
    if source is not None and target is not None:
        ends = [table.column(source, 'source'), table.column(target, 'target')]
    elif source is not None or target is not None:
        raise ValueError(f'{option("source")} and {option("target")} go together.')
    elif named[0] is not None and named[1] is not None:
        ends = [named[0], named[1]]
        if role(table.names[ends[0]]) in ('head', 'u'):  # either may come first
            ends.sort()
    else:
        spare = [c for c in columns if c != chosen or len(columns) == 2]
        ends = _unnamed_ends(table, spare, ids, chosen is None)
    if ends[0] == ends[1] or weight is not None and chosen in ends:
        table.fail('the source, the target and the weight must be different columns.')
    if weight is not None or chosen not in (None, *ends):
        return ends, chosen

    others = [c for c in columns if c not in ends and c > min(ends)]
    for column in others:
        sample = [cell for cell in table.sample(column) if cell]
        numeric = bool(sample) and all(map(is_number, sample))
        is_time = numeric and table.floats(column).min() >= EARLIEST_TIME
        if nameless and others == [max(ends) + 1] and not is_time:
            return ends, column
        if numeric and role(table.names[column]) not in ('id', 'key', 'edgeid'):
            advice = (
                f'{option("weight")} with its column, or {option("weight", "none")}'
            )
            table.fail(f'is this the weight? Pass {advice}.', 0, column)
    return ends, None


def _unnamed_ends(
    table: Table, columns: list[int], ids: Texts | None, weight_open: bool
) -> list[int]:
    """The first two columns, unless another could as well be an end."""
    if len(columns) < 2:
        table.fail('an edge list needs two columns, for the source and the target.')
    if len(columns) == 2:
        return columns
    samples = {column: {*table.sample(column)} for column in columns[:10]}
    if ids is not None:
        known = [
            column
            for column, sample in samples.items()
            if (find(pa.array(sample, ids.type), ids) >= 0).all()
        ]
        if len(known) == 2 and (
            known == columns[:2] or not all(map(is_number, samples[known[1]]))
        ):
            return known
    a, b, c = (samples[column] for column in columns[:3])
    if columns[0] == 0 and table.counts_rows and len(a) > 2:
        # A path or a tree counts up as well, but its targets are among its sources.
        is_tree = len(a) < 20 and len(b - a) <= 1 and len(b & c) < 2
        sure = is_tree or any(is_number(x) and not x.isdecimal() for x in c)
    elif len(columns) == 3 and weight_open and any(map(is_number, c)):
        sure = all(map(is_number, a)) == all(map(is_number, b)) or not table.counts_rows
    else:
        sure = pc.any(pc.is_in(*map(table.text, columns[:2]))).as_py()
    if not sure:
        advice = f'Name them with {option("source")} and {option("target")}.'
        table.fail(f'cannot tell which columns are the ends of the edges. {advice}')
    return columns[:2]


def merge_rows(
    table: Table,
    ends: np.ndarray,
    size: int,
    column: int | None,
    both_ways: bool,
    merge: str | None,
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Sorted, distinct edges, their weights, and notes on what changed."""
    keys = (ends.min(0) if both_ways else ends[0]).astype(np.int64) * size
    keys += ends.max(0) if both_ways else ends[1]
    if column is None:
        keys = np.sort(keys)
        keys = keys[np.diff(keys, prepend=-1) > 0]
        weight = np.ones(len(keys), bool)
    else:
        weight, order = table.numbers(column), keys.argsort()
        for row in np.flatnonzero(weight < 0)[:1]:
            table.fail(f'the weight {weight[row]:g} is negative.', row, column)
        keys, weight = keys[order], weight[order]
        first = np.diff(keys, prepend=-1) > 0
        for at in np.flatnonzero(~first[1:] & (np.diff(weight) != 0))[: merge is None]:
            earlier, later = sorted(order[at : at + 2])
            also = f', or {option("directed", True)}' * both_ways
            table.fail(
                f'this edge has another weight on {table.place(earlier)}. Pass '
                f'{option("merge", "sum")}, mean or max{also}.',
                later,
            )
        starts = np.flatnonzero(first)
        combine = np.add if merge in ('sum', 'mean') else np.maximum
        keys, weight = keys[starts], combine.reduceat(weight, starts)
        if merge == 'mean':
            weight /= np.diff(starts, append=len(first))
        del order, starts

    counts = {
        'merged {:,} repeated edges': ends.shape[1] - len(keys),
        'dropped {:,} edges of weight 0': (weight == 0).sum(),
    }
    if column is not None and not 0 < weight.max(initial=0) < 1e-30:
        weight = weight.astype(np.float32)  # which would lose a graph of tiny weights
    offsets = keys.searchsorted(np.arange(size + 1) * size)
    A = scipy.sparse.csr_matrix((weight, keys % size, offsets), (size, size))
    del keys
    A.eliminate_zeros()
    counts['kept {:,} self-loops'] = np.count_nonzero(A.diagonal())
    A = (A.maximum(A.T) if both_ways else A).tocoo(copy=False)
    return (
        np.stack([A.row, A.col], dtype=np.int64),
        None if column is None else A.data,
        [note.format(count) for note, count in counts.items() if count],
    )
