"""Where a table begins: past any title, and with or without a header."""

from collections.abc import Callable, Iterable
from itertools import product

import pyarrow as pa

from pyg_dagnn.data.cells import Texts, find, is_number
from pyg_dagnn.data.messages import option, short
from pyg_dagnn.data.sources.rows import MAX_TITLE_ROWS, Row, Rows
from pyg_dagnn.data.table import Key, Table, role


def _names(stems: str, paired: str, others: str) -> list[str]:
    tails = ('id', 'node', 'nodeid', 'name', 'vertex')
    joined = [s + t for t, s in product(tails, (stems + ' ' + paired).split())]
    return [*stems.split(), *joined, *others.split()]


# In `role`'s form, the surest first. A bare `start` or `end` may be a time.
SOURCES = _names('source src from', 'start', 'node1 id1 citing origin subject head u')
TARGETS = _names(
    'target dst to dest destination', 'end', 'node2 id2 cited object tail v'
)
ID_NAMES = ('id', 'nodeid', 'node')
LABEL_NAMES = ('label', 'class')


def edge_table(
    rows: Rows, header: bool | None, keys: Iterable[Key | None], ids: Texts | None
) -> Table:
    """`keys` are columns that the user named, and `ids` the likely nodes."""
    later, words = rows.sample[min(len(rows.sample) // 2, 10) :], _words(keys)
    numeric_ids = all(is_number(cell) for row in later for cell in row[:2])
    weighted = all(len(row) > 2 and is_number(row[2]) for row in later)

    def is_edge(n: int, row: Row) -> bool | None:
        if len(row) > rows.width or weighted and not all(map(is_number, row[2:3])):
            return False
        if header is None and n == 0 and _gives_sizes(rows):
            return False
        if ids is not None:
            known = find(pa.array(row[:2], ids.type), ids) >= 0
            return any(known) or all(map(is_number, row))
        if numeric_ids or weighted:
            return weighted and len(row) > 2 or all(map(is_number, row[:2]))
        return rows.recurs(n, row) or None

    def is_named(n: int | None, row: Row) -> bool:
        roles = set(map(role, row))
        named = words & roles or roles & {*SOURCES} and roles & {*TARGETS}
        if not named or n is None:
            return bool(named)
        # Names that come again as a whole row are no evidence of an edge.
        only_words = not any(map(is_number, row))
        return not is_edge(n, row) or (only_words and rows.repeats(n))

    return _only_once(_begin(rows, header, 'edges_header', is_named, is_edge))


def has_no_edges(rows: Rows) -> bool:
    roles = {role(cell) for row in rows.sample for cell in row}
    has_header = bool(roles & {*SOURCES} and roles & {*TARGETS})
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
        table.notes.append(f'took line {rows.numbers[above]} as a header')
        return table
    if header:
        return rows.table(n + 1, rows.sample[n] if rows.sample else None)
    remark = rows.remark_above(n) if rows.sample else []
    named = header is None and len(remark) == rows.width > 0 and is_named(None, remark)
    return rows.table(n, remark if named else None)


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


def _words(keys: Iterable[Key | None]) -> set[str]:
    return {role(str(key)) for key in keys if key and not is_number(str(key))} - {''}


def _is_default_header(rows: Rows, n: int) -> bool:
    """pandas leaves the index without a name, and numbers nameless columns."""
    row, below = rows.sample[n], rows.sample[n + 1 :]
    if row == [*map(str, range(rows.width))]:
        return bool(below) and not any(is_number(other[0]) for other in below)
    return row[0] in ('', 'Unnamed: 0') and all(row[1:]) and len(row) == rows.width > 2


def _is_numbered(rows: Rows, n: int) -> bool:
    below = rows.sample[n + 1 : n + MAX_TITLE_ROWS]
    return len(below) > 1 and all(row[0] == str(k) for k, row in enumerate(below, 1))


def _gives_sizes(rows: Rows) -> bool:
    """Whether the first row counts the nodes and then the edges."""
    first = rows.sample[0]
    if not all(map(str.isdecimal, first)) or len({*first[:-1]}) > 1:
        return False
    if int(first[-1]) != len(rows) - 1 or len(rows) < 2:
        return False
    ids = rows.table(1, None).encoded([0, 1])[1].to_pylist()
    if not all(name.isdecimal() and int(name) <= int(first[0]) for name in ids):
        return False
    sources = [int(row[0]) for row in rows.sample]
    in_order = sources == sorted(sources, reverse=True)  # as in a path that counts down
    if len(ids) != int(first[0]) or {*first} <= {*ids} or in_order:
        rows.fail(
            'this may count the nodes and edges, or be an edge. Pass '
            f'{option("edges_header", True)} or {option("edges_header", False)}.',
            rows.numbers[0],
        )
    return True
