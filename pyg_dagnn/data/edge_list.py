"""The edge list: a source, a target and perhaps a weight."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pyg_dagnn.data.cells import is_number, numbers
from pyg_dagnn.data.ids import Numbering, id_order
from pyg_dagnn.data.node_table import Key
from pyg_dagnn.data.table import COMMENT_HINT, Table, trimmed

SOURCES = (
    'source',
    'src',
    'from',
    'source_id',
    'node1',
    'node_1',
    'id1',
    'id_1',
    'citing',
)
TARGETS = (
    'target',
    'dst',
    'to',
    'target_id',
    'node2',
    'node_2',
    'id2',
    'id_2',
    'cited',
    'destination',
)
WEIGHTS = (
    'weight',
    'weights',
    'w',
    'value',
    'count',
    'score',
    'strength',
    'similarity',
)
MERGES = ('sum', 'mean', 'max')


class EdgeRows(NamedTuple):
    """One entry for each row of the file."""

    ids: pd.Index
    ends: np.ndarray  # [2, rows], numbered as `ids`
    weight: np.ndarray | None
    lines: np.ndarray


def find_header(table: Table, header: bool | None, ids: pd.Index | None) -> list[str]:
    """Skip any title, and tell a header from a first edge."""
    full = [(n, row) for n, row in table.top() if len(row) > 1]
    later = table.sample[min(len(table.sample) // 2, 10) :]
    numeric_ids = all(is_number(cell) for row in later for cell in row[:2])
    weighted = all(len(row) > 2 and is_number(row[2]) for row in later)

    def is_edge(n: int, row: list[str]) -> bool | None:
        """None if nothing shows either way."""
        if (
            len(row) > table.width
            or weighted
            and len(row) > 2
            and not is_number(row[2])
        ):
            return False
        if ids is not None:
            return any(cell in ids for cell in row[:2]) or all(map(is_number, row))
        if numeric_ids or weighted:
            return (
                is_number(row[2])
                if weighted and len(row) > 2
                else all(map(is_number, row[:2]))
            )
        return _recurs(table, n, row[:2]) or None

    if header is not False:
        for n, row in full:
            cells = {cell.casefold() for cell in row}
            if cells & {*SOURCES} and cells & {*TARGETS} and not is_edge(n, row):
                return table.begin(n, True)
    above = None
    for n, row in full:
        verdict = is_edge(n, row)
        if verdict is None and header is None:
            table.fail(
                f'cannot tell if {table.sep.join(row)!r} is a header or an edge. '
                'Pass --edges-header or --no-edges-header.',
                table.lines[n],
            )
        if verdict is not False:
            return (
                table.begin(n, bool(header))
                if above is None
                else _begin_above(table, above, header)
            )
        if len(row) == table.width:
            above = n
    return table.begin(full[0][0] if full else 0, bool(header))


def _begin_above(table: Table, row: int, header: bool | None) -> list[str]:
    notes = table.begin(row, header is not False)
    if table.header:
        notes.append(f'took line {table.lines[row]} of {table.path.name} as a header')
    return notes


def _recurs(table: Table, row: int, cells: list[str]) -> bool:
    """Whether a later row names one of these nodes."""
    later = (
        chunk.cells[chunk.lines > table.lines[row], :2] for chunk in table.chunks()
    )
    if any(cell in other[:2] for other in table.sample[row + 1 :] for cell in cells):
        return True
    return len(cells) == table.width and any(
        (ends == c).any() for ends in later for c in cells
    )


def read_rows(table: Table, ids: pd.Index | None, weight: Key | None) -> EdgeRows:
    """Without `ids`, the nodes are those that the edges name."""
    end_columns, weight_column = _columns(table, weight)
    numbering, ends, weights, lines = Numbering(ids), [], [], []
    for chunk in table.chunks():
        cells = chunk.cells[:, end_columns]
        found = numbering.numbers(cells)
        for row, end in np.argwhere(found < 0)[:1]:
            problem = _unknown(trimmed(cells[row, end]))
            table.fail(problem, chunk.lines[row], end_columns[end])
        ends.append(found.T.copy())
        lines.append(chunk.lines)
        if weight_column is not None:
            weights.append(numbers(table, chunk, [weight_column])[:, 0])
            for row in np.flatnonzero(weights[-1] < 0)[:1]:
                problem = f'the weight {weights[-1][row]:g} is negative.'
                table.fail(problem, chunk.lines[row], weight_column)

    if table.comments and table.dialect.comments is None:
        for name in [name for name in numbering.nodes if name[0] in '#%'][:1]:
            table.fail(f'the id {name!r} looks like a comment.{COMMENT_HINT}')
    index = np.concatenate(ends, axis=1)
    if ids is None:
        names = np.array(list(numbering.nodes), object)
        order = id_order(names)
        ids = pd.Index(names[order], object)
        index = order.argsort().astype(np.int32)[index]
    return EdgeRows(
        ids,
        index,
        np.concatenate(weights) if weights else None,
        np.concatenate(lines),
    )


def _unknown(name: str) -> str:
    if not name:
        return 'the id is empty.'
    return f'node {name!r} is not in the node table.' + (
        COMMENT_HINT if name[0] in '#%' else ''
    )


def _columns(table: Table, weight: Key | None) -> tuple[list[int], int | None]:
    named = [table.named(SOURCES), table.named(TARGETS)]
    ends = [0, 1] if None in named else [n for n in named if n is not None]
    if weight is not None:
        return ends, None if weight == 'none' else table.column(weight, '--weight')
    if (column := table.named(WEIGHTS)) is not None and column not in ends:
        return ends, column
    others = [c for c in range(table.width) if c not in ends and c > min(ends)]
    if table.header is None and len(others) == 1:
        return ends, 2
    for column in others:
        if all(
            column < len(row) and is_number(row[column])
            for row in table.sample[table.start :]
        ):
            problem = (
                'is this the weight? Pass --weight with its column, or --weight none.'
            )
            table.fail(problem, table.lines[table.start], column)
    return ends, None


def merge_rows(
    table: Table, rows: EdgeRows, directed: bool, merge: str | None
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Sorted, distinct edges, both ways unless `directed`, and notes on changes."""
    size = len(rows.ids)
    source, target = rows.ends if directed else (rows.ends.min(0), rows.ends.max(0))
    keys, weight = source.astype(np.int64) * size + target, rows.weight
    if weight is None:
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
    else:
        order = keys.argsort(kind='stable')
        keys, weight = keys[order], weight[order]
        first = np.diff(keys, prepend=-1) > 0
        for at in np.flatnonzero(~first[1:] & (np.diff(weight) != 0))[: merge is None]:
            table.fail(
                f'this edge has another weight on line {rows.lines[order[at]]}. Pass '
                f'--merge sum, mean or max{"" if directed else ", or --directed"}.',
                rows.lines[order[at + 1]],
            )
        starts = np.flatnonzero(first)
        weight = (np.add if merge in ('sum', 'mean') else np.maximum).reduceat(
            weight, starts
        )
        if merge == 'mean':
            weight /= np.diff(starts, append=len(keys))
        keys = keys[starts]

    counts = {'merged {:,} repeated edges': len(rows.lines) - len(keys)}
    if weight is not None:
        counts['dropped {:,} edges of weight 0'] = int((weight == 0).sum())
        keys, weight = keys[weight > 0], weight[weight > 0]
        if not 0 < weight.max(initial=0) < 1e-30:  # float32 would lose such a graph
            weight = weight.astype(np.float32)
    source, target = np.divmod(keys, size)
    counts['kept {:,} self-loops'] = int((source == target).sum())
    if not directed:
        back = source != target
        keys = np.concatenate([keys, target[back] * size + source[back]])
        if weight is None:
            keys.sort()
        else:
            order = keys.argsort()
            keys, weight = keys[order], np.concatenate([weight, weight[back]])[order]
    index = np.empty((2, len(keys)), np.int64)
    np.divmod(keys, size, out=(index[0], index[1]))
    return (
        index,
        weight,
        [note.format(count) for note, count in counts.items() if count],
    )
