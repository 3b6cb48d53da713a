import numpy as np
import pandas as pd
import pytest
import torch

from pyg_dagnn import NodePredictor
from pyg_dagnn.prediction.problem import for_training


def test_each_column_is_taken_as_what_it_is(tables, tmp_path):
    nodes, edges = tables
    nodes.to_csv(tmp_path / 'nodes.csv')
    from_text = for_training(edges, tmp_path / 'nodes.csv', 'kind').data
    assert from_text.notes[-7:] == [
        'numbers: age',
        'booleans: paid',
        'categories: city',
        'dates: joined',
        'text: bio',
        'left out as names or ids: name, account_id',
        'left out as constant: planet',
    ]
    assert from_text.num_features == 2 + 1 + 4 + 5 + 9
    assert torch.equal(from_text.x[:, 1], (torch.arange(240) % 9 == 0).float())
    torch.testing.assert_close(for_training(edges, nodes, 'kind').data.x, from_text.x)


@pytest.mark.parametrize(
    'format', ['%d.%m.%Y', '%d/%m/%Y', '%m/%d/%Y %H:%M', '%d %b %Y']
)
def test_dates_in_other_forms(tables, format):
    nodes, edges = tables
    other = nodes.assign(joined=nodes.joined.dt.strftime(format))
    assert torch.equal(*(for_training(edges, t, 'kind').data.x for t in (nodes, other)))
    with pytest.raises(ValueError, match='the day or the month'):
        for_training(
            edges, nodes.assign(joined=['01/02/2024', '03/04/2024'] * 120), 'kind'
        )


def test_codes_are_categories_and_a_stray_word_is_a_blank(tables):
    nodes, edges = tables
    nodes = nodes[['id', 'kind']].assign(
        post=['01234', '90210'] * 120, size=['big', *range(3)] + [5] * 236
    )
    assert for_training(edges, nodes, 'kind').data.notes[-3:] == [
        'categories: post',
        'numbers: size',
        'read as blank in size: big',
    ]


@pytest.mark.parametrize('form', ['${:,.2f}', '{:.2f}%', '{:.2f}\xa0€', '£ {:+.2f}'])
def test_a_sign_leaves_numbers_as_they_are(tables, tmp_path, form):
    nodes, edges = tables
    plain = nodes[['id', 'kind']].assign(price=(100 * nodes.age - 3000).round(2))
    signed = plain.assign(price=plain.price.map(form.format, na_action='ignore'))
    want = for_training(edges, plain, 'kind').data.x
    signed.to_csv(tmp_path / 'nodes.csv', index=False)
    for table in signed, tmp_path / 'nodes.csv':
        assert torch.equal(for_training(edges, table, 'kind').data.x, want)


def test_another_sign_or_none_is_refused_in_prediction(tables):
    nodes, edges = tables
    nodes = nodes[['id', 'kind']].assign(price=[f'${n % 50}' for n in range(240)])
    predictor = NodePredictor('kind', model='sgc').fit(nodes, edges)
    for price in '€5', '5', 5:
        with pytest.raises(ValueError, match=r'knows this column as numbers in \$'):
            predictor.predict(nodes.assign(price=price), edges)


def test_a_stray_among_prices_is_a_blank(tables):
    nodes, edges = tables
    nodes, prices = nodes[['id', 'kind']], [*range(2, 240)]
    want = for_training(edges, nodes.assign(p=[None, None, *prices]), 'kind').data
    nodes = nodes.assign(p=['free', '€5', *(f'${p}' for p in prices)])
    got = for_training(edges, nodes, 'kind').data
    assert torch.equal(got.x, want.x)
    assert got.notes[-2:] == ['numbers in $: p', 'read as blank in p: free, €5']


@pytest.mark.parametrize('form', ['${:,.2f}', '{:.2f} %'])
def test_a_label_with_a_sign_is_an_amount(tables, tmp_path, form):
    nodes, edges = tables
    plain = nodes[['id', 'city']].assign(price=(100 * nodes.age - 3000).round(2))
    signed = plain.assign(price=plain.price.map(form.format, na_action='ignore'))
    predictor, values = NodePredictor('price', model='labelprop'), []
    for table in plain, signed:
        predictor.fit(table, edges).save(tmp_path / 'model.pt')
        values.append(NodePredictor.load(tmp_path / 'model.pt').predict(table, edges))
    pd.testing.assert_frame_equal(*values)
    with pytest.raises(ValueError, match=r'is not a number in [$%]'):
        predictor.predict(plain, edges)


def test_wide_sparse_features_stay_sparse(tables):
    nodes, edges = tables
    words = pd.DataFrame(np.eye(240, dtype=int)[:, :150], nodes.index).add_prefix('w')
    x = for_training(edges, nodes[['id', 'kind']].join(words), 'kind').data.x
    assert (x.is_sparse, x.shape, x.values().numel()) == (True, (240, 150), 150)


def test_a_column_that_gives_the_label_away(tables):
    nodes, edges = tables
    nodes['grade'] = nodes.kind.map({0: 'low', 1: 'middle', 2: 'high'})
    assert 'grade alone gives' in for_training(edges, nodes, 'kind').warnings[0]


@pytest.mark.parametrize(
    'labels, task',
    [
        (np.arange(240) % 7, 'classify'),
        (np.arange(240) % 24, 'classify'),
        (np.arange(240) % 2 + 0.5, 'classify'),
        (np.arange(240) * 1000, 'regress'),
        (np.arange(240) % 40 / 8, 'regress'),
        (np.arange(240) % 40 + 18, None),
        (np.arange(240) % 9 / 2, None),
    ],
)
def test_classes_or_amounts(tables, labels, task):
    nodes, edges = tables[0][['id', 'paid']].assign(label=labels), tables[1]
    if task is None:
        with pytest.raises(ValueError, match="task='classify' or task='regress'"):
            for_training(edges, nodes)
    schema = for_training(edges, nodes, task=None if task else 'regress').schema
    assert (schema.target is None) == (task == 'classify')


def test_a_word_among_amounts_is_no_class(tables):
    nodes = tables[0][['id', 'paid']].assign(label=['?', *np.linspace(0, 1, 239)])
    with pytest.raises(ValueError, match=r"row 1, column 3.*unlabelled='\?'"):
        for_training(tables[1], nodes)
    assert for_training(tables[1], nodes, unlabelled='?').data.y.isnan().sum() == 1


def taken(tables, cells):
    """The note on a column of these cells, and its features in the table's order."""
    nodes = tables[0].sort_values('id')[['id', 'kind']].assign(c=cells)
    data = for_training(tables[1], nodes, 'kind').data
    return next(n for n in data.notes if n.endswith(': c')), data.x.to_dense()


DAYS = pd.Timestamp('2020-12-25') + pd.to_timedelta(range(240), 'D')


@pytest.mark.parametrize('format', ['%m/%d/%y', '%d-%b-%Y', '%d/%m/%Y', '%B %d, %Y'])
def test_more_forms_of_date(tables, format):
    assert torch.equal(taken(tables, DAYS.strftime(format))[1], taken(tables, DAYS)[1])


def test_two_dates_that_only_the_day_first_explains(tables):
    assert taken(tables, ['25/12/2020', '13/01/2021'] * 120)[0] == 'dates: c'


def test_a_word_or_the_end_of_time_among_dates(tables):
    texts = [*DAYS.strftime('%Y-%m-%d')[2:]]
    note, x = taken(tables, ['unknown', '9999-12-31', *texts])
    assert note == 'dates: c'
    assert x[:, 0].argmax() == 1 and x[:, -1].nonzero().tolist() == [[0]]


def test_a_model_of_dates_reads_typed_ones_and_refuses_another_order(tables):
    nodes, edges = tables[0][['id', 'kind']], tables[1]
    for format, other in ('%m/%d/%Y', '25/12/2020'), ('%d/%m/%Y', '12/25/2020'):
        predictor = NodePredictor('kind', model='sgc', epochs=2)
        as_text = nodes.assign(c=DAYS.strftime(format))
        want = predictor.fit(as_text, edges).predict(as_text, edges)
        assert predictor.predict(nodes.assign(c=DAYS), edges).equals(want)
        with pytest.raises(ValueError, match=f"as dates like .*'{other}'"):
            predictor.predict(nodes.assign(c=other), edges)


@pytest.mark.parametrize('as_text', [False, True])
def test_durations(tables, as_text):
    spans = pd.to_timedelta(np.arange(240) ** 2, 'min')
    note, x = taken(tables, spans.astype(str) if as_text else spans)
    assert note == 'durations: c'
    torch.testing.assert_close(x, taken(tables, np.arange(240) ** 2)[1])


def test_numbers_among_many_words_are_left_out_as_that(tables):
    cells = [n / 7 if n % 5 else f'word{n}' for n in range(240)]
    assert 'numbers among too many words' in taken(tables, cells)[0]


def test_infinities_are_blanks(tables):
    numbers = np.where(np.arange(240) % 10, np.arange(240) / 7, np.inf)
    want = taken(tables, np.where(np.isinf(numbers), np.nan, numbers))[1]
    assert torch.equal(taken(tables, numbers)[1], want)


@pytest.mark.parametrize('form', ['|'.join, list])
def test_tags(tables, form):
    note, x = taken(
        tables, [form(['red', f't{n % 7}', f'u{n % 31}']) for n in range(240)]
    )
    assert (note, x.shape, {*x.sum(1).tolist()}) == ('tags: c', (240, 39), {3})


def test_sentences_without_spaces(tables):
    letters = np.random.default_rng(0).choice([*'我们今天去学校看书吃饭'], (240, 9))
    assert taken(tables, [*map(''.join, letters)])[0] == 'text: c'


def test_a_categorical_of_integers_is_categories(tables):
    note, x = taken(tables, pd.Categorical(np.arange(240) % 30))
    assert (note, x.shape) == ('categories: c', (240, 30))


def test_vectors_get_a_column_for_each_place(tables, tmp_path):
    nodes, edges = tables[0][['id', 'kind']], tables[1]
    numbers = np.random.default_rng(0).normal(size=(240, 3))
    nodes.assign(c=list(numbers)).to_parquet(path := tmp_path / 'nodes.parquet')
    apart = nodes.assign(**dict(zip('abc', numbers.T)))
    assert torch.equal(*(for_training(edges, t, 'kind').data.x for t in (path, apart)))
