import csv
import gzip
import random
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_dagnn.data import read_graph, read_labels

NODES = 'id,size,price,topic\n007,1,-2.5,cat\nNA,0,1e3,dog\na,3,0.25,\nb,4,7,cat\n'
EDGES = 'source,target,weight\n007,NA,0.5\na,NA,2\nb,007,1\n'


@pytest.fixture
def read(tmp_path):
    def read(edges=EDGES, nodes=NODES, suffix='.csv', **options):
        paths = []
        for name, text in ('edges', edges), ('nodes', nodes):
            if text is not None:
                paths.append(tmp_path / f'{name}{suffix}')
                paths[-1].write_bytes(text.encode() if isinstance(text, str) else text)
        return read_graph(*paths, **({'label': -1} if nodes else {}) | options)

    return read


def assert_is_the_sample(data):
    assert (data.node_ids, data.class_names) == (
        ['a', 'b', 'NA', '007'],
        ['cat', 'dog'],
    )
    assert data.x.tolist() == [[3, 0.25], [4, 7], [0, 1000], [1, -2.5]]
    assert data.y.tolist() == [-1, 0, 1, 0]
    assert data.edge_index.tolist() == [[0, 1, 2, 2, 3, 3], [2, 3, 0, 3, 1, 2]]
    assert data.edge_weight.tolist() == [2, 1, 2, 0.5, 1, 0.5]


def without_header(text):
    return text.partition('\n')[2]


FORMS = {
    'clean': str,
    'semicolons': lambda t: t.replace(',', ';'),
    'decimal commas': lambda t: t.replace(',', ';').replace('.', ','),
    'tabs': lambda t: t.replace(',', '\t'),
    'spaces': lambda t: t.replace(',', '   '),
    'padded cells': lambda t: t.replace(',', ' , '),
    'no header': without_header,
    'upper case': lambda t: t.partition('\n')[0].upper() + '\n' + without_header(t),
    'bom': lambda t: '\ufeff' + t,
    'bom, no header': lambda t: '\ufeff' + without_header(t),
    'crlf': lambda t: t.replace('\n', '\r\n'),
    'no last newline': str.rstrip,
    'comments': lambda t: '# a, b; c\n' + t.replace('\n', '\n% it\'s "odd\n'),
    'empty rows': lambda t: '\n' + t.replace('\n', '\n\n,,\n'),
    'title': lambda t: 'Export 2024\n\n' + t,
    'padded title': lambda t: 'My graph,,\n' + t,
    'title with commas': lambda t: 'Papers, by topic\n' + t,
    'title over spaces': lambda t: 'My graph\n' + t.replace(',', ' '),
    'title, no header': lambda t: 'My graph\n' + without_header(t),
    'trailing separators': lambda t: t.replace('\n', ',,\n'),
    'quoted': lambda t: ''.join(
        '"' + line.replace(',', '","') + '"\n' for line in t.split()
    ),
    'reversed rows': lambda t: '\n'.join(t.split()[:1] + t.split()[:0:-1]),
}


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('block', [2_000_000, 4])
def test_every_form_reads_as_the_clean_one(read, form, block, monkeypatch):
    monkeypatch.setattr('pyg_dagnn.data.sources.text.BLOCK', block)
    edges, nodes = FORMS[form](EDGES), FORMS[form](NODES)
    assert_is_the_sample(read(edges, nodes))
    assert_close(read(edges, None).edge_index, read().edge_index)


@pytest.mark.parametrize('labelled', [2, 8, 12])
def test_blank_labels_do_not_make_decimal_commas_the_separator(read, labelled):
    answers = ['a;train', 'b;val'] * (labelled // 2) + [';'] * (12 - labelled)
    rows = [f'n{n};{n};{n},5;{answers[5 * n % 12]}\n' for n in range(12)]
    nodes = 'id;age;size;topic;part\n' + ''.join(rows)
    data = read('n0;n1\n', nodes, label='topic', split='part')
    assert data.x.tolist() == [[n, n + 0.5] for n in range(12)]
    assert (data.y >= 0).sum() == labelled


def test_accents_match_however_they_are_composed(read):
    data = read('Zoe\u0308,a\n', NODES.replace('007', 'Zo\u00eb'), edges_header=False)
    assert [data.node_ids[n] for n in data.edge_index[0]] == ['a', 'Zo\u00eb']


def test_gzip_and_other_encodings(read):
    assert_is_the_sample(
        read(*(gzip.compress(t.encode()) for t in (EDGES, NODES)), '.csv.gz')
    )
    files = [text.encode('utf-16') for text in (EDGES, NODES)]
    assert_is_the_sample(read(*files, encoding='utf-16'))
    with pytest.raises(ValueError, match='encoding='):
        read(*files)
    with pytest.raises(ValueError, match='cannot read this .gz file'):
        read(gzip.compress(EDGES.encode())[:-9], None, '.gz')


def test_columns_by_name_and_position(read):
    rows = [line.split(',') for line in NODES.split()]
    moved = ''.join(f'{r[3]},{r[1]},note,{r[0]},{r[2]}\n' for r in rows)
    assert_is_the_sample(read(nodes=moved, label='TOPIC', id=4, ignore=['note']))
    assert_is_the_sample(read(',Target,Source,w\n0,007,NA,.5\n1,a,NA,2\n2,b,007,1\n'))
    assert read(
        nodes=NODES.replace('size,price', '0,1'), label='topic'
    ).feature_names == ['0', '1']


def test_repeats_loops_and_zero_weights(read):
    data = read(EDGES + 'NA,007,0.5\na,b,0\n')
    assert_is_the_sample(data)
    assert data.notes == ['merged 1 repeated edges', 'dropped 1 edges of weight 0']
    assert read(nodes=NODES + 'Total,8,9,').notes == ['nodes without edges: Total']
    twice = 'a,b,1\nb,a,3\na,a,5\n'
    for merge, weight in ('sum', 4), ('mean', 2), ('max', 3):
        assert read(twice, merge=merge).edge_weight.tolist() == [5, weight, weight]
    data = read(twice, directed=True)
    assert (data.edge_index.tolist(), data.edge_weight.tolist()) == (
        [[0, 0, 1], [0, 1, 0]],
        [5, 1, 3],
    )


@pytest.mark.parametrize(
    'files, message',
    [
        (
            {'edges': '# c\n' + EDGES + '\nb,z,1'},
            r"edges.csv, line 7, column 2 \(target\): node 'z'",
        ),
        ({'edges': 'a,z\na,b\n'}, "line 1, column 2: node 'z'"),
        ({'edges': EDGES + 'a,b,-1'}, 'line 5, column 3.*negative'),
        ({'edges': EDGES + 'a,b'}, 'line 5, column 3.*empty'),
        ({'edges': EDGES + 'a,b,1,2,3'}, 'line 5: 5 cells'),
        ({'edges': EDGES + 'a,"b,1\nb,a,1'}, 'line 5: a quotation mark'),
        ({'edges': EDGES + 'NA,a,3'}, 'line 5: .*line 3.*merge='),
        ({'edges': ''}, 'no rows'),
        ({'edges': 'source,target\n'}, 'header but no rows'),
        ({'edges': 'a|b\nb|a\n'}, 'sep='),
        ({'nodes': NODES + 'a,1,1,cat'}, 'nodes.csv, line 6, column 1.*also on line 4'),
        ({'nodes': NODES + ',1,1,cat'}, 'line 6, column 1.*empty'),
        (
            {'nodes': NODES.replace('1,-2.5', 'big,-2.5')},
            r"line 2, column 2 \(size\): 'big'",
        ),
        ({'nodes': NODES.replace('0.25', '')}, 'line 4, column 3.*empty'),
        ({'nodes': NODES.replace('0.25', 'nan')}, 'line 4, column 3.*finite'),
        (
            {'nodes': NODES.replace('dog', 'cat')},
            "line 2, column 4.*every label is 'cat'",
        ),
        ({'nodes': NODES.replace('price', 'SIZE')}, 'column 3.*this name'),
        ({'label': 'kind'}, "no column 'kind'.*label="),
    ],
)
def test_errors_name_the_place(read, files, message):
    with pytest.raises(ValueError, match=message):
        read(**files)


@pytest.mark.parametrize(
    'edges, flag, answer, ids, weight',
    [
        ('1;2;1.234\n', 'decimal=', {'decimal': ','}, ['1', '2'], [1234, 1234]),
        ('1\t2\t1,500\n', 'decimal=', {'decimal': ','}, ['1', '2'], [1.5, 1.5]),
        (
            'ann,bo\ncy,di\n',
            'edges_header=False',
            {'edges_header': True},
            ['cy', 'di'],
            None,
        ),
        ('from,to,year\n1,2,1999\n', 'weight=', {'weight': 'none'}, ['1', '2'], None),
        ('1,#a,2\n#a,1,2\n', 'comments=', {'comments': ''}, ['1', '#a'], [2, 2]),
    ],
)
def test_an_ambiguity_names_the_flag_that_settles_it(
    read, edges, flag, answer, ids, weight
):
    with pytest.raises(ValueError, match=flag):
        read(edges, None)
    data = read(edges, None, **answer)
    assert data.node_ids == ids
    assert (
        data.edge_weight is None
        if weight is None
        else data.edge_weight.tolist() == weight
    )


def test_an_error_names_a_second_separator_that_fits(read):
    edges, nodes = 'a;b,a;b,1.5\nc;,d,2\nc;,c;,3\n', 'a;b,1,2,p\nc;,3,4,q\nd,5,6,p\n'
    with pytest.raises(ValueError, match="split at ';'; for ',', pass sep="):
        read(edges, nodes)
    assert read(edges, nodes, sep=',').node_ids == ['d', 'c;', 'a;b']
    with pytest.raises(ValueError, match=r"unknown_nodes='add'\.$"):
        read('a;b;1,5\nb;z;2,5\n')  # decimal commas raise no doubt


@pytest.mark.parametrize('twin', ['CAT', 'cat.', '\uff43\uff41\uff54'])
def test_classes_that_look_alike_are_named(read, twin):
    data = read(nodes=NODES.replace('7,cat', f'7,{twin}'))
    assert set(data.class_names) == {'cat', 'dog', twin}
    pair = ', '.join(sorted(['cat', twin]))
    assert data.notes == [f'kept apart classes that look alike: {pair}']


def test_the_size_limit_counts_unpacked_text(read, monkeypatch):
    monkeypatch.setattr('pyg_dagnn.data.sources.packing.MAX_BYTES', 1000)
    with pytest.raises(ValueError, match='over the limit'):
        read(gzip.compress(b'1,2\n' * 1000), None, '.gz')


def test_several_labels_for_a_node(tmp_path):
    path = tmp_path / 'labels.txt'
    for header in '', 'node label\n':
        path.write_text(header + '7 x\n7 y\n9 y\n')
        matrix, classes = read_labels(path, ['7', '8', '9'])
        assert (matrix.int().tolist(), classes) == (
            [[1, 1], [0, 0], [0, 1]],
            ['x', 'y'],
        )
    path.write_text('6 x\n7 y\n')
    with pytest.raises(ValueError, match="line 1.*'6' is not in the edge list"):
        read_labels(path, ['7'])


@pytest.mark.parametrize(
    'text, options',
    [
        ('label,node\n0,0\n1,1\n0,2\n', {}),
        (',node,label\n0,2,0\n1,1,1\n2,0,0\n', {}),
        ('user,age,kind\n0,31,0\n1,32,1\n2,33,0\n', {'label': 'kind'}),
    ],
)
def test_labels_are_found_by_name(tmp_path, text, options):
    (path := tmp_path / 'labels.csv').write_text(text)
    assert read_labels(path, [*'012'], **options)[0].int().argmax(1).tolist() == [
        0,
        1,
        0,
    ]
    if options:
        with pytest.raises(ValueError, match='Name the labels with label='):
            read_labels(path, [*'012'])


@given(
    ids=st.lists(
        st.text('01aNé"=,; ', min_size=1, max_size=5)
        .map(str.strip)
        .filter(lambda t: t.strip('",; ')),
        min_size=3,
        max_size=12,
        unique=True,
    ),
    sep=st.sampled_from(',;\t'),
    header=st.booleans(),
    seed=st.integers(0, 99),
)
def test_round_trip(tmp_path, ids, sep, header, seed):
    generator = random.Random(seed)
    nodes = {
        name: (generator.uniform(-9, 9), generator.random(), 'pq'[n % 2])
        for n, name in enumerate(ids)
    }
    edges = {
        (generator.choice(ids), generator.choice(ids)): generator.random() + 1
        for _ in ids
    }
    tables = {
        'edges': [('source', 'target', 'weight'), *((*k, v) for k, v in edges.items())],
        'nodes': [('id', 'u', 'v', 'y'), *((k, *v) for k, v in nodes.items())],
    }
    for name, rows in tables.items():
        with open(tmp_path / name, 'w', encoding='utf-8', newline='') as file:
            csv.writer(file, delimiter=sep).writerows(rows[not header :])
    paths = tmp_path / 'edges', tmp_path / 'nodes'
    read = partial(read_graph, *paths, label=4, directed=True, dtype=torch.float64)
    try:
        data = read()
    except ValueError as error:  # only ids full of separators may be ambiguous
        assert set(''.join(ids)) & set(',;') and 'sep=' in str(error)
        data = read(sep=sep)
    names = data.node_ids
    assert {
        name: (*x, data.class_names[y])
        for name, x, y in zip(names, data.x.tolist(), data.y)
    } == nodes
    got = {
        (names[i], names[j]): w.item()
        for i, j, w in zip(*data.edge_index, data.edge_weight)
    }
    assert got == pytest.approx(edges)
