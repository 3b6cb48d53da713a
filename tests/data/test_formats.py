"""Graphs as networkx, SciPy and pandas write them with their default options."""

import bz2
import lzma
import pickle
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_dagnn.data import read_graph
from tests.data.test_tools import edges_of


def matrix(graph):
    return nx.to_scipy_sparse_array(graph, dtype=float)


def table(method):
    return lambda graph, path: getattr(nx.to_pandas_edgelist(graph), method)(path)


# The writer, and what its file keeps: Ids, Weights, Direction, and Lone nodes.
WRITERS = {
    'g.graphml': (nx.write_graphml, 'IWDL'),
    'g.graphml.gz': (nx.write_graphml, 'IWDL'),
    'g.gml': (nx.write_gml, 'IWDL'),
    'g.gexf': (nx.write_gexf, 'IWDL'),
    'g.net': (nx.write_pajek, 'IWDL'),
    'g.adjlist': (nx.write_adjlist, 'IL'),
    'g.edgelist': (nx.write_edgelist, 'IW'),
    'g.txt.bz2': (nx.write_weighted_edgelist, 'IW'),
    'g.mtx': (lambda g, path: scipy.io.mmwrite(path, matrix(g)), 'WL'),
    'g.npz': (lambda g, path: scipy.sparse.save_npz(path, matrix(g)), 'WL'),
    'g.mat': (lambda g, path: scipy.io.savemat(path, {'A': matrix(g)}), 'WL'),
    'dense.csv': (lambda g, path: nx.to_pandas_adjacency(g).to_csv(path), 'IWL'),
    'g.csv': (table('to_csv'), 'IW'),
    'g.csv.zip': (table('to_csv'), 'IW'),
    'g.csv.xz': (table('to_csv'), 'IW'),
    'g.parquet': (table('to_parquet'), 'IW'),
    'g.xlsx': (table('to_excel'), 'IW'),
}


@pytest.mark.parametrize('name', WRITERS)
@settings(max_examples=15)
@given(
    pairs=st.lists(st.tuples(*[st.integers(0, 5)] * 2), min_size=1, max_size=12),
    kind=st.sampled_from([nx.Graph, nx.DiGraph]),
    ids=st.sampled_from(
        [range(6), [9, 3, 10, 1, 2, 70], [*'abcuvw'], ['007', 'NA', *'é7xy']]
    ),
    weights=st.sampled_from([None, [1, 2, 3], [0.5, 2.25, 4.0]]),
)
def test_any_small_graph_reads_back(tmp_path, name, pairs, kind, ids, weights):
    (write, keeps), graph = WRITERS[name], kind()
    graph.add_nodes_from(ids)
    for u, v in pairs:
        graph.add_edge(ids[u], ids[v], **{'weight': weights[u % 3]} if weights else {})
    write(graph, path := str(tmp_path / name))
    try:
        data = read_graph(path, directed=None if 'D' in keeps else graph.is_directed())
    except ValueError as error:  # only bare text may be in doubt
        assert name == 'g.txt.bz2' and any(
            k in str(error) for k in ('source=', 'header=')
        )
        return
    first = name != 'g.npz'
    id = {n: str(n if 'I' in keeps else at + first) for at, n in enumerate(ids)}
    want = {
        (id[u], id[v]): w if 'W' in keeps else 1
        for u, v, w in graph.edges(data='weight', default=1)
    }
    got = edges_of(data)
    if not graph.is_directed():
        got, want = ({frozenset(e): w for e, w in d.items()} for d in (got, want))
    assert (got, data.directed) == (want, graph.is_directed())
    nodes = graph if 'L' in keeps else (n for n in graph if graph.degree(n))
    assert {*data.node_ids} == {id[n] for n in nodes}


@pytest.fixture
def club():
    graph = nx.path_graph(['a', 'b', 'c'])
    for (node, row), age, side in zip(graph.nodes.items(), (31, 32, 33), 'xyx'):
        row.update(age=age, side=side, colour=f'red {node}')
    return graph


@pytest.mark.parametrize('name', ['g.graphml', 'g.gml', 'g.gexf', None])
def test_attributes_are_the_node_table(club, tmp_path, name):
    if name:
        WRITERS[name][0](club, tmp_path / name)
    data = read_graph(tmp_path / name if name else club, label='side')
    assert (data.x.tolist(), data.y.tolist()) == ([[31], [32], [33]], [0, 1, 0])
    assert data.notes == ['left out attributes that are not numbers: colour']
    assert read_graph(club, id='colour').node_ids == ['red a', 'red b', 'red c']


def test_data_frames():
    edges = pd.DataFrame({'p': [2, 0], 'q': [1.0, 1.0]}, index=[7, 8])
    nodes = pd.DataFrame({'id': [2, 0, 1], 'x': [6, 4, 5], 'y': [1, 0, np.nan]})
    before = nodes.copy()
    for form in (
        nodes,
        nodes.set_index('id'),
        nodes.sort_values('id')[['x', 'y']].reset_index(drop=True),
    ):
        data = read_graph(edges, form, label=-1)
        assert (data.x.tolist(), data.y.tolist()) == ([[4], [5], [6]], [0, -1, 1])
        assert edges_of(data) == {('0', '1'): 1, ('1', '2'): 1}
    assert nodes.equals(before)
    with pytest.raises(ValueError, match=r'nodes, row 2, column 2 \(x\).*ignore='):
        read_graph(edges, nodes.assign(x=[1, 'big', 2]), label='y')
    with pytest.raises(TypeError, match="unexpected keyword argument 'lable'"):
        read_graph(edges, nodes, lable='y')


def test_a_matrix_is_numbered_as_its_node_table(tmp_path):
    scipy.io.mmwrite(path := tmp_path / 'g.mtx', matrix(nx.path_graph(2)))
    for ids in ['0', '1'], ['1', '2']:
        data = read_graph(path, pd.DataFrame({'id': ids, 'x': [1, 2]}))
        assert edges_of(data) == {tuple(ids): 1}


def test_what_cannot_be_read_names_its_cause(tmp_path, monkeypatch):
    def cause(name, content):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=name) as error:
            read_graph(tmp_path / name)
        return str(error.value)

    for suffix in 'graphml gml gexf npz parquet xlsx zip bz2 xz'.split():
        assert f'cannot read this .{suffix} file' in cause(f'g.{suffix}', b'junk')
    assert 'can run code' in cause('g.gpickle', pickle.dumps(nx.path_graph(2)))
    monkeypatch.setattr('pyg_dagnn.data.sources.packing.MAX_BYTES', 1000)
    rows = b'1,2\n' * 1000
    with zipfile.ZipFile(tmp_path / 'big', 'w', zipfile.ZIP_DEFLATED) as archive:
        archive.writestr('edges.csv', rows)
    zipped = (tmp_path / 'big').read_bytes()
    packed = {'bz2': bz2.compress(rows), 'xz': lzma.compress(rows)}
    for suffix, content in (
        packed | dict.fromkeys(['zip', 'xlsx', 'npz'], zipped)
    ).items():
        assert 'over the limit' in cause(f'g.{suffix}', content)
