"""Each kind of source, through the library that owns its format, to typed tables."""

import codecs
import io
import os
import re
from pathlib import Path
from typing import TypeAlias

import networkx as nx
import pandas as pd
import pyarrow.parquet

from pyg_dagnn.data.output import PARQUET, PICKLES, UNREAD
from pyg_dagnn.data.reading import Reading
from pyg_dagnn.data.sources import graphs, matrices, packing, pajek, xml
from pyg_dagnn.data.sources.graphs import Graph
from pyg_dagnn.data.sources.rows import Rows
from pyg_dagnn.data.sources.sheet import Sheet
from pyg_dagnn.data.sources.text import Text, decode
from pyg_dagnn.data.table import Table

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | nx.Graph

_READ = 'CSV and other text, Parquet, XLSX, GraphML, GEXF, GML, Pajek, SIF and matrices'
_DIMACS = re.compile(r'p\s+(edges?|col|sp|max|min)\s+\d+\s+\d+\s*$')


def load(
    source: Source, what: str, reading: Reading, first: int | None = None
) -> Graph | Table | Rows:
    """`Rows` are a table whose header is yet to be found.

    `what` is 'edges' or 'nodes', and `first` the id of a matrix's first row, if known.
    """
    if isinstance(source, pd.DataFrame):
        return Table.of(what, source)
    if isinstance(source, nx.Graph):
        return graphs.from_networkx(what, source)
    if not isinstance(source, (str, os.PathLike)):
        kind = type(source).__name__
        raise TypeError(
            f'{what} takes a path, a DataFrame or a networkx graph, not {kind}.'
        )
    name = str(source)
    suffix, content = packing.unpacked(Path(source))
    if suffix in UNREAD:
        raise _not_read(name, suffix)
    with packing.naming(name, suffix):
        found = _binary(name, suffix, content, what, reading, first)
    return _text(name, suffix, content, reading) if found is None else found


def _binary(
    name: str,
    suffix: str,
    content: bytes,
    what: str,
    reading: Reading,
    first: int | None,
) -> Graph | Table | Rows | None:
    """The formats that settle their own encoding."""
    if suffix in PICKLES:
        raise ValueError('a pickle can run code. Save it as GraphML or Parquet')
    if suffix in PARQUET:
        return Table.of(name, _parquet(io.BytesIO(content)))
    if suffix == '.xlsx':
        return Sheet(name, content, what)
    if suffix == '.graphml':
        return xml.graphml(name, content)
    if suffix == '.gexf':
        return xml.gexf(name, content)
    if suffix == '.npz':
        return matrices.npz(name, content, 0 if first is None else first)
    if matrices.MARKET.match(content):  # whose only text is in comments
        content = decode(
            name, content.removeprefix(codecs.BOM_UTF8), Reading(encoding='latin-1')
        )
        first = 1 if first is None else first
        return matrices.market(name, content, first, reading.merge == 'sum')
    if content.startswith(b'MATLAB '):
        return matrices.matlab(name, content, 1 if first is None else first)
    return None


def _text(name: str, suffix: str, content: bytes, reading: Reading) -> Graph | Rows:
    content = decode(name, content, reading)
    if suffix == '.gml':
        with packing.naming(name, suffix):
            return graphs.gml(name, content.decode())
    text = Text(name, content, reading)
    if any(map(_DIMACS.match, text.texts)):
        raise _not_read(name, 'DIMACS')
    with packing.naming(name, suffix):
        if suffix in ('.net', '.paj') and any(map(pajek.VERTICES.match, text.texts)):
            return pajek.read(name, text.lines.to_pylist())
        if suffix in ('.adjlist', '.sif'):
            return graphs.neighbours(text, has_kind=suffix == '.sif')
        return graphs.edges_with_dicts(text) or text


def _parquet(file: io.BytesIO) -> pd.DataFrame:
    about = pyarrow.parquet.read_metadata(file)
    groups = [about.row_group(n) for n in range(about.num_row_groups)]
    packing.check_size(
        sum(
            group.total_byte_size + group.num_rows * group.num_columns
            for group in groups
        )
    )
    # With NumPy's types, one null would turn a column of integers into floats.
    return pd.read_parquet(file, dtype_backend='numpy_nullable')


def _not_read(name: str, kind: str) -> ValueError:
    return ValueError(f'{name}: we do not read {kind} files. We read {_READ}.')
