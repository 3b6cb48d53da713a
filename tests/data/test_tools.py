"""Tables as pandas, R, Gephi, Neo4j and others write them. `/` separates lines."""

import os

import pytest

from pyg_dagnn.data import read_graph

PATH = {('a', 'b'): 1, ('b', 'c'): 1}
TRIANGLE = {('10', '20'): 1, ('20', '30'): 2, ('10', '30'): 3}
NUMBERED = {('0', '1'): 1, ('1', '2'): 1}
CAST = {('a', 'm'): 1, ('b', 'm'): 1}


def edges_of(data):
    weights = [1] * data.num_edges if data.edge_weight is None else data.edge_weight
    return {
        (data.node_ids[i], data.node_ids[j]): float(w)
        for (i, j), w in zip(data.edge_index.t().tolist(), weights)
        if data.directed or i <= j
    }


@pytest.mark.parametrize(
    'text, want',
    [
        (',u,v,weight / 0,10,20,1 / 1,20,30,2 / 2,30,10,3', TRIANGLE),
        (',p,q,weight / 7,10,20,1 / 3,20,30,2 / 3,30,10,3', TRIANGLE),
        ('Unnamed: 0,p,q / 0,a,b / 1,b,c', PATH),
        ('"","p","q","weight" / "1",10,20,1 / "2",20,30,2 / "3",30,10,3', TRIANGLE),
        ('"p" "q" "weight" / "1" 10 20 1 / "2" 20 30 2 / "3" 30 10 3', TRIANGLE),
        ('"p" "q" / "4" "a" "b" / "9" "b" "c"', PATH),
        ('edge_id,from_node,to_node / 1,a,b / 2,b,c', PATH),
        (':START_ID,role,:END_ID,:TYPE / a,lead,m,IN / b,extra,m,IN', CAST),
        (':START_ID(P),:END_ID(M),weight:float / a,m,1 / b,m,1', CAST),
        ('head,relation,tail / a,in,m / b,in,m', CAST),
        ('Source,Target,Type,Id / a,b,Undirected,0 / b,c,Undirected,1', PATH),
        ('user,friend,kind / a,b,work / b,c,home', None),
        ('0,1 / a,b / b,c', PATH),
        (',0,1,2 / 0,a,b,1 / 1,b,c,1', PATH),
        ('1,0 / 1.0,2.0', {('0', '1'): 1, ('1', '2.0'): 1}),
        ("0 1 {'weight': 9} / 1 2 {}", {('0', '1'): 9, ('1', '2'): 1}),
        ('#node1 node2 other score / a b 5 1 / b c 6 1', PATH),
        ('# a web graph / # FromNodeId\tToNodeId / 0\t1 / 1\t2', NUMBERED),
        ('% bip unweighted / 1 1 / 2 1', {('c1', 'r1'): 1, ('c1', 'r2'): 1}),
        ('0 1 0 / 1 0 1 / 0 1 0', NUMBERED),
        (',a,b,c / a,0,1,0 / b,1,0,1 / c,0,1,0', PATH),
        ('0 1 5 / 1 2 3 / 2 0 4', {('0', '1'): 5, ('1', '2'): 3, ('0', '2'): 4}),
        (
            '%%MatrixMarket matrix coordinate real general / 3 3 2 / 2 1 5 / 2 3 7',
            {('2', '1'): 5, ('2', '3'): 7},
        ),
    ],
)
def test_edges(read, text, want):
    options = {} if want else {'edges_header': True}
    assert edges_of(read(text, **options)) == (want or PATH)


def test_formats_that_only_a_suffix_shows(read):
    assert edges_of(read('a pp b / b pd c', suffix='.sif')) == PATH
    star = read('m\tin\ta\tb / lone one', suffix='.sif')
    assert (edges_of(star), star.node_ids[-1]) == (CAST, 'lone one')
    want = {('0', '1'): 1, ('0', '2'): 1, ('1', '2'): 1}
    assert edges_of(read('0 1 2 / 1 0 2 / 2 0 1', suffix='.adjlist')) == want
    pajek = '*Vertices 3 / 1 "a" / 2 "b" / 3 "c" / *Arcs / *Edges / 1 2 / 3 2'
    assert edges_of(read(pajek, suffix='.net')) == PATH
    with pytest.raises(ValueError, match='a single section'):
        read(pajek.replace('*Arcs', '*Arcs / 1 3'), suffix='.net')


@pytest.mark.parametrize(
    'text, question, answer, want',
    [
        ('0 1 1217567877 / 1 2 1217573801', 'weight=', {'weight': 'none'}, NUMBERED),
        ('3 2 / 0 1 / 1 2', 'edges_header=', {'edges_header': True}, NUMBERED),
        ('3 3 2 / 0 1 1 / 1 2 1', 'edges_header=', {'edges_header': True}, NUMBERED),
        ('a pp b / b pp c', 'source=', {'source': 1, 'target': 3}, PATH),
        ('1,a,b / 2,b,c', 'source=', {'source': 2, 'target': 3}, PATH),
        (
            '0,10,20 / 1,20,30 / 2,30,10',
            'source=',
            {'source': 2, 'target': 3},
            dict.fromkeys(TRIANGLE, 1),
        ),
        (
            'key,p,q,weight / 101,0,1,1 / 205,1,2,1',
            'source=',
            {'source': 'p', 'target': 'q'},
            NUMBERED,
        ),
        (
            '3 2 / 1 2 / 1 3',
            'edges_header=',
            {'edges_header': True},
            {('1', '2'): 1, ('1', '3'): 1},
        ),
    ],
)
def test_a_doubt_is_a_question(read, text, question, answer, want):
    with pytest.raises(ValueError, match=question):
        read(text)
    assert edges_of(read(text, **answer)) == want


@pytest.mark.parametrize(
    'nodes',
    [
        ',id,x,label / 0,1,5,b / 1,2,6,b / 2,0,4,a',
        'index,id,x,label / 0,1,5,b / 1,2,6,b / 2,0,4,a',
        '"id" "x" "label" / "1" 1 5 "b" / "2" 2 6 "b" / "3" 0 4 "a"',
        ',user,x,label / 7,1,5,b / 8,2,6,b / 9,0,4,a',
        ',x,label / 0,4,a / 1,5,b / 2,6,b',
        'x,label,id / 4,a,0 / 5,b,1 / 6,b,2',
        'x,userId:ID,:LABEL / 4,0,a / 5,1,b / 6,2,b',
        '#id x label / 0 4 a / 1 5 b / 2 6 b',
    ],
)
def test_the_ids_are_found(read, nodes):
    data = read('1,0 / 1,2.0', nodes)
    assert (data.node_ids, data.y.tolist()) == (['0', '1', '2'], [0, 1, 1])
    assert (data.x.tolist(), edges_of(data)) == ([[4], [5], [6]], NUMBERED)


def test_row_numbers_that_could_be_the_ids(read):
    nodes = ',user,x,label / 0,1,5,b / 1,2,6,b / 2,0,4,a'
    with pytest.raises(ValueError, match='the row numbers, user. Name them with id='):
        read('1,0 / 1,2', nodes)
    assert read('1,0 / 1,2', nodes, id='user').x.tolist() == [[4], [5], [6]]


@pytest.mark.parametrize(
    'cell', ['"18,611.25"', '"18 611,25"', '"18.611,25"', "18'611.25"]
)
def test_groups_of_digits(read, cell):
    assert read('a,b', f'id,x / a,{cell} / b,1').x.tolist() == [[18611.25], [1]]


def test_another_column_shows_the_decimal_mark(read):
    data = read('a,b', 'id,x,y / a,"51,441",0.5 / b,900,1')
    assert data.x.tolist() == [[51441, 0.5], [900, 1]]


def test_labels_that_mean_none(read):
    labels = ['a', 'b', 'NA', 'nan', 'NULL', 'N/A', '-1', '?']
    nodes = 'id,x,label / ' + ' / '.join(f'{n},1,{y}' for n, y in enumerate(labels))
    data = read('0,1', nodes)
    assert data.class_names == ['-1', '?', 'a', 'b']
    assert 'took 4 labels of N/A, NA, NULL, nan as unlabelled' in data.notes[-3]
    assert "unlabelled='-1'" in data.notes[-2]
    assert read('0,1', nodes, unlabelled=labels[3:]).class_names == ['NA', 'a', 'b']


def test_ids_that_look_alike(read):
    data = read('ann,bo / bo,ANN')
    assert data.notes == ['kept apart ids that look alike: ANN, ann']


def test_a_quoted_cell_may_span_lines(read):
    nodes = 'id,note,x / a,"one / #two, ""2""",1 / b,5" disk,2'
    assert read('a,b', nodes, ignore=['note']).x.tolist() == [[1], [2]]
    with pytest.raises(ValueError, match='line 5, column 3'):
        read('a,b', nodes + ' / c,,x', ignore=['note'])


def test_errors_are_short(read):
    header = ','.join(f'{"long name " * 20}{n}' for n in range(60))
    nodes = f'id,{header} / ' + ' / '.join(n + f',{"word " * 99}' * 60 for n in 'ab')
    for options in {}, {'label': 'kind'}:
        with pytest.raises(ValueError) as error:
            read('a,b', nodes, **options)
        assert len(str(error.value).partition('nodes.csv')[2]) < 400


def test_a_huge_line_and_a_pipe(read, tmp_path):
    with pytest.raises(ValueError, match='line 1: .*100,000 columns'):
        read('1,' * 3_000_000)
    os.mkfifo(tmp_path / 'pipe')
    with pytest.raises(ValueError, match='not a regular file'):
        read_graph(tmp_path / 'pipe')
