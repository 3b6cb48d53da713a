"""The node table: an id, numeric features, and perhaps a label and a split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyg_dagnn.data.cells import is_number, numbers
from pyg_dagnn.data.ids import id_order
from pyg_dagnn.data.table import Table, brief

Key = str | int
ID_NAMES = ('id', 'node', 'node_id', 'node id', 'nodeid', 'name')
LABEL_NAMES = ('label', 'class')
SPLITS = {'': 0, 'train': 1, 'training': 1, 'test': 3, 'testing': 3}
SPLITS |= dict.fromkeys(('val', 'valid', 'validation', 'dev'), 2)


@dataclass(frozen=True)
class Columns:
    """Where a table kept what, by position from 0, so that another can be matched."""

    names: list[str]
    header: bool
    id: int
    features: list[int]
    answers: list[int]  # the label and the split, which a later table may lack

    @property
    def feature_names(self) -> list[str]:
        return [self.names[column] for column in self.features]


class Nodes(NamedTuple):
    """Rows in the order of their ids."""

    ids: pd.Index
    x: np.ndarray
    labels: np.ndarray | None
    split: np.ndarray | None  # values of SPLITS


def find_header(
    table: Table, header: bool | None, names: Sequence[Key | None]
) -> list[str]:
    """Skip any title, and tell a header from a first node."""
    body = table.sample[len(table.sample) // 2 :]
    numeric = [
        column
        for column in range(1, table.width)
        if sum(is_number(row[column]) for row in body if column < len(row))
        > len(body) / 2
    ]
    words = {
        str(name).casefold() for name in names if name and not is_number(str(name))
    }
    full = [
        (n, row)
        for n, row in table.top()
        if len(row) >= table.width - 1 and len(row) > 1
    ]
    if header is not False:
        for n, row in full:
            cells = [cell.casefold() for cell in row]
            if words & set(cells) or cells[0] in ID_NAMES and len(row) >= table.width:
                return table.begin(n, True)
            if numeric and all(c < len(row) and is_number(row[c]) for c in numeric):
                break
    for at, (n, row) in enumerate(full):
        if any(column < len(row) and is_number(row[column]) for column in numeric):
            if at and header is not False:
                return table.begin(full[at - 1][0], True)
            return table.begin(n, bool(header) or header is None and not row[0])
    return table.begin(full[0][0] if full else 0, header is not False)


def choose_columns(
    table: Table,
    id: Key | None,
    label: Key | None,
    split: Key | None,
    ignore: Sequence[Key],
) -> Columns:
    id_column = 0 if id is None else table.column(id, '--id')
    answer = (
        table.named(LABEL_NAMES) if label is None else table.column(label, '--label')
    )
    answers = [] if answer is None else [answer]
    if split is not None:
        if not answers:
            table.fail('a split needs labels. Name their column with --label.')
        answers.append(table.column(split, '--split-column'))
    if len({id_column, *answers}) <= len(answers):
        table.fail(
            'the id, the label and the split must be different columns. The id is the '
            'first, unless --id names another.'
        )
    taken = {id_column, *answers, *(table.column(key, '--ignore') for key in ignore)}
    features = [column for column in range(table.width) if column not in taken]
    if not features:
        table.fail('no feature columns. `pyg-dagnn embed` makes features from edges.')
    _check_names(table)
    names = table.header or [f'column {n + 1}' for n in range(table.width)]
    return Columns(names, table.header is not None, id_column, features, answers)


def match_columns(table: Table, trained: Columns, id: Key | None) -> Columns:
    """The columns of a model's features: by name, or by position without headers."""
    if table.header and trained.header:
        _check_names(table)
        position = {name.casefold(): n for n, name in enumerate(table.header)}
        wanted = trained.feature_names
        if missing := [name for name in wanted if name.casefold() not in position]:
            table.fail(f'the model needs features that are missing: {brief(missing)}.')
        features = [position[name.casefold()] for name in wanted]
        id_column = position.get(trained.names[trained.id].casefold(), 0)
    else:
        kept = list(range(len(trained.names)))
        for answer in reversed(trained.answers):
            if table.width < len(kept):
                kept.remove(answer)
        if table.width != len(kept):
            table.fail(
                f'{table.width} columns, but the model was trained on '
                f'{len(trained.names)}. Without a header on both tables, columns are '
                'matched by position.'
            )
        features, id_column = (
            [kept.index(c) for c in trained.features],
            kept.index(trained.id),
        )
    if id is not None:
        id_column = table.column(id, '--id')
    return Columns(
        table.header or [''] * table.width, bool(table.header), id_column, features, []
    )


def read_nodes(table: Table, columns: Columns, dtype: np.dtype) -> Nodes:
    texts: list[list[np.ndarray]] = [[] for _ in range(1 + len(columns.answers))]
    blocks, line_blocks = [], []
    advice = ' Features must be numbers; leave a column out with --ignore.'
    for chunk in table.chunks():
        for parts, column in zip(texts, (columns.id, *columns.answers)):
            parts.append(chunk.text(column))
        blocks.append(numbers(table, chunk, columns.features, advice).astype(dtype))
        line_blocks.append(chunk.lines)
    (ids, *answers), lines = map(np.concatenate, texts), np.concatenate(line_blocks)

    for row in np.flatnonzero(ids == '')[:1]:
        table.fail('the id is empty.', lines[row], columns.id)
    for row in np.flatnonzero(pd.Index(ids, object).duplicated())[:1]:
        first = lines[np.argmax(ids == ids[row])]
        table.fail(
            f'the id {ids[row]!r} is also on line {first}.', lines[row], columns.id
        )

    order, labels, split = id_order(ids), None, None
    if answers:
        labels, classes = answers[0][order], set(answers[0]) - {''}
        if len(classes) < 2:
            found = (
                f'every label is {min(classes)!r}' if classes else 'no node has a label'
            )
            line = lines[np.argmax(answers[0] != '')]
            table.fail(
                f'{found}, but two classes are needed.', line, columns.answers[0]
            )
    if len(answers) > 1:
        split = np.array([SPLITS.get(text.casefold(), -1) for text in answers[1]])
        for row in np.flatnonzero(split < 0)[:1]:
            problem = f'{answers[1][row]!r} is not train, val, test or blank.'
            table.fail(problem, lines[row], columns.answers[1])
        split = split[order]
    return Nodes(
        pd.Index(ids[order], object), np.concatenate(blocks)[order], labels, split
    )


def _check_names(table: Table) -> None:
    folded = pd.Index([name.casefold() for name in table.header or ()], object)
    for column in np.flatnonzero(folded.duplicated())[:1]:
        table.fail(
            'another column has this name.', table.lines[table.start - 1], column
        )
