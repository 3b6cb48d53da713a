"""What `predict` does with tables that differ from those of training."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_dagnn import NodePredictor

pytestmark = pytest.mark.filterwarnings('error::UserWarning')


def fitted(nodes, edges, model='gcn', **options):
    return NodePredictor('kind', model=model, epochs=10).fit(nodes, edges, **options)


def reloaded(predictor, tmp_path):
    predictor.save(tmp_path / 'model.pt')
    return NodePredictor.load(tmp_path / 'model.pt')


def test_without_labels_the_best_model_that_needs_none_answers(tables, tmp_path):
    nodes, edges = tables[0][['id', 'age', 'kind']], tables[1]
    predictor = reloaded(NodePredictor('kind').fit(nodes, edges), tmp_path)
    assert predictor._fitted().takes_labels
    free = predictor.league[~predictor.league.model.str.contains('[lL]abel')].iloc[0]
    with pytest.warns(UserWarning, match='the best model that needs none') as caught:
        got = predictor.predict(nodes.drop(columns='kind'), edges)
    assert f'answers: {free.model}.' in str(caught[0].message)
    right = got.label.to_numpy() == nodes.kind.to_numpy()
    assert right[predictor_split(nodes, edges) == 'val'].mean() == free.val_score


def predictor_split(nodes, edges):
    return fitted(nodes, edges).split.to_numpy()


def test_a_named_model_warns_of_missing_labels(tables):
    nodes, edges = tables
    predictor = fitted(nodes, edges, 'residual-labels')
    for table in nodes.drop(columns='kind'), nodes.assign(kind=None):
        with pytest.warns(
            UserWarning, match='takes known labels, but the table has none'
        ):
            predictor.predict(table, edges)


def test_the_ends_the_direction_and_the_weight_are_remembered(tables, tmp_path):
    nodes, edges = tables
    edges = edges.set_axis(['payee', 'payer'], axis=1).drop_duplicates()
    edges = edges.assign(value=np.arange(len(edges)) + 1)
    how = {'source': 'payer', 'target': 'payee', 'directed': True, 'weight': 'none'}
    predictor = reloaded(fitted(nodes, edges, **how), tmp_path)
    want = predictor.predict(nodes, edges, **how)
    assert predictor.predict(nodes, edges).equals(want)
    usual = edges.rename(columns={'payer': 'source', 'payee': 'target'})
    assert predictor.predict(nodes, usual).equals(want)
    with pytest.warns(UserWarning, match='trained on directed edges'):
        assert not predictor.predict(nodes, edges, directed=False).equals(want)


def test_the_dialect_is_remembered_unless_it_cannot_apply(tables, tmp_path):
    nodes = tables[0][['id', 'kind']].assign(
        size=np.arange(240) * 7 + 1001, city=['Tromsø', 'Genève'] * 120
    )
    old, new = tmp_path / 'old.csv', tmp_path / 'new.csv'
    grouped = nodes.assign(size=[f'{n // 1000}.{n % 1000:03}' for n in nodes['size']])
    grouped.to_csv(old, sep='|', index=False, encoding='cp1252')
    nodes.to_csv(new, index=False)
    predictor = fitted(old, tables[1], sep='|', decimal=',', encoding='cp1252')
    predictor = reloaded(predictor, tmp_path)
    want = predictor.predict(nodes, tables[1]).probability.tolist()
    for path in old, new:
        assert predictor.predict(path, tables[1]).probability.tolist() == want


def test_missing_weights_and_edges(tables):
    nodes, edges = tables
    predictor = fitted(nodes, edges.assign(weight=edges.sum(axis=1)))
    with pytest.warns(UserWarning, match=r'trained with weights \(weight\)'):
        predictor.predict(nodes, edges)
    with pytest.warns(UserWarning, match='edges on average'):
        predictor.predict(nodes, edges.assign(weight=1)[:20])


@pytest.mark.parametrize(
    'at_fit, later',
    [
        (['1.0', '2.0', '3.0'], ['1', '2', '3']),
        (['1', '2', '3'], [1.0, 2.0, 3.0]),
        (['TRUE', 'FALSE', 'FALSE'], [True, False, False]),
    ],
)
def test_a_label_is_matched_in_another_spelling(tables, at_fit, later):
    nodes, edges = tables
    first, second = (
        nodes.assign(kind=np.array(s)[nodes.kind]) for s in (at_fit, later)
    )
    predictor = fitted(first, edges, 'labelprop')
    assert predictor.predict(second, edges).equals(predictor.predict(first, edges))
    mixed = first.assign(kind=np.where(nodes.paid, first.kind, second.kind.astype(str)))
    assert len(fitted(mixed, edges)._fitted().class_names) == len({*at_fit})


def test_a_category_is_matched_where_one_reading_is_possible(tables):
    nodes = tables[0].assign(post=['01234', '90210', '00007'] * 80)
    predictor = fitted(nodes, tables[1])
    changed = nodes.assign(post=nodes.post.astype(int), city=nodes.city.str.upper())
    assert predictor.predict(changed, tables[1]).equals(
        predictor.predict(nodes, tables[1])
    )
    predictor = fitted(nodes.assign(city=['Oslo', 'oslo'] * 120), tables[1])
    with pytest.warns(UserWarning, match='100% of the cells of city are new'):
        predictor.predict(nodes.assign(city='OSLO'), tables[1])


@pytest.mark.parametrize(
    'column, change, warning',
    [
        ('age', lambda age: np.nan, '100% of the cells of age are blank, against 11%'),
        ('age', lambda age: 30 * age, '89% of the cells of age lie outside'),
        (
            'city',
            lambda city: ['Quito', 'Oslo'] * 120,
            '50% of the cells of city are new',
        ),
        ('bio', lambda bio: 'rot grün', '100% of the cells of bio are new'),
        ('kind', lambda kind: kind.replace(0, 7), '80 labels that the model lacks'),
    ],
)
def test_a_column_that_has_changed_is_named(tables, tmp_path, column, change, warning):
    nodes, edges = tables
    predictor = reloaded(fitted(nodes, edges, 'residual-labels'), tmp_path)
    assert 'id: id' in predictor.predict(nodes, edges).attrs['notes']
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter('always')
        predictor.predict(nodes.assign(**{column: change(nodes[column])}), edges)
    (only,) = caught
    assert warning in str(only.message) and only.filename == __file__


def test_the_command_warns_too(run, tables):
    nodes, edges = tables
    nodes.to_csv('n.csv')
    edges.to_csv('e.csv')
    run('train --edges e.csv --nodes n.csv --label kind --epochs 2 --save m.pt')
    command = 'predict m.pt --edges e.csv --nodes n.csv --json --out'
    assert run(f'{command} p.tsv')['warnings'] == []
    assert list(pd.read_csv('p.tsv', sep='\t')) == ['id', 'label', 'probability']
    nodes.assign(age=None).to_csv('n.csv')
    assert 'age are blank' in run(f'{command} p.csv')['warnings'][0]
    for name in 'p.xlsx', 'p.json':
        assert run(f'{command} {name}').startswith('exit 2: pyg-dagnn: We do not write')


@pytest.mark.parametrize(
    'damage',
    [
        lambda saved: saved['schema'].update(center=torch.ones(99)),
        lambda saved: saved['schema']['columns'].update(features=[999]),
        lambda saved: saved.update(weights=None),
        lambda saved: saved.update(shares=[0.5, 0.5]),
        lambda saved: saved['settings'].update(model='new'),
        lambda saved: next(iter(saved['weights'].values())).fill_(torch.nan),
    ],
)
def test_a_damaged_file_is_named(tables, tmp_path, damage):
    fitted(*tables).save(path := tmp_path / 'model.pt')
    damage(saved := torch.load(path))
    torch.save(saved, path)
    with pytest.raises(ValueError, match='model.pt is damaged'):
        NodePredictor.load(path)
