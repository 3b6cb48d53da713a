"""A table of nodes: which columns are its id, its features, its label and its split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_dagnn.data.cells import MISSING, Texts, find, is_number, look_alikes, where
from pyg_dagnn.data.messages import brief, option
from pyg_dagnn.data.sources.headers import ID_NAMES, LABEL_NAMES
from pyg_dagnn.data.table import Key, Table

_PERHAPS_UNLABELLED = {'-1', '-1.0', '?', 'unknown', *map(str.casefold, MISSING)}
SPLITS = {'': 0, 'train': 1, 'training': 1, 'test': 3, 'testing': 3}
SPLITS |= dict.fromkeys(('val', 'valid', 'validation', 'dev'), 2)
SPLITS |= dict.fromkeys(map(str.casefold, MISSING), 0)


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


@dataclass(frozen=True)
class Layout(Columns):
    """With all else that it takes to read other tables as these were read."""

    reading: dict[str, Key | bool]  # the options
    taken: dict[str, str]  # the edges' columns, by role


def given_id(table: Table, id: Key | None, trained: Columns | None) -> int | None:
    """The column of ids by the user's flag, or by the name that it had in training."""
    if id is not None:
        return table.column(id, 'id')
    if trained is None:
        return None
    if not table.header:
        kept = _kept(table, trained, 0)
        return kept.index(trained.id) if trained.id in kept else None
    name = trained.names[trained.id].casefold()
    names = [other.casefold() for other in table.names]
    return names.index(name) if name and name in names else None


def likely_ids(table: Table, column: int | None) -> Texts:
    """Enough to tell an edge from a header, before the column of ids is settled."""
    if column is None:
        column = table.named(ID_NAMES)
    if column is not None:
        return table.text(column)
    numbered = table.row_names and table.counts_rows
    return table.encoded(
        range(min(table.row_names + 1, table.width) if numbered else 1)
    )[1]


def first_number(table: Table, column: int | None) -> int:
    """Whether the nodes count from 0 or from 1, which a matrix cannot say."""
    if column is None:
        column = table.named(ID_NAMES)
    if column is None:
        column = 0
        if 0 < table.row_names < table.width and table.counts_rows:
            size = len(table.frame)
            numbers = pa.array(map(str, range(size + 1)), pa.large_string())
            if any(
                holds(table, table.row_names, numbers[n : n + size]) for n in (0, 1)
            ):
                column = table.row_names
    return 0 if len(table.rows_with(column, '0')) else 1


def find_id(
    table: Table, nodes: Texts, ends: Texts, others: Sequence[Key | None]
) -> tuple[Table, int]:
    """The column of ids, by its name or else by its content.

    `nodes` are all that the edges' source declares, and `ends` those that have edges.
    The table gains a column if the ids are its row numbers.
    """
    named, first = table.named(ID_NAMES), table.row_names
    if named is not None:
        if (
            named > first
            and not holds(table, named, ends)
            and holds(table, first, ends)
        ):
            table.notes.append(
                f'took {table.names[first]} as the id, since the edges do not name '
                f'the nodes by {table.names[named]}'
            )
            return table, first
        return table, named

    taken = {table.named(LABEL_NAMES), *map(table.find, others)}
    free = [column for column in range(table.width) if column not in taken]
    if not (first or table.counts_rows) and 0 in free and holds(table, 0, ends):
        return table, 0
    found = [column for column in free if holds(table, column, nodes)]
    found = found or [column for column in free if holds(table, column, ends)]
    if any(not table.text(other).equals(table.text(found[0])) for other in found[1:]):
        names = brief([table.names[c] or 'the row numbers' for c in found], 3)
        table.fail(f'the ids could be any of: {names}. Name them with {option("id")}.')
    if found:
        return table, found[-1]
    if 0 not in free and table.header:
        numbered = table.with_row_numbers()
        numbered.notes.append('took the row numbers, from 0, as the ids')
        return numbered, 0
    return table, first if table.counts_rows and first < table.width else 0


def holds(table: Table, column: int, nodes: Texts) -> bool:
    """Whether a column has each of these nodes, and no cell twice."""
    ids = table.text(column)
    return len(pc.unique(ids)) == len(ids) and -1 not in find(nodes, ids)


def read_ids(table: Table, column: int) -> Texts:
    ids = table.text(column)
    table.check_digits(column, ids)
    for row in where(pc.equal(ids, ''))[:1]:
        table.fail('the id is empty.', row, column)
    if len(pc.unique(ids)) == len(ids):
        return ids
    first = np.asarray(pc.index_in(ids, ids))
    for row in np.flatnonzero(first != np.arange(len(ids)))[:1]:
        problem = (
            f'the id {table.cell(row, column)!r} is also on {table.place(first[row])}.'
        )
        table.fail(problem, row, column)
    return ids


def choose_columns(
    table: Table, id: int, label: Key | None, split: Key | None, ignore: Sequence[Key]
) -> Columns:
    answer = table.named(LABEL_NAMES) if label is None else table.column(label, 'label')
    answers = [] if answer is None else [answer]
    if split is not None:
        if not answers:
            table.fail(
                f'a split needs labels. Name their column with {option("label")}.'
            )
        answers.append(table.column(split, 'split'))
    if len({id, *answers}) <= len(answers):
        table.fail(
            'the id, the label and the split must be different columns. '
            f'Name the id with {option("id")}.'
        )
    _check_names(table)
    taken = {id, *answers, *(table.column(key, 'ignore') for key in ignore)}
    first = table.row_names
    if table.counts_rows and table.names[0] == 'index':  # what `reset_index` leaves
        first = 1
    features = [column for column in range(first, table.width) if column not in taken]
    return Columns(table.names, table.header is not None, id, features, answers)


def match_columns(table: Table, id: int, trained: Columns) -> Columns:
    """The columns of a model's features: by name, or by position without headers."""
    if table.header and trained.header:
        _check_names(table)
        position = {name.casefold(): n for n, name in enumerate(table.header)}
        wanted = trained.feature_names
        if missing := [name for name in wanted if name.casefold() not in position]:
            table.fail(f'the model needs features that are missing: {brief(missing)}.')
        features = [position[name.casefold()] for name in wanted]
        answers = [position.get(trained.names[c].casefold()) for c in trained.answers]
    else:
        skip = table.row_names if id >= table.row_names else 0
        kept = _kept(table, trained, skip)
        features = [kept.index(column) + skip for column in trained.features]
        answers = [kept.index(c) + skip if c in kept else None for c in trained.answers]
    present = [c for c in takewhile(lambda c: c is not None, answers) if c is not None]
    return Columns(table.names, table.header is not None, id, features, present)


def _kept(table: Table, trained: Columns, skip: int) -> list[int]:
    """The trained columns that a table of this width still has."""
    kept, width = list(range(len(trained.names))), table.width - skip
    if trained.names[0] == '' and trained.id != 0:
        kept.remove(0)
    for answer in reversed(trained.answers):
        if width < len(kept):
            kept.remove(answer)
    if width != len(kept):
        table.fail(
            f'{width} columns, but the model was trained on {len(trained.names)}. '
            'Without a header on both tables, columns are matched by position.'
        )
    return kept


def read_labels(
    table: Table, column: int, unlabelled: Sequence[str] | None
) -> tuple[pd.Series, list[str]]:
    """Each row's label, blank if it has none, and notes on what was taken for none."""
    labels = pd.Series(table.text(column).to_pylist(), dtype=object)
    if unlabelled is None:
        _ask_of_a_class_like_a_blank(table, column, labels)
    values = [unlabelled] if isinstance(unlabelled, str) else unlabelled
    missing = labels.isin(MISSING if values is None else [*map(str, values)]) & (
        labels != ''
    )
    notes = []
    if missing.any():
        notes.append(
            f'took {missing.sum():,} labels of {brief(sorted({*labels[missing]}))} as '
            f'unlabelled; {option("unlabelled", "")} keeps them'
        )
    return _in_one_spelling(labels.mask(missing, '')), notes


def _ask_of_a_class_like_a_blank(table: Table, column: int, labels: pd.Series) -> None:
    """`None` may stand beside `Mild` and `Severe`, and `NA` beside `EU` and `AS`."""
    found = {*labels}
    classes = found - {'', *MISSING}
    has_words = not all(
        is_number(name) or name.casefold() in ('true', 'false') for name in classes
    )
    has_codes = any(re.fullmatch('[A-Z]{2}', name) for name in classes)
    for word, is_doubtful in ('None', has_words), ('NA', has_codes):
        if word in found and is_doubtful:
            table.fail(
                f'is {word!r} a class? If so, pass {option("unlabelled", "")}, and if '
                f'it means no label, {option("unlabelled", word)}.',
                int((labels == word).argmax()),
                column,
            )


def _in_one_spelling(labels: pd.Series) -> pd.Series:
    """`1.0` beside `1`, or `TRUE` beside `True`, is the same label."""
    chosen: dict[str, str] = {}
    spelling = {}
    for label in sorted({*labels}, key=lambda label: (len(label), label)):
        truth = label.casefold() in ('true', 'false')
        key = label.casefold() if truth else re.sub(r'^(-?\d+)\.0{1,2}$', r'\1', label)
        spelling[label] = chosen.setdefault(key, label)
    return (
        labels if len(chosen) == len(spelling) else labels.map(spelling).astype(object)
    )


def read_classes(
    table: Table, column: int, labels: pd.Series
) -> tuple[np.ndarray, list[str], list[str]]:
    """Each row's class or -1, the names of the classes, and notes on odd ones."""
    names = sorted({*labels} - {''})
    if len(names) < 2:
        found = f'every label is {names[0]!r}' if names else 'no node has a label'
        row = np.where(labels != '', table.frame.index, np.inf).argmin()
        table.fail(f'{found}, but two classes are needed.', int(row), column)
    notes = [
        f'kept apart classes that look alike: {brief(group)}'
        for group in look_alikes(pa.array(names))
    ] + [
        f'kept {name} as a class; {option("unlabelled", name)} makes it unlabelled'
        for name in names
        if name.casefold() in _PERHAPS_UNLABELLED
    ]
    if mixes := [name for name in names if re.search(r'\w[;|] ?\w|\w,\w', name)]:
        notes.append(f'took each mix of labels as one class: {brief(mixes, 3)}')
    return pd.Index(names, object).get_indexer(labels).astype(np.int64), names, notes


def read_split(table: Table, column: int) -> dict[str, np.ndarray]:
    """The three masks, by their names in PyG."""
    split = np.array(
        [SPLITS.get(t.casefold(), -1) for t in table.text(column).to_pylist()]
    )
    for row in np.flatnonzero(split < 0)[:1]:
        table.fail(
            f'{table.cell(row, column)!r} is not train, val, test or blank.',
            row,
            column,
        )
    names = enumerate(('train', 'val', 'test'), 1)
    return {f'{name}_mask': split == code for code, name in names}


def _check_names(table: Table) -> None:
    folded = pd.Index([name.casefold() for name in table.names], object)
    for column in np.flatnonzero(folded.duplicated())[:1]:
        table.fail('another column has this name.', None, column)
