"""A table of nodes: which columns are its id, its features, its label and its split."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_dagnn.data.cells import Texts, find, look_alikes, where
from pyg_dagnn.data.headers import ID_NAMES, LABEL_NAMES
from pyg_dagnn.data.messages import brief, option
from pyg_dagnn.data.table import Key, Table

UNLABELLED = ('NA', 'N/A', '#N/A', '<NA>', 'nan', 'NaN', 'NULL', 'null', 'None')
_PERHAPS_UNLABELLED = {'-1', '-1.0', '?', 'unknown', *map(str.casefold, UNLABELLED)}
SPLITS = {'': 0, 'train': 1, 'training': 1, 'test': 3, 'testing': 3}
SPLITS |= dict.fromkeys(('val', 'valid', 'validation', 'dev'), 2)
SPLITS |= dict.fromkeys(map(str.casefold, UNLABELLED), 0)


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


def id_column(table: Table, wanted: Texts) -> int:
    """The column that holds the nodes which the edges name."""

    def fits(column: int) -> bool:
        ids = table.text(column)
        return len(pc.unique(ids)) == len(ids) and -1 not in find(wanted, ids)

    named, numbered = table.named(ID_NAMES), table.has_row_names or table.counts_rows
    if named == 0 or named is None and not numbered and fits(0):
        return 0
    if named is not None and (numbered or not fits(0)):
        return named if fits(named) or not fits(0) else 0
    found = list(filter(fits, range(table.width)))
    if any(not table.text(other).equals(table.text(found[0])) for other in found[1:]):
        names = brief([table.names[c] or 'the row numbers' for c in found], 3)
        table.fail(f'the ids could be any of: {names}. Name them with {option("id")}.')
    return found[-1] if found else int(table.has_row_names and table.counts_rows)


def read_ids(table: Table, column: int) -> Texts:
    ids = table.text(column)
    for row in where(pc.equal(ids, ''))[:1]:
        table.fail('the id is empty.', row, column)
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
    first = table.has_row_names or table.counts_rows and table.names[0] == 'index'
    features = [column for column in range(first, table.width) if column not in taken]
    return Columns(table.names, table.header is not None, id, features, answers)


def trained_id(table: Table, trained: Columns) -> int | None:
    """The column that held the ids in training, if this table has it."""
    if not table.header:
        return _kept(table, trained, 0).index(trained.id)
    name, names = trained.names[trained.id], [n.casefold() for n in table.names]
    return names.index(name.casefold()) if name and name.casefold() in names else None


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
        skip = int(table.has_row_names and id != 0)
        kept = _kept(table, trained, skip)
        features = [kept.index(column) + skip for column in trained.features]
        answers = [kept.index(c) + skip if c in kept else None for c in trained.answers]
    present: list[Any] = [*takewhile(lambda column: column is not None, answers)]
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
    values = [unlabelled] if isinstance(unlabelled, str) else unlabelled
    missing = labels.isin(UNLABELLED if values is None else [*map(str, values)]) & (
        labels != ''
    )
    notes = []
    if missing.any():
        notes.append(
            f'took {missing.sum():,} labels of {brief(sorted({*labels[missing]}))} as '
            f'unlabelled; {option("unlabelled", "")} keeps them'
        )
    return labels.mask(missing, ''), notes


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
