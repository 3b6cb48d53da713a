"""A reading accounts for the whole table. Where two do, the reader asks."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from pyg_dagnn.data import read_graph
from tests.data.test_tools import NUMBERED, PATH, edges_of
from tests.data.test_whole import TABLES, graphml

pytestmark = pytest.mark.filterwarnings('error::UserWarning')
CHAIN = nx.path_graph('abcde')
LINKS = dict.fromkeys(CHAIN.edges, 1)


def saved(frame, suffix, folder, **options):
    if suffix is None:
        return frame
    getattr(frame, f'to_{suffix.replace("xlsx", "excel")}')(
        path := folder / f'edges.{suffix}', **options
    )
    return path


@pytest.mark.parametrize('suffix', ['csv', 'xlsx', 'parquet', None])
@pytest.mark.parametrize('columns', ['abcde', 'bacde'])
@pytest.mark.parametrize('diagonal', [0, np.nan])
def test_a_matrix_is_matched_by_name(tmp_path, suffix, columns, diagonal):
    frame = nx.to_pandas_adjacency(CHAIN).mask(np.eye(5, dtype=bool), diagonal)
    data = read_graph(saved(frame[[*columns]], suffix, tmp_path))
    assert (edges_of(data), data.directed) == (LINKS, False)


@pytest.mark.parametrize(
    'spoil',
    [
        lambda A: pd.concat([A, A.sum().to_frame('Total').T]),
        lambda A: A.assign(Total=A.sum(axis=1)),
        lambda A: pd.concat([pd.DataFrame('-', [''], A.columns), A]),
        lambda A: A.drop(index='c'),
    ],
)
def test_a_matrix_with_a_stray_row_or_column_is_no_edge_list(tmp_path, spoil):
    with pytest.raises(ValueError, match='one row and one column for each node'):
        read_graph(saved(spoil(nx.to_pandas_adjacency(CHAIN)), 'csv', tmp_path))


def test_the_margins_of_a_crosstab_are_no_hub():
    ends = nx.to_pandas_edgelist(CHAIN.to_directed())
    assert edges_of(read_graph(pd.crosstab(ends.source, ends.target))) == LINKS
    with pytest.raises(ValueError, match='of totals'):
        read_graph(pd.crosstab(ends.source, ends.target, margins=True))


@pytest.mark.parametrize('mark', ['NA', '-', ''])
def test_a_mark_on_the_diagonal(read, mark):
    text = f',a,b,c / a,{mark},1,0 / b,1,{mark},1 / c,0,1,{mark}'
    assert edges_of(read(text)) == PATH
    with pytest.raises(ValueError, match=r'line 4, column 2 \(a\)'):
        read(text.replace('c,0', f'c,{mark or "?"}'))


def test_a_matrix_of_two_nodes_or_with_other_names(read):
    assert edges_of(read(',a,b / a,0,2 / b,2,0')) == {('a', 'b'): 2}
    rows = ' / a,0,1,0 / b,1,0,1 / c,0,1,0'
    assert edges_of(read(',V1,V2,V3' + rows)) == PATH
    with pytest.raises(ValueError, match='rows of this matrix are a, b, c, but'):
        read(',x,y,z' + rows)


@pytest.mark.parametrize(
    'text',
    [
        'from,to,source / a,b,web / b,c,web',
        'target,src,dst / x,a,b / x,b,c',
        'source,target,from,to / a,b,May,June / b,c,May,June',
        'day,kind,from,to / Mon,mail,a,b / Tue,mail,b,c',
        'src,target / a,b / b,c',
    ],
)
def test_the_ends_are_a_pair_of_names(read, text):
    assert edges_of(read(text)) == PATH


@pytest.mark.parametrize(
    'text',
    [
        'person,firm,from,to / a,x,2001,2004',
        'person,firm,from,to / a,x,3,present',
        'from,to,person,firm / 01/02/2001,01/01/2004,a,x',
        'person,firm,source,to,tail / a,x,web,b,c',
    ],
)
def test_names_that_may_not_be_the_ends(read, text):
    with pytest.raises(ValueError, match='source= and target='):
        read(text)
    data = read(text, source='person', target='firm', weight='none')
    assert edges_of(data) == {('a', 'x'): 1}


def test_gephis_word_for_the_direction(read):
    text = 'Source,Target,Type / b,a,Directed / b,c,'
    assert [*edges_of(read(text + 'Directed'))] == [('b', 'a'), ('b', 'c')]
    assert [*edges_of(read(text + 'Undirected'))] == [
        ('b', 'a'),
        ('b', 'c'),
        ('c', 'b'),
    ]
    assert edges_of(read(text + 'Undirected', directed=False, merge='sum')) == PATH


def test_neo4js_two_sides(read):
    data = read(':START_ID(Buyer),:END_ID(Item) / 1,1 / 1,2')
    assert [*edges_of(data)] == [('Item:1', 'Buyer:1'), ('Item:2', 'Buyer:1')]


@pytest.mark.parametrize('word', ['NULL', 'NA', r'\N', 'nan'])
def test_a_missing_end(read, word):
    text = f'source,target / 1,{word} / 4,{word} / 1,2'
    with pytest.raises(ValueError, match="line 2.* 2 of 3 edges.*unknown_nodes='drop'"):
        read(text)
    dropped = read(text, unknown_nodes='drop')
    assert (dropped.node_ids, [*edges_of(dropped)]) == ([*'124'], [('1', '2')])
    assert read(text, unknown_nodes='add').node_ids == [*'124', word]
    assert read(text, f'id,x / 1,0 / 2,0 / 4,0 / {word},0').num_edges == 6


@pytest.mark.parametrize('suffix', ['csv', 'xlsx', 'parquet', None])
def test_ids_that_a_float_has_rounded(tmp_path, suffix):
    ids = np.array([1, 2, 3]) + 1234567890123456000
    exact = pd.DataFrame({'source': ids[:2], 'target': ids[1:]})
    assert read_graph(exact).num_nodes == 3
    with pytest.raises(ValueError, match='has lost its last digits'):
        read_graph(saved(exact.astype(float), suffix, tmp_path, index=False))
    with pytest.raises(ValueError, match='has lost its last digits'):
        read_graph(exact, pd.DataFrame({'id': ids.astype(float), 'x': 1}))


@pytest.mark.parametrize('suffix', ['csv', 'tsv', 'xlsx'])
def test_pandas_numbers_for_columns(tmp_path, suffix):
    def read(*pairs, **options):
        TABLES[suffix](pd.DataFrame(pairs), path := tmp_path / f'edges.{suffix}')
        return {*edges_of(read_graph(path, **options))}

    with pytest.raises(ValueError, match='may name the columns.*edges_header=True'):
        read((5, 7), (7, 9))
    assert read((5, 7), (7, 9), edges_header=True) == {('5', '7'), ('7', '9')}
    with pytest.warns(UserWarning, match='skipped line 1.*edges_header=False'):
        assert read((5, 7), (7, 5)) == {('5', '7')}
    with pytest.warns(UserWarning, match='skipped line 1'):
        assert read((5, 7), nodes=pd.DataFrame({'id': [5, 7], 'x': 1})) == {('5', '7')}
    assert read((1, 0), (1, 2), (2, 1)) == {*NUMBERED}
    assert read((1, 2), nodes=pd.DataFrame({'id': [0, 1, 2], 'x': 1})) == {*NUMBERED}
    with pytest.raises(ValueError, match='may name the columns'):
        read((1, 2), nodes=pd.DataFrame({'x': [7, 8, 9], 'user': [0, 1, 2]}))


def test_a_line_of_sizes(read):
    text = '4 3 / 1 2 / 2 3 / 3 0'
    with pytest.raises(ValueError, match='may count the nodes.*edges_header=True'):
        read(text)
    assert read(text, edges_header=True).num_nodes == 4
    assert read(text, edges_header=False).num_nodes == 5
    with pytest.warns(UserWarning, match='skipped line 1'):
        assert read('4 6 / 0 1 / 0 2 / 0 3 / 1 2 / 1 3 / 2 3').num_edges == 12


def test_a_title_is_a_warning(read):
    with pytest.warns(UserWarning, match='line 1 of edges.csv as a title') as caught:
        assert edges_of(read('My graph / source,target / a,b / b,c')) == PATH
    assert caught[0].filename.endswith('conftest.py')


def test_neighbours_without_their_suffix(read):
    text = '5 6 8 / 6 5 7 / 7 6 8 / 8 5 7'
    with pytest.raises(ValueError, match='.adjlist'):
        read(text)
    assert read(text, source=1, target=2, directed=True).edge_weight.max() == 8


@pytest.mark.parametrize('delimiter', [',', ' '])
def test_a_header_in_a_comment(read, delimiter):
    rows, text = [[0, 1, 5], [1, 0, 6], [2, 1, 7]], io.StringIO()
    np.savetxt(text, rows, '%d', delimiter, header='index, label, size\nmade today')
    data = read('source,target / 0,1', text.getvalue())
    assert (data.x.tolist(), data.y.tolist()) == ([[5], [6], [7]], [1, 0, 1])


def test_time_stamps_are_not_flattened(read):
    tables = 'source,target / a,b', 'id,at / a,1700000001 / b,1700000005'
    with pytest.raises(ValueError, match=r'\(at\): float32.*dtype=torch.float64'):
        read(*tables)
    assert read(*tables, dtype=torch.float64).x.diff(dim=0).item() == 4
    assert read(*tables, dtype=torch.float32).x.diff(dim=0).item() == 0
    assert read(tables[0], f'id,x / a,0.3 / b,{0.1 + 0.2}').x.dtype == torch.float32


def test_captions_with_one_namesake(tmp_path):
    graph = nx.path_graph(4)
    nx.set_node_attributes(graph, dict(enumerate(['Al', 'Bo', 'Cy', 'Al'])), 'label')
    nx.write_gexf(graph, path := tmp_path / 'g.gexf')
    assert read_graph(path).y is None


def test_tgf_is_refused(read):
    with pytest.raises(ValueError, match='do not read .tgf'):
        read('1 ann / 2 bo / # / 1 2', suffix='.tgf')


def test_a_sum_without_weights_counts(read):
    text = 'source,target / a,b / b,a / b,c'
    assert edges_of(read(text, merge='sum')) == {('a', 'b'): 2, ('b', 'c'): 1}
    market = '%%MatrixMarket matrix coordinate pattern general / 2 2 2 / 1 2 / 1 2'
    assert edges_of(read(market, suffix='.mtx', merge='sum')) == {('1', '2'): 2}


def test_graphml_with_undeclared_keys_and_an_edge_of_its_own_direction(read):
    nodes = ''.join(
        f'<node id="{id}"><data key="age">{age}</data></node>'
        for id, age in zip('abc', '789')
    )
    edges = '<edge source="b" target="a" directed="true"/><edge source="b" target="c"/>'
    data = read(graphml('', nodes + edges), suffix='.graphml')
    assert data.x.tolist() == [[7], [8], [9]]
    assert [*edges_of(data)] == [('b', 'a'), ('b', 'c'), ('c', 'b')]


@pytest.mark.parametrize(
    'kinds, want',
    [
        (('directed', 'directed'), [('b', 'a'), ('b', 'c')]),
        (('directed', 'undirected'), [('b', 'a'), ('b', 'c'), ('c', 'b')]),
        (('undirected', 'mutual'), [*PATH]),
    ],
)
def test_gexf_with_a_direction_for_each_edge_and_a_list(read, kinds, want):
    value = '<attvalues><attvalue for="0" value="[1.5, 2]"/></attvalues>'
    nodes = ''.join(f'<node id="{id}">{value}</node>' for id in 'abc')
    edges = ''.join(
        f'<edge id="{id}" source="b" target="{id}" type="{kind}"/>'
        for id, kind in zip('ac', kinds)
    )
    text = (
        '<gexf xmlns="http://gexf.net/1.3" version="1.3"><graph><attributes class='
        '"node"><attribute id="0" title="at" type="listfloat"/></attributes>'
        f'<nodes>{nodes}</nodes><edges>{edges}</edges></graph></gexf>'
    )
    assert [*edges_of(read(text, suffix='.gexf'))] == want


def named_edges(data):
    pairs = data.edge_index.t().tolist()
    weights = (
        [1] * len(pairs) if data.edge_weight is None else data.edge_weight.tolist()
    )
    names = (' '.join(sorted(data.node_ids[n] for n in pair)) for pair in pairs)
    return dict(zip(names, weights))


@pytest.mark.parametrize('corner, zero', [('', '0'), ('', ''), ('person', '0')])
@pytest.mark.parametrize('options', [{}, {'weight': 'none'}])
def test_a_matrix_of_two_sides(corner, zero, options, read):
    rows = 'ann,1,0,0,1 / bo,0,1,0,1 / cy,0,0,1,0'.replace('0', zero)
    data = read(f'{corner},x,y,z,w / {rows}', **options)
    assert data.num_nodes == 7
    assert {*named_edges(data)} == {'ann x', 'ann w', 'bo y', 'bo w', 'cy z'}


def test_two_sides_with_weights_without_names_or_of_one_size(read):
    data = read(',x,y,z,w / ann,3,0,0,1 / bo,0,2.5,0,1')
    assert named_edges(data) == {'ann x': 3, 'ann w': 1, 'bo y': 2.5, 'bo w': 1}
    assert {*named_edges(read('1,0,0,1 / 0,1,0,0'))} == {'c0 r0', 'c3 r0', 'c1 r1'}
    assert read(',x,y,z / ann,1,1,0 / bo,0,1,0 / cy,0,0,1').num_nodes == 6
    with pytest.raises(ValueError, match='may be a matrix, or 4 edges'):
        read(',a,b / e1,1,2 / e2,2,3 / e3,3,1 / e4,1,4')


def test_a_named_matrix_whose_zeros_are_blank(read):
    data = read(',a,b,c,d / a,,1,,2 / b,1,,, / c,,,, / d,2,,,')
    assert data.num_nodes == 4 and named_edges(data) == {'a b': 1, 'a d': 2}
    half = ',a,b,c / a,,, / b,1,, / c,0,2,'
    with pytest.raises(ValueError, match='one half of this matrix is blank'):
        read(half)
    assert read(half, directed=False).num_edges == 4


@pytest.mark.parametrize(
    'text',
    [
        'source,target / ann,bo / #ai,bo / bo,cy',
        'source,target / %ai,#ml / ann,bo / bo,cy',
        '#ai bo / ann bo / bo cy',
    ],
)
def test_a_comment_that_fits_the_table_is_asked_about(text, read):
    with pytest.raises(ValueError, match="a row or a comment\\? Pass comments=''"):
        read(text)
    assert [read(text, comments=marks).num_edges for marks in ('', '#%')] == [6, 4]


def test_so_is_one_among_the_nodes(read):
    with pytest.raises(ValueError, match='line 3: is .#ai,2,b. a row or a comment'):
        read('ann,bo / bo,ann', 'id,x,label / ann,1,a / #ai,2,b / bo,3,b')


@pytest.mark.parametrize(
    'header, row',
    [
        ('SUID,interaction,name,selected', '7,pp,{},false'),
        ('shared name,kind', '{},pp'),
    ],
)
def test_cytoscapes_edge_table(header, row, read):
    rows = map(row.format, ['A (pp) B', 'B (binds to) heat shock 70'])
    data = read(' / '.join([header, *rows]))
    assert {*named_edges(data)} == {'A B', 'B heat shock 70'}
    with pytest.raises(ValueError, match='cannot tell the ends of the edge'):
        read(f'{header} / {row.format("A (old) x (pp) B")}')


def test_a_graphml_key_without_a_name(read):
    nodes = ''.join(f'<node id="{n}"><data key="size">{n}</data></node>' for n in '12')
    graph = (
        f'<graph edgedefault="undirected">{nodes}<edge source="1" target="2"/></graph>'
    )
    data = read(
        f'<graphml><key id="size" for="node"/>{graph}</graphml>', None, '.graphml'
    )
    assert data.feature_names == ['size'] and data.x.tolist() == [[1], [2]]


@pytest.mark.parametrize('names', [('None', 'Mild', 'Bad'), ('NA', 'EU', 'AS')])
def test_a_class_that_is_named_like_a_blank(names, read):
    nodes = 'id,x,label / 0,1,{} / 1,2,{} / 2,3,{}'.format(*names)
    with pytest.raises(ValueError, match=f"is '{names[0]}' a class"):
        read('0 1', nodes)
    assert read('0 1', nodes, unlabelled='').class_names == sorted(names)
    assert read('0 1', nodes, unlabelled=names[0]).y[0] == -1


def test_too_many_columns_name_the_limit(read):
    with pytest.raises(ValueError, match='limit of 100,000 columns'):
        read('0 1', ' / '.join([','.join('1' * 100_001)] * 2))


def test_one_odd_name_does_not_make_the_interactions_nodes(tmp_path):
    path = tmp_path / 'edges.csv'
    path.write_text('shared name,interaction\na\xa0(pp)\xa0b,pp\n', 'utf-8')
    assert read_graph(path).node_ids == ['a', 'b']
    path.write_text('shared name,interaction\na (pp) b,pp\nrenamed,pp\n')
    with pytest.raises(ValueError, match="the ends of the edge 'renamed'"):
        read_graph(path)


@pytest.mark.parametrize(
    'last, message', [('di,0,n/a,1,0', "'n/a' is not"), ('Total,1,1,1,2', 'total')]
)
def test_a_matrix_of_two_sides_with_a_stray_row(last, message, read):
    with pytest.raises(ValueError, match=message):
        read(f',x,y,z,w / ann,1,0,0,1 / bo,0,1,0,1 / cy,0,0,1,0 / {last}')
