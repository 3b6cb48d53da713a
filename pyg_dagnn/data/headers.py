"""Where a text table begins: past any title, and with or without a header."""

import re
from collections.abc import Callable, Iterable
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from pyg_dagnn.data.cells import Texts, find, is_number
from pyg_dagnn.data.messages import option, short
from pyg_dagnn.data.table import Key, Table, role
from pyg_dagnn.data.text import MAX_TITLE_ROWS, Text

Row = list[str]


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
    text: Text, header: bool | None, keys: Iterable[Key | None], ids: Texts | None
) -> Table:
    """`keys` are columns that the user named, and `ids` the likely nodes."""
    later, words = text.sample[min(len(text.sample) // 2, 10) :], _words(keys)
    numeric_ids = all(is_number(cell) for row in later for cell in row[:2])
    weighted = all(len(row) > 2 and is_number(row[2]) for row in later)

    def is_edge(n: int, row: Row) -> bool | None:
        if len(row) > text.width or weighted and not all(map(is_number, row[2:3])):
            return False
        if header is None and n == 0 and _gives_sizes(text):
            return False
        if ids is not None:
            known = find(pa.array(row[:2], ids.type), ids) >= 0
            return any(known) or all(map(is_number, row))
        if numeric_ids or weighted:
            return weighted and len(row) > 2 or all(map(is_number, row[:2]))
        return _recurs(text, n, row) or None

    def is_named(n: int | None, row: Row) -> bool:
        roles = set(map(role, row))
        named = words & roles or roles & {*SOURCES} and roles & {*TARGETS}
        return bool(named) and (n is None or not is_edge(n, row))

    return _begin(text, header, 'edges_header', is_named, is_edge)


def has_no_edges(text: Text) -> bool:
    roles = {role(cell) for row in text.sample for cell in row}
    return len(text.sample) <= bool(roles & {*SOURCES} and roles & {*TARGETS})


def node_table(
    text: Text, header: bool | None, keys: Iterable[Key | None], ids: Texts | None
) -> Table:
    body, words = text.sample[len(text.sample) // 2 :], _words(keys)
    numeric = [
        column
        for column in range(text.width)
        if sum(is_number(cell) for row in body for cell in row[column : column + 1])
        > len(body) / 2
    ]
    numeric = [column for column in numeric if column] or numeric

    def is_node(n: int, row: Row) -> bool:
        if len(row) < text.width - 1:
            return False
        if ids is not None and find(pa.array(row[:1], ids.type), ids)[0] >= 0:
            return True
        if numeric:
            return any(
                column < len(row) and is_number(row[column]) for column in numeric
            )
        return (
            _recurs(text, n, row[1:]) or n > 0 and len(text.sample[n - 1]) == len(row)
        )

    def is_named(n: int | None, row: Row) -> bool:
        roles = [*map(role, row)]
        usual = roles[0] in (*ID_NAMES, 'name') or {*roles} & {*ID_NAMES}
        return len(row) >= text.width - (not usual) and bool(usual or words & {*roles})

    return _begin(text, header, 'nodes_header', is_named, is_node)


def _begin(
    text: Text,
    header: bool | None,
    argument: str,
    is_named: Callable[[int | None, Row], bool],
    is_data: Callable[[int, Row], bool | None],
) -> Table:
    """The header is a row with telling names, or else the one above the first data."""
    above = None
    for n, row in text.top:
        if _lacks_first_name(text, n):
            row.insert(0, '')
        if header is not False and (is_named(n, row) or _is_default_header(text, n)):
            if (
                len(row) < text.width
                and text.sample[n + 1 : n + 2]
                and _is_numbered(text, n)
            ):
                problem = (
                    'the header is one name short. Name the column of row numbers.'
                )
                text.fail(problem, text.numbers[n])
            return text.table(n + 1, row)
        verdict = is_data(n, row)
        if verdict is None and header is None:
            if any(is_named(*other) for other in text.top):
                continue
            text.fail(
                f'cannot tell if {short(text.sep.join(row))!r} is a header or data. '
                f'Pass {option(argument, True)} or {option(argument, False)}.',
                text.numbers[n],
            )
        if verdict is not False:
            break
        above = n if len(row) == text.width else above
    else:
        n, above = text.top[0][0] if text.top else 0, None

    if above is not None and header is False:
        return text.table(above, None)
    if above is not None and not all(map(is_number, text.sample[above])):
        table = text.table(above + 1, text.sample[above])
        table.notes.append(f'took line {text.numbers[above]} as a header')
        return table
    if header:
        return text.table(n + 1, text.sample[n] if text.sample else None)
    remark = text.split(
        text.comments.get(text.numbers[n] - 1, '') if text.sample else ''
    )
    named = header is None and len(remark) == text.width > 0 and is_named(None, remark)
    return text.table(n, remark if named else None)


def _words(keys: Iterable[Key | None]) -> set[str]:
    return {role(str(key)) for key in keys if key and not is_number(str(key))} - {''}


def _is_default_header(text: Text, n: int) -> bool:
    """pandas leaves the index without a name, and numbers nameless columns."""
    row, below = text.sample[n], text.sample[n + 1 :]
    if row == [*map(str, range(text.width))]:
        return bool(below) and not any(is_number(other[0]) for other in below)
    return row[0] in ('', 'Unnamed: 0') and all(row[1:]) and len(row) == text.width > 2


def _lacks_first_name(text: Text, n: int) -> bool:
    """R's `write.table` quotes its header and row names, and has no name for those."""
    texts, below = text.texts[n:], text.sample[n + 1 :]
    quoted = text.sep.join(f'"{cell}"' for cell in text.sample[n]) == texts[0].strip()
    longer = below and all(len(row) == len(text.sample[n]) + 1 for row in below)
    return bool(quoted and longer and all(line[0] == '"' for line in texts))


def _is_numbered(text: Text, n: int) -> bool:
    below = text.sample[n + 1 : n + MAX_TITLE_ROWS]
    return len(below) > 1 and all(row[0] == str(k) for k, row in enumerate(below, 1))


def _recurs(text: Text, n: int, cells: Row) -> bool:
    """Whether a later row holds one of these cells."""
    edge = rf'\s*"?\s*(^|$|{re.escape(text.sep)})\s*"?\s*'
    names = '|'.join(re.escape(cell) for cell in cells[:20] if cell)
    found = pc.match_substring_regex(text.rows[n + 1 :], f'{edge}({names}){edge}')
    return bool(names and pc.any(found).as_py())


def _gives_sizes(text: Text) -> bool:
    """Whether the first row counts the nodes and then the edges."""
    first = text.sample[0]
    if not all(map(str.isdecimal, first)) or len({*first[:-1]}) > 1:
        return False
    if int(first[-1]) != len(text.rows) - 1 or len(text.rows) < 2:
        return False
    ids = text.table(1, None).encoded([0, 1])[1].to_pylist()
    if not all(name.isdecimal() and int(name) <= int(first[0]) for name in ids):
        return False
    if len(ids) != int(first[0]) or {*first} <= {*ids}:
        text.fail(
            'this may count the nodes and edges, or be an edge. Pass '
            f'{option("edges_header", True)} or {option("edges_header", False)}.',
            text.numbers[0],
        )
    return True
