"""Where a table begins: past any title, and with or without a header."""

import re
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa

from pyg_dagnn.data.cells import Texts, find, is_number
from pyg_dagnn.data.messages import option, short
from pyg_dagnn.data.sources.rows import MAX_TITLE_ROWS, Row, Rows
from pyg_dagnn.data.table import Key, Table, role

# Names are in `role`'s form, the surest first. A bare `start` or `end` may be a time.
_STEMS = [('source', 'target'), ('src', 'dst'), ('from', 'to')]
_STEMS += [('src', 'dest'), ('source', 'destination')]
_TAILS = ('id', 'node', 'nodeid', 'name', 'vertex')
PAIRS = [
    *_STEMS,
    *((a + t, b + t) for t, (a, b) in product(_TAILS, [*_STEMS, ('start', 'end')])),
    ('node1', 'node2'),
    ('id1', 'id2'),
    ('citing', 'cited'),
    ('origin', 'destination'),
    ('subject', 'object'),
    ('head', 'tail'),
    ('u', 'v'),
]
SOURCES = {source for source, _ in PAIRS}
TARGETS = {target for _, target in PAIRS}
WEIGHTS = 'weight weights w value count score strength similarity'.split()
ID_NAMES = ('id', 'nodeid', 'node')
LABEL_NAMES = ('label', 'class')
# Cytoscape's name for an edge, which alone has its ends: `A (pp) B`.
INTERACTION = re.compile(r'(?P<source>.+?)\s\([^()]*\)\s(?P<target>.+)')
INTERACTION_NAMES = ('name', 'sharedname')
_TELLING = {*WEIGHTS, *LABEL_NAMES, 'split'}


def named_ends(table: Table) -> list[list[int]]:
    """The surest pair of names, or else each way to pair a source with a target."""
    roles = [role(name) for name in table.header or ()]
    pairs = [pair for pair in PAIRS if {*pair} <= {*roles}][:1]
    pairs = pairs or [*product(SOURCES & {*roles}, TARGETS & {*roles})]
    return [[roles.index(name) for name in pair] for pair in pairs]


def edge_table(
    rows: Rows, header: bool | None, keys: Iterable[Key | None], ids: Texts | None
) -> Table:
    """`keys` are columns that the user named, and `ids` the likely nodes."""
    if header is None and rows.sample and _is_no_edge(rows, ids):
        table = rows.table(1, None)
        table.warnings[0] += f'. If it is an edge, pass {option("edges_header", False)}'
        return table
    later, words = rows.sample[min(len(rows.sample) // 2, 10) :], _words(keys)
    numeric_ids = all(is_number(cell) for row in later for cell in row[:2])
    weighted = all(len(row) > 2 and is_number(row[2]) for row in later)

    def is_edge(n: int, row: Row) -> bool | None:
        if len(row) > rows.width or weighted and not all(map(is_number, row[2:3])):
            return False
        if ids is not None:
            known = find(pa.array(row[:2], ids.type), ids) >= 0
            return any(known) or all(map(is_number, row))
        if numeric_ids or weighted:
            return weighted and len(row) > 2 or all(map(is_number, row[:2]))
        return rows.recurs(n, row) or None

    def is_named(n: int | None, row: Row) -> bool:
        roles = set(map(role, row))
        if (
            roles & {*INTERACTION_NAMES}
            and n is not None
            and _has_interaction(rows, n + 1)
        ):
            return True
        named = words & roles or roles & SOURCES and roles & TARGETS
        if not named or n is None:
            return bool(named)
        # Names that come again as a whole row are no evidence of an edge.
        only_words = not any(map(is_number, row))
        return not is_edge(n, row) or (only_words and rows.repeats(n))

    return _only_once(_begin(rows, header, 'edges_header', is_named, is_edge))


def as_trained(rows: Rows, header: bool | None, names: Iterable[str]) -> bool | None:
    """Training's word on a header, unless the top of these rows speaks against it."""
    top = {role(cell) for _, row in rows.top[:2] for cell in row}
    if header:
        return True if top & {*map(role, names)} - {''} else None
    return None if top & {*ID_NAMES} or top & SOURCES and top & TARGETS else header


def has_no_edges(rows: Rows) -> bool:
    roles = {role(cell) for row in rows.sample for cell in row}
    has_header = bool(roles & SOURCES and roles & TARGETS)
    return len(rows) == 0 or (len(rows) == 1 and has_header)


def node_table(
    rows: Rows, header: bool | None, keys: Iterable[Key | None], ids: Texts | None
) -> Table:
    body, words = rows.sample[len(rows.sample) // 2 :], _words(keys)
    numeric = [
        column
        for column in range(rows.width)
        if sum(is_number(cell) for row in body for cell in row[column : column + 1])
        > len(body) / 2
    ]
    numeric = [column for column in numeric if column] or numeric

    def is_node(n: int, row: Row) -> bool:
        if len(row) < rows.width - 1:
            return False
        if ids is not None and find(pa.array(row[:1], ids.type), ids)[0] >= 0:
            return True
        if numeric:
            return any(
                column < len(row) and is_number(row[column]) for column in numeric
            )
        return rows.recurs(n, row[1:]) or n > 0 and len(rows.sample[n - 1]) == len(row)

    def is_named(n: int | None, row: Row) -> bool:
        roles = [*map(role, row)]
        usual = roles[0] in (*ID_NAMES, 'name') or {*roles} & {*ID_NAMES}
        return len(row) >= rows.width - (not usual) and bool(usual or words & {*roles})

    return _only_once(_begin(rows, header, 'nodes_header', is_named, is_node))


def _begin(
    rows: Rows,
    header: bool | None,
    argument: str,
    is_named: Callable[[int | None, Row], bool],
    is_data: Callable[[int, Row], bool | None],
) -> Table:
    """The header is a row with telling names, or else the one above the first data."""
    above = None
    for n, row in rows.top:
        if rows.lacks_first_name(n):
            row.insert(0, '')
        if header is not False and (is_named(n, row) or _is_default_header(rows, n)):
            if (
                len(row) < rows.width
                and rows.sample[n + 1 : n + 2]
                and _is_numbered(rows, n)
            ):
                problem = (
                    'the header is one name short. Name the column of row numbers.'
                )
                rows.fail(problem, rows.numbers[n])
            return rows.table(n + 1, row)
        verdict = is_data(n, row)
        if verdict is None and header is None:
            if any(is_named(*other) for other in rows.top):
                continue
            rows.fail(
                f'cannot tell if {short(rows.sep.join(row))!r} is a header or data. '
                f'Pass {option(argument, True)} or {option(argument, False)}.',
                rows.numbers[n],
            )
        if verdict is not False:
            break
        above = n if len(row) == rows.width else above
    else:
        n, above = rows.top[0][0] if rows.top else 0, None

    if above is not None and header is False:
        return rows.table(above, None)
    if above is not None and not all(map(is_number, rows.sample[above])):
        table = rows.table(above + 1, rows.sample[above])
        note = f'took line {rows.numbers[above]} of {Path(rows.name).name} as a header'
        # A word above a column of numbers is no guess.
        is_sure = header or any(
            not is_number(name) and np.isfinite(table.floats(column)).mean() > 0.9
            for column, name in enumerate(rows.sample[above])
        )
        if is_sure:
            table.notes.append(note)
        else:
            table.warnings.append(
                f'{note}. If it is data, pass {option(argument, False)}'
            )
        return table
    if header:
        return rows.table(n + 1, rows.sample[n] if rows.sample else None)
    for remark in rows.remarks_above(n) if header is None and rows.sample else ():
        telling = _TELLING & {*map(role, remark)} and not any(map(is_number, remark))
        if len(remark) == rows.width > 0 and (is_named(None, remark) or telling):
            return rows.table(n, remark)
    return rows.table(n, None)


def _only_once(table: Table) -> Table:
    """Refuse a header that comes again, as in files that were joined."""
    if table.header is None or all(map(is_number, filter(None, table.header))):
        return table
    column = next(n for n, name in enumerate(table.header) if name)
    for row in table.rows_with(column, table.header[column]):
        cells = (table.cell(row, n) for n in range(table.width))
        if all(cell == short(name) for cell, name in zip(cells, table.header)):
            table.fail('the header comes again. Remove this row.', row)
    return table


def _has_interaction(rows: Rows, n: int) -> bool:
    return any(
        INTERACTION.fullmatch(cell) for row in rows.sample[n : n + 1] for cell in row
    )


def _words(keys: Iterable[Key | None]) -> set[str]:
    return {role(str(key)) for key in keys if key and not is_number(str(key))} - {''}


def _is_default_header(rows: Rows, n: int) -> bool:
    """pandas leaves the index without a name, and numbers nameless columns."""
    row, below = rows.sample[n], rows.sample[n + 1 :]
    if row == [*map(str, range(rows.width))]:
        return bool(below) and not any(is_number(other[0]) for other in below)
    is_whole = len(row) >= max(rows.width, 3)  # blank cells may end the rows below
    return row[0] in ('', 'Unnamed: 0') and all(row[1:]) and is_whole


def _is_numbered(rows: Rows, n: int) -> bool:
    below = rows.sample[n + 1 : n + MAX_TITLE_ROWS]
    return len(below) > 1 and all(row[0] == str(k) for k, row in enumerate(below, 1))


def _is_no_edge(rows: Rows, ids: Texts | None) -> bool:
    """Whether a first row of numbers names the columns, or gives the graph's size.

    Either is also an edge, so the rest of the table has to rule out one reading.
    """
    first = rows.sample[0]
    if len(rows) < 2 or len(first) < 2 or not all(map(str.isdecimal, first)):
        return False
    if not is_number(rows.sample[1][0]):
        return False
    # Those who separate by spaces, or write comments, do not do it with pandas.
    may_name = first == [*map(str, range(rows.width))]
    may_name = may_name and rows.sep != ' ' and not rows.comments
    may_count = len({*first[:-1]}) == 1 and int(first[-1]) == len(rows) - 1
    if not (may_name or may_count):
        return False
    ends, names = rows.table(1, None).encoded([0, 1])
    nodes = names.to_pylist()
    if not may_name and not all(
        n.isdecimal() and int(n) <= int(first[0]) for n in nodes
    ):
        return False
    own = pa.array(first[:2], names.type)
    if ids is not None and (find(names, ids) < 0).any():
        ids = None  # which were only likely
    if ids is not None and (find(own, ids) < 0).any():
        return True
    if may_name:
        alone = ids is not None and len(nodes) < len(ids) == len({*nodes, *first[:2]})
        verdict = False if alone else _is_redundant(ends, find(own, names), len(nodes))
    else:
        beyond = max(map(int, first)) > max(map(int, nodes)) + 1
        verdict = True if beyond and len(nodes) == int(first[0]) else None
    if verdict is None:
        _ask(rows, 'name the columns' if may_name else 'count the nodes and edges')
    return verdict


def _is_redundant(ends: np.ndarray, edge: np.ndarray, size: int) -> bool | None:
    """True if the other edges are whole without this one, and False if they need it."""
    a, b = np.where(edge < 0, [size, size + 1], edge)
    source, target = ends.astype(np.int64)
    forth, back = source * (size + 2) + target, target * (size + 2) + source
    unpaired = np.setdiff1d(back, forth).tolist()
    own = a * (size + 2) + b
    if unpaired == [own]:
        return False
    is_sole_repeat = own in forth and len(np.unique(forth)) == len(forth)
    return True if not unpaired or is_sole_repeat else None


def _ask(rows: Rows, other: str) -> NoReturn:
    rows.fail(
        f'this may {other}, or be an edge. Pass {option("edges_header", True)} or '
        f'{option("edges_header", False)}.',
        rows.numbers[0],
    )
