"""Typed cells stay typed, names beat guesses, and a file is read whole or refused."""

import gzip
import io
import tarfile
import tracemalloc
from decimal import Decimal

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_dagnn.data import read_graph
from tests.data.test_tools import NUMBERED, PATH, edges_of

EDGES = pd.DataFrame({'source': ['a', 'b'], 'target': ['b', 'c']})
TABLES = {
    'csv': lambda frame, path: frame.to_csv(path, index=False),
    'csv.gz': lambda frame, path: frame.to_csv(path),
    'tsv': lambda frame, path: frame.to_csv(path, sep='\t', index=False),
    'de.csv': lambda frame, path: frame.to_csv(path, sep=';', decimal=',', index=False),
    'parquet': lambda frame, path: frame.to_parquet(path),
    'xlsx': lambda frame, path: frame.to_excel(path, index=False),
    'offset.xlsx': lambda frame, path: frame.to_excel(path, startrow=2, startcol=3),
}
GRAPHS = {'graphml': nx.write_graphml, 'gexf': nx.write_gexf, 'gml': nx.write_gml}


@pytest.mark.parametrize('suffix', [*TABLES, *GRAPHS])
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6),
    directed=st.booleans(),
    prefix=st.sampled_from(['', 'né ']),
)
def test_a_random_graph_and_table_read_back(tmp_path, suffix, seed, directed, prefix):
    random = np.random.default_rng(seed)
    graph = nx.gnm_random_graph(9, 14, seed, directed)
    graph = nx.relabel_nodes(graph, {n: f'{prefix}{3 * n + 1}' for n in graph})
    for *_, row in graph.edges(data=True):
        row['weight'] = float(random.choice([1e-5, 0.25, 1.234, 3, 1200]))
    for n, row in enumerate(graph.nodes.values()):
        row['size'] = round(float(random.normal(0, 1000)), 3)
        row['visits'] = int(random.integers(5000))
        row['topic'] = ['cat', 'dog, big', '2 x'][n % 3]
    nodes = pd.DataFrame([{'id': node, **row} for node, row in graph.nodes.items()])
    paths = [tmp_path / f'{name}.{suffix}' for name in ('edges', 'nodes')]
    if suffix in GRAPHS:
        GRAPHS[suffix](graph, paths[0])
        data = read_graph(paths[0], label='topic')
    else:
        for frame, path in zip((nx.to_pandas_edgelist(graph), nodes), paths):
            TABLES[suffix](frame, path)
        data = read_graph(*paths, label='topic', directed=directed)

    both = graph.to_directed().edges(data='weight')
    got = {
        (data.node_ids[i], data.node_ids[j]): weight
        for (i, j), weight in zip(
            data.edge_index.t().tolist(), data.edge_weight.tolist()
        )
    }
    assert got == pytest.approx({(u, v): weight for u, v, weight in both})
    want = nodes.set_index('id').loc[data.node_ids]
    assert data.x.numpy() == pytest.approx(
        want[data.feature_names].to_numpy(), rel=1e-6
    )
    assert sorted(data.feature_names) == ['size', 'visits']
    assert [data.class_names[y] for y in data.y] == want.topic.tolist()


@pytest.mark.parametrize('suffix', ['xlsx', 'parquet', None])
def test_a_typed_number_is_never_parsed(tmp_path, suffix):
    number = Decimal('1.234') if suffix == 'parquet' else 1.234
    nodes = pd.DataFrame({'id': [*'abc'], 'x': [number] * 3, 'y': ['1,5', '2', '3']})
    if suffix != 'parquet':
        nodes['z'] = pd.Series([1.234, '2,5', 3], dtype=object)
    if suffix:
        TABLES[suffix](nodes, path := tmp_path / f'nodes.{suffix}')
    x = read_graph(EDGES, path if suffix else nodes).x
    assert x[0].tolist() == pytest.approx([1.234, 1.5, 1.234][: x.size(1)])


@pytest.mark.parametrize('suffix', ['parquet', 'xlsx', None])
def test_the_decimal_mark_applies_to_text_in_any_source(tmp_path, suffix):
    nodes = pd.DataFrame({'id': [*'abc'], 'x': ['1,500', '2,250', '3']})
    if suffix:
        TABLES[suffix](nodes, nodes := tmp_path / f'nodes.{suffix}')
    assert read_graph(EDGES, nodes, decimal=',').x[:, 0].tolist() == [1.5, 2.25, 3]


def test_a_sheet_with_a_title_and_empty_rows(tmp_path):
    rows = [
        ['Friends', None, None],
        [],
        [None, 'source', 'target'],
        [None, 'a', 'b'],
        [],
    ]
    sheet = pd.DataFrame([*rows, [None, 'b', 'c']])
    sheet.to_excel(path := tmp_path / 'edges.xlsx', header=False, index=False)
    assert edges_of(read_graph(path)) == PATH


def test_no_comments_and_a_blank_line(read):
    assert edges_of(read('source,target /  / a,b / b,c', comments='')) == PATH


def test_a_named_column_is_the_id():
    nodes = pd.DataFrame({'id': ['002', '000', '001'], 'x': [5, 6, 7]})
    with pytest.raises(ValueError, match="node '0' is not in the node table"):
        read_graph(pd.DataFrame({'source': [0], 'target': [1]}), nodes)
    edges = pd.DataFrame({'source': ['000'], 'target': ['001']})
    assert read_graph(edges, nodes.set_index('id', drop=False)).x.tolist() == [
        [6],
        [7],
        [5],
    ]


def test_a_matrix_counts_as_the_table_does_in_any_source(tmp_path):
    (path := tmp_path / 'g.mtx').write_text(
        '%%MatrixMarket matrix coordinate pattern symmetric\n4 4 2\n2 1\n3 2\n'
    )
    nodes = pd.DataFrame({'paper': [4, 3, 2, 1], 'x': [40, 30, 20, 10]})
    nodes.to_csv(csv := tmp_path / 'nodes.csv', index=False)
    for table in nodes, csv:
        data = read_graph(path, table)
        assert (data.x[:, 0].tolist(), [*edges_of(data)]) == (
            [10, 20, 30, 40],
            [('1', '2'), ('2', '3')],
        )


def test_large_integers_beside_a_null(tmp_path):
    columns = {'id': [*'abc'], 'x': [1, 2, 3], 'label': [2**53, 2**53 + 1, None]}
    pyarrow.parquet.write_table(pa.table(columns), path := tmp_path / 'nodes.parquet')
    assert read_graph(EDGES, path).class_names == [str(2**53), str(2**53 + 1)]


def test_the_label_is_never_the_id(read):
    data = read('1,0 / 1,2', 'y,x / a,1 / b,2 / a,3', label='y')
    assert (data.x.tolist(), data.y.tolist()) == ([[1], [2], [3]], [0, 1, 0])
    assert 'took the row numbers, from 0, as the ids' in data.notes


def test_ends_that_numpy_wrote(read):
    np.savetxt(text := io.StringIO(), [[0, 1], [1, 2], [2, 10]])
    data = read(text.getvalue(), 'id,x / 0,4 / 1,5 / 2,6 / 10,7')
    assert edges_of(data) == NUMBERED | {('2', '10'): 1}


def test_unknown_nodes_are_counted_and_a_flag_settles_them(read):
    edges, nodes = 'source,target,weight / a,z,5 / a,b,2 / y,b,7', 'id,x / a,1 / b,2'
    with pytest.raises(ValueError, match="'z'.* 2 of 3 edges.*unknown_nodes='drop'"):
        read(edges, nodes)
    dropped = read(edges, nodes, unknown_nodes='drop')
    assert edges_of(dropped) == {('a', 'b'): 2} and 'dropped 2 of 3' in dropped.notes[0]
    added = read(edges, nodes, unknown_nodes='add')
    assert (added.node_ids, added.x[:, 0].tolist()) == ([*'abyz'], [1, 2, 0, 0])
    assert edges_of(added) == {('a', 'b'): 2, ('a', 'z'): 5, ('b', 'y'): 7}
    with pytest.raises(ValueError, match="1 of 1 edges.*pass id='new_id'"):
        read('source,target / 7,8', 'id,new_id,x / a,7,1 / b,8,1')


def graphml(keys, body):
    start = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    return f'{start}{keys}<graph edgedefault="undirected">{body}</graph></graphml>'


AB = '<node id="a"/><node id="b"/><edge source="a" target="b"/>'
CD = '<node id="c"/><node id="d"/><edge source="c" target="d"/>'
INNER = '<graph edgedefault="undirected">'
WEIGHT = 'attr.name="weight" attr.type="double"'
DEFAULT = f'<key id="w" for="all" {WEIGHT}><default>2</default></key>'


@pytest.mark.parametrize(
    'suffix, text, cause',
    [
        (
            'graphml',
            graphml('', f'{AB}<node id="n">{INNER}{CD}</graph></node>'),
            'nested',
        ),
        ('graphml', graphml('', f'{AB}</graph>{INNER}{CD}'), 'second graph'),
        ('graphml', graphml('', f'{AB}<node id="a"/>'), "'a' is declared 2 times"),
        ('graphml', graphml(DEFAULT, AB), 'for="all"'),
        ('net', '*Vertices 2 / *Arcs / 1 2 / *Edges / 2 1', 'a single section'),
        ('net', '*Vertices 2 / *Edges / 1 3', 'does not join two vertices'),
        (
            'txt',
            'c a graph / p edge 3 2 / e 1 2 / e 2 3',
            'do not read DIMACS.*GraphML',
        ),
        *[
            (s, 'a b', f'do not read .{s} files')
            for s in ('json', 'dot', 'npy', 'feather')
        ],
        ('csv', '0,1,5 / 1,0,5 / 1,2,0', 'may be a matrix, or 3 edges'),
        ('txt', '5 4 / 4 3 / 3 2 / 2 1 / 1 0', 'edges_header=False'),
        ('txt', '0 1 0 / 1 2 1217567877 / 2 3 1217573801 / 3 4 1217573802', 'weight='),
        (
            'csv',
            'source,target / a,b / source,target / b,c',
            'line 3: the header comes',
        ),
    ],
)
def test_what_cannot_be_read_whole_is_refused_by_name(read, suffix, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text, suffix=f'.{suffix}')


def test_a_tar_file_is_refused(tmp_path):
    tarfile.open(path := tmp_path / 'g.tar.gz', 'w:gz').close()
    with pytest.raises(ValueError, match='do not read .tar files'):
        read_graph(path)


GML = 'graph [ node [ id 0 label "a" ] node [ id 1 label "1e-05" ] {} ]'
MARKET = '%MatrixMarket matrix coordinate {} general / '


@pytest.mark.parametrize(
    'suffix, text, want',
    [
        (
            'gml',
            GML.format('edge [ source 0 target 1 weight 1e-05 ]'),
            {('a', '1e-05'): 1e-5},
        ),
        ('gml', GML.format('edge [ source 0 target 1 ] ' * 2), {('a', '1e-05'): 1}),
        ('net', '*Vertices 3 / *Edges / 1 2', {('1', '2'): 1}),
        (
            'net',
            '\ufeff*Vertices 4 2 / 1 "a b" / *Edges / 1 3 2.5',
            {('3', 'a b'): 2.5},
        ),
        ('mtx', MARKET.format('integer') + '3 5 1 / 2 4 7', {('c4', 'r2'): 7}),
        ('mtx', MARKET.format('pattern') + '2 2 2 / 1 2 / 1 2', {('1', '2'): 1}),
        (
            'mtx',
            (MARKET.format('real') + '2 2 1').replace(' / ', '\r') + '\r1 2 3',
            {('1', '2'): 3},
        ),
        ('edgelist', "0 1 {'weight': 9}  ", {('0', '1'): 9}),
        ('adjlist', 'a b c # first row', {('a', 'b'): 1, ('a', 'c'): 1}),
        ('sif', 'a \tpp \tb / b\tpp\tc', PATH),
        ('txt', '% asym unweighted / 2 1', {('2', '1'): 1}),
        ('csv', 'a,b,1e-50 / b,c,2', {('a', 'b'): 1e-50, ('b', 'c'): 2}),
        ('csv', 'source,target, "note" / a,b,x / b,c, "y"', PATH),
    ],
)
def test_what_libraries_would_misread(read, suffix, text, want):
    assert edges_of(read(text, suffix=f'.{suffix}')) == pytest.approx(
        want, abs=0, rel=1e-6
    )


def test_row_numbers_that_were_saved_twice(read):
    data = read(',Unnamed: 0,a,b / 0,0,11,22 / 1,1,22,33', weight='none')
    assert [*edges_of(data)] == [('11', '22'), ('22', '33')]


@pytest.mark.parametrize('other', ['y', ' "y"'])
def test_a_huge_cell_is_read(read, other):
    nodes = f'id,note,x / a,{"w" * 150_000},1 / b,{other},2'
    assert read('a,b', nodes, ignore='note').x.tolist() == [[1], [2]]


def test_ragged_and_padded_rows_with_any_separator(read):
    text = 'from¦to¦note / a¦ "b¦ ""c"""  / "b¦ ""c"""¦d¦x¦¦ / d¦a'
    want = {('a', 'b¦ "c"'): 1, ('d', 'b¦ "c"'): 1, ('a', 'd'): 1}
    assert edges_of(read(text, sep='¦')) == want
    with pytest.raises(ValueError, match='line 3: its quotation marks'):
        read('from to / a b / b "c / c d')


def test_hints_for_drawing_are_no_features(read):
    text = (
        '*Vertices 2 / 1 "a" 0.1 0.2 0.5 x_fact 2 age 7 / 2 "b" 0 0 box x_fact 3 age 8'
    )
    assert read(text + ' / *Edges / 1 2', suffix='.net').feature_names == ['age']


def test_gml_in_another_encoding(tmp_path):
    text = GML.format('edge [ source 0 target 1 ]').replace('1e-05', 'é')
    (path := tmp_path / 'g.gml').write_text(text, 'latin-1')
    assert read_graph(path, encoding='latin-1').node_ids == ['a', 'é']


@pytest.mark.parametrize('suffix', ['gexf', 'gml'])
def test_captions_are_not_classes(tmp_path, suffix):
    rows = [('Ann', 'x'), ('Bo', 'y'), ('Ann', 'x')]
    if suffix == 'gml':
        nodes = (
            f'node [ id {n} label "{a}" class "{b}" ]' for n, (a, b) in enumerate(rows)
        )
        text = f'graph [ {" ".join(nodes)} edge [ source 0 target 1 ] ]'
    else:
        graph = nx.path_graph(3)
        for row, (name, kind) in zip(graph.nodes.values(), rows):
            row.update({'label': name, 'class': kind})
        text = '\n'.join(nx.generate_gexf(graph)).replace('1.2draft', '1.3')
    (path := tmp_path / f'g.{suffix}').write_text(text)
    assert read_graph(path).class_names == ['x', 'y']


@pytest.mark.parametrize('pack', [bytes, gzip.compress])
def test_memory_follows_the_size_of_the_file(tmp_path, pack):
    path = tmp_path / ('edges.csv' if pack is bytes else 'edges.csv.gz')
    path.write_bytes(pack(b'source,target\na,b\n'))
    read_graph(path)
    tracemalloc.start()
    read_graph(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_where_numpys_default_integer_has_32_bits(monkeypatch):
    arange = np.arange
    monkeypatch.setattr(
        np, 'arange', lambda *a, dtype=np.int32: arange(*a, dtype=dtype)
    )
    ends = arange(50_000)
    data = read_graph(pd.DataFrame({'source': ends, 'target': ends[::-1]}))
    assert (data.edge_index.sum(0) == 49_999).all() and data.num_edges == 50_000
