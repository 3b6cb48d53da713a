"""Each kind of file, through the library that owns its format, to tables."""

import bz2
import gzip
import importlib.util
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow.parquet
import scipy.io
import scipy.sparse

from pyg_dagnn.data.messages import brief, option
from pyg_dagnn.data.output import PARQUET
from pyg_dagnn.data.table import Table
from pyg_dagnn.data.text import Dialect, Text

MAX_BYTES = 2 << 30  # unpacked: some 150 million edges
Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | nx.Graph
_PACKED: dict[str, Any] = {'.gz': gzip.open, '.bz2': bz2.open, '.xz': lzma.open}
_DRAWING = ('viz', 'graphics')


class Graph(NamedTuple):
    edges: Table
    nodes: Table | None = None  # the ids, and then any attributes
    directed: bool | None = None  # if the format says


def load(source: Source, what: str, dialect: Dialect, first: int | None = None) -> Any:
    """A `Graph`, a `Table`, or `Text` whose header is yet to be found.

    `what` is 'edges' or 'nodes', and `first` the id of a matrix's first row, if known.
    """
    if isinstance(source, pd.DataFrame):
        return Table.of(what, source)
    if isinstance(source, nx.Graph):
        return from_networkx(what, source)
    if not isinstance(source, (str, os.PathLike)):
        kind = type(source).__name__
        raise TypeError(
            f'{what} takes a path, a DataFrame or a networkx graph, not {kind}.'
        )
    name, (suffix, content) = str(source), _unpacked(Path(source))
    file = io.BytesIO(content)
    with _reading(name, suffix):
        if suffix in ('.xlsx', '.npz'):
            _check_size(sum(f.file_size for f in zipfile.ZipFile(file).infolist()))
            file.seek(0)
        if suffix in ('.pkl', '.pickle', '.gpickle', '.pt'):
            raise ValueError('a pickle can run code. Save it as GraphML or Parquet')
        if suffix in PARQUET:
            about = pyarrow.parquet.read_metadata(file)
            groups = map(about.row_group, range(about.num_row_groups))
            _check_size(
                sum(g.total_byte_size + g.num_rows * g.num_columns for g in groups)
            )
            return Table.of(name, pd.read_parquet(file))
        if suffix in _GRAPHS:
            return from_networkx(name, _GRAPHS[suffix](file))
        if suffix == '.npz':
            return from_matrix(name, scipy.sparse.load_npz(file), first or 0)
        if content.startswith((b'%%MatrixMarket', b'MATLAB ')):
            matrix = scipy.io.mmread(file) if content[:1] == b'%' else _matlab(file)
            return from_matrix(name, matrix, 1 if first is None else first)
        if suffix == '.xlsx':
            content, dialect = _sheet(file, what), Dialect('\t', dialect.decimal, '')
    text = Text(name, content, dialect)
    with _reading(name, suffix):
        if suffix in ('.net', '.paj') and re.search(rb'(?im)^\*vertices', content):
            return from_networkx(name, _pajek(text.rows.to_pylist()))
        if suffix in ('.adjlist', '.sif'):
            graph = _neighbours(text, skip=suffix == '.sif')
        elif found := text.texts and re.match(r'[^{]*(\W)\{.*\}$', text.texts[0]):
            lines = [line.strip() for line in text.rows.to_pylist()]
            graph = nx.parse_edgelist(lines, None, found[1], nx.MultiDiGraph)
            if graph.number_of_edges() < len(lines):
                raise ValueError('a line is not an edge')
        else:
            return text
        return from_networkx(name, graph)._replace(directed=None)


def from_networkx(name: str, graph: nx.Graph) -> Graph:
    def table(
        keys: dict[str, list[Any]], rows: Any, default: str, *unused: str
    ) -> Table:
        extra = pd.DataFrame([graph.graph.get(default, {}) | row for row in rows])
        extra = extra.drop(columns=[*unused, *_DRAWING], errors='ignore')
        ids = pd.DataFrame(
            {key: [*map(str, v)] for key, v in keys.items()}, dtype=object
        )
        if 'node' in keys and all(type(node) is int for node in graph):
            ids = pd.DataFrame(keys)
        if 'label' in extra and [*map(str, extra['label'])] == [
            *map(str, ids.iloc[:, 0])
        ]:
            del extra['label']  # GEXF repeats the id
        if 'weight' in extra and 'source' in keys:
            extra['weight'] = extra['weight'].fillna(1)
        return Table.of(name, pd.concat([ids, extra], axis=1), index=False)

    edges = list(graph.edges(data=True))
    ends = {
        key: [edge[n] for edge in edges] for n, key in enumerate(['source', 'target'])
    }
    rows = [edge[2] for edge in edges]
    return Graph(
        table(ends, rows, 'edge_default', 'id', 'key', 'networkx_key'),
        table({'node': list(graph)}, graph.nodes.values(), 'node_default'),
        graph.is_directed(),
    )


def from_matrix(name: str, matrix: Any, ids: int | list[str]) -> Graph:
    """Row i, column j is the edge from i to j. `ids` are names, or the first number."""
    rows, columns = matrix.shape
    _check_size(8 * (rows + columns))
    matrix, square = scipy.sparse.csr_array(matrix), rows == columns
    if np.iscomplexobj(matrix):
        raise ValueError('complex numbers are not weights')
    directed = square and (matrix != matrix.T).nnz > 0
    edges = (scipy.sparse.triu(matrix) if square and not directed else matrix).tocoo()
    if isinstance(ids, int):
        sides = [('', rows)] if square else [('r', rows), ('c', columns)]
        ids = [f'{side}{n + ids}' for side, count in sides for n in range(count)]
    names = pd.array(ids, 'string[pyarrow]')
    frame = pd.DataFrame({'source': names[edges.row]})
    frame['target'] = names[edges.col + rows * (not square)]
    if (edges.data != 1).any():
        frame['weight'] = edges.data
    nodes = Table.of(name, pd.DataFrame({'node': names}), index=False)
    return Graph(Table.of(name, frame, index=False), nodes, bool(directed))


def _unpacked(path: Path) -> tuple[str, bytes]:
    """The suffix of what the file holds, and its bytes."""
    if path.exists() and not path.is_file():
        raise ValueError(f'{path}: not a regular file. A pipe may never end.')
    with path.open('rb') as file, _reading(str(path), suffix := path.suffix.lower()):
        inner, stream = Path(path.stem), _PACKED.get(suffix, lambda file: file)(file)
        if suffix == '.zip':
            archive = zipfile.ZipFile(file)
            names = [n for n in archive.namelist() if not re.search('^__MACOSX|/$', n)]
            if len(names) != 1:
                raise ValueError(f'it must hold one file, but has {brief(names) or 0}')
            inner, stream = Path(names[0]), archive.open(names[0])
        elif suffix not in _PACKED:
            inner = path
            _check_size(path.stat().st_size)
        _check_size(len(content := stream.read(MAX_BYTES + 1)))
    return inner.suffix.lower(), content


@contextmanager
def _reading(name: str, suffix: str) -> Iterator[None]:
    """Libraries raise all kinds of errors at a damaged file."""
    try:
        yield
    except (MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:
        cause = str(error).partition('\n')[0][:200].rstrip('.') or type(error).__name__
        raise ValueError(f'{name}: cannot read this {suffix} file: {cause}.') from error


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f'over the limit of {MAX_BYTES / 2**30:g} GiB when unpacked')


def _sheet(file: io.BytesIO, what: str) -> bytes:
    """As text, since sheets have titles and empty rows too."""
    if not importlib.util.find_spec('openpyxl'):
        raise ModuleNotFoundError('Reading .xlsx needs openpyxl: pip install openpyxl')
    book = pd.read_excel(file, None, header=None, dtype=str, keep_default_na=False)
    sheets = {name.casefold(): sheet for name, sheet in book.items() if sheet.size}
    if len(sheets) != 1 and what not in sheets:
        raise ValueError(f'it needs a single sheet, or one called {what!r}')
    sheet = sheets.get(what, next(iter(sheets.values())))
    return sheet.to_csv(sep='\t', header=False, index=False).encode()


def _matlab(file: io.BytesIO) -> Any:
    found = [v for v in scipy.io.whosmat(file) if len(v[1]) == 2 and min(v[1]) > 1]
    found = [v for v in found if v[1][0] == v[1][1]] or found
    if len(found) != 1:
        raise ValueError(f'it must hold one square matrix, but has {len(found)}')
    name, shape, kind = found[0]
    _check_size(0 if kind == 'sparse' else 8 * shape[0] * shape[1])
    return scipy.io.loadmat(file, variable_names=[name])[name]


def _gml(file: io.BytesIO) -> nx.Graph:
    """Nodes go by their labels, if each has its own."""
    graph = nx.parse_gml(file.read().decode(), label=None)
    labels = nx.get_node_attributes(graph, 'label')
    return nx.relabel_nodes(
        graph, labels if len({*labels.values()}) == len(graph) else {}
    )


def _pajek(lines: list[str]) -> nx.Graph:
    """networkx takes all that follows the first section of lines for more of it."""
    text = re.sub(r'(?im)^\*(arcs|edges).*\n(?=\*|\Z)', '', ''.join(lines))
    sections = re.findall(r'(?im)^\*(?!network|vertices)(\w+)', text)
    if [name.lower() for name in sections] not in ([], ['arcs'], ['edges'], ['matrix']):
        raise ValueError('it needs a single section of *Arcs, *Edges or *Matrix')
    graph = nx.parse_pajek(text)
    if len(graph) != int(re.findall(r'(?im)^\*vertices\s+(\d+)', text)[0]):
        raise ValueError('each vertex needs a line, with a label of its own')
    for row in graph.nodes.values():
        for key in 'id', 'x', 'y', 'shape':
            row.pop(key, None)
    return graph


def _neighbours(text: Text, skip: bool) -> nx.Graph:
    """A node and then its neighbours. In SIF, the kind of link comes between them."""
    lines = text.rows.to_pylist()
    sep = text.dialect.sep or ('\t' if any('\t' in line for line in lines) else None)
    rows = [line.strip().split(sep) for line in lines]
    if sep is None and all(len(row) == 1 for row in rows):
        raise ValueError(f'no edges. Name the separator with {option("sep")}')
    cells = ('\0'.join(row[:1] + row[1 + skip :]) for row in rows)
    return nx.parse_adjlist(cells, '\1', '\0', nx.MultiDiGraph)


_GRAPHS: dict[str, Callable[[io.BytesIO], nx.Graph]] = {
    '.graphml': nx.read_graphml,
    '.gexf': nx.read_gexf,
    '.gml': _gml,
}
