"""Matrices, whose row i and column j is the edge from i to j."""

import io
import re
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from pyg_dagnn.data.sources import packing
from pyg_dagnn.data.sources.graphs import Graph
from pyg_dagnn.data.table import Table

Matrix: TypeAlias = np.ndarray | scipy.sparse.sparray | scipy.sparse.spmatrix
MARKET = re.compile(rb'(\xef\xbb\xbf)?\s*%+\s*MatrixMarket', re.IGNORECASE)


def npz(name: str, content: bytes, first: int) -> Graph:
    return from_matrix(name, scipy.sparse.load_npz(packing.archive(content)), first)


def market(name: str, content: bytes, first: int, counts: bool) -> Graph:
    """Some collections write the banner with one percent sign, and SciPy needs two."""
    content = MARKET.sub(b'%%MatrixMarket', content, count=1)
    matrix = scipy.io.mmread(io.BytesIO(content))
    repeats = 0
    if b'pattern' in content[: content.find(b'\n')].lower():  # it has no weights
        entries = matrix.nnz
        matrix.sum_duplicates()
        if not counts:
            matrix.data[:] = 1
        repeats = entries - matrix.nnz
    graph = from_matrix(name, matrix, first)
    if repeats:
        graph.edges.notes.append(f'merged {repeats:,} repeated entries')
    return graph


def matlab(name: str, content: bytes, first: int) -> Graph:
    file = io.BytesIO(content)
    found = [v for v in scipy.io.whosmat(file) if len(v[1]) == 2 and min(v[1]) > 1]
    squares = [v for v in found if v[1][0] == v[1][1]]
    found = squares or found
    if len(found) != 1:
        raise ValueError(f'it must hold one square matrix, but has {len(found)}')
    variable, (rows, columns), kind = found[0]
    if kind != 'sparse':
        packing.check_size(8 * rows * columns)
    matrix = scipy.io.loadmat(file, variable_names=[variable])[variable]
    return from_matrix(name, matrix, first)


def from_matrix(name: str, matrix: Matrix, ids: int | list[str]) -> Graph:
    """`ids` are the number of the first node, or the names: those of the rows, and then
    those of the columns if they are other nodes."""
    rows, columns = matrix.shape
    packing.check_size(8 * (rows + columns))
    matrix = scipy.sparse.csr_array(matrix)
    if np.iscomplexobj(matrix):
        raise ValueError('complex numbers are not weights')
    square = rows == columns and (isinstance(ids, int) or len(ids) == rows)
    directed = square and (matrix != matrix.T).nnz > 0
    if square and not directed:
        matrix = scipy.sparse.triu(matrix)
    if isinstance(ids, int):
        sides = [('', rows)] if square else [('r', rows), ('c', columns)]
        ids = [f'{side}{n + ids}' for side, count in sides for n in range(count)]

    entries, names = matrix.tocoo(), pd.array(ids, 'string[pyarrow]')
    edges = pd.DataFrame({'source': names[entries.row]})
    edges['target'] = names[entries.col if square else entries.col + rows]
    if (entries.data != 1).any():
        edges['weight'] = entries.data
    nodes = Table.of(name, pd.DataFrame({'node': names}), index=False)
    return Graph(Table.of(name, edges, index=False), nodes, bool(directed), True)
