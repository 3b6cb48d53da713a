"""From the rows of an edge table to sorted, distinct edges."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from pyg_dagnn.data.messages import option
from pyg_dagnn.data.table import Table


class Merged(NamedTuple):
    edge_index: np.ndarray
    weight: np.ndarray | None
    notes: list[str]


def merge_rows(
    table: Table,
    ends: np.ndarray,
    size: int,
    column: int | None,
    both_ways: bool,
    merge: str | None,
) -> Merged:
    """`ends` [2, rows] number the `size` nodes, and `column` has the weights."""
    source, target = ends
    if both_ways:
        source, target = np.minimum(source, target), np.maximum(source, target)
    keys = source.astype(np.int64)
    keys *= size
    keys += target
    if column is None:
        keys.sort()
        first = _starts(keys)
        keys = keys[first]
        weight = np.ones(len(keys), bool)
        if merge == 'sum':
            weight = np.diff(np.flatnonzero(first), append=len(first)).astype('f4')
    else:
        keys, weight = _merge_weights(table, keys, column, both_ways, merge)

    notes = []
    if repeats := ends.shape[1] - len(keys):
        notes.append(f'merged {repeats:,} repeated edges')
    if zeros := len(weight) - np.count_nonzero(weight):
        notes.append(f'dropped {zeros:,} edges of weight 0')
    offsets = keys.searchsorted(np.arange(size + 1, dtype=np.int64) * size)
    A = scipy.sparse.csr_matrix((weight, keys % size, offsets), (size, size))
    del keys
    A.eliminate_zeros()
    if loops := np.count_nonzero(A.diagonal()):
        notes.append(f'kept {loops:,} self-loops')
    if both_ways:
        A = A.maximum(A.T)
    A = A.tocoo(copy=False)
    index = np.stack([A.row, A.col], dtype=np.int64)
    return Merged(index, None if A.dtype == bool else A.data, notes)


def _merge_weights(
    table: Table, keys: np.ndarray, column: int, both_ways: bool, merge: str | None
) -> tuple[np.ndarray, np.ndarray]:
    weight = table.numbers(column)
    for row in np.flatnonzero(weight < 0)[:1]:
        table.fail(f'the weight {weight[row]:g} is negative.', row, column)
    order = keys.argsort()
    keys, weight = keys[order], weight[order]
    first = _starts(keys)
    if merge is None:
        for at in np.flatnonzero(~first[1:] & (weight[1:] != weight[:-1]))[:1]:
            earlier, later = sorted(order[at : at + 2])
            also = f', or {option("directed", True)}' if both_ways else ''
            table.fail(
                f'this edge has another weight on {table.place(earlier)}. Pass '
                f'{option("merge", "sum")}, mean or max{also}.',
                later,
            )
        return keys[first], _narrowed(weight[first])
    starts = np.flatnonzero(first)
    weight = (np.maximum if merge == 'max' else np.add).reduceat(weight, starts)
    if merge == 'mean':
        weight /= np.diff(starts, append=len(first))
    return keys[first], _narrowed(weight)


def _starts(keys: np.ndarray) -> np.ndarray:
    """Which of the sorted keys differ from the one before."""
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    return first


def _narrowed(weight: np.ndarray) -> np.ndarray:
    """In float32, unless that would lose a weight."""
    least = weight.min(initial=1, where=weight > 0)
    fits = least >= 1e-30 and weight.max(initial=0) <= np.finfo(np.float32).max
    return weight.astype(np.float32) if fits else weight
