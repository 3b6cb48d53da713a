import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch_geometric.data import Data

from pyg_dagnn import NodePredictor
from pyg_dagnn.prediction import league, scores
from pyg_dagnn.training.classifier import Classifier, Schema
from pyg_dagnn.training.presets import MODELS

TREES = 'Boosted trees, no graph'


def test_from_tables_to_a_file_and_back(tables, tmp_path):
    nodes, edges = tables
    predictor = NodePredictor('kind').fit(nodes, edges)
    ranks = predictor.league.set_index('model').val_score
    assert {*league.ENTRANTS} <= {*ranks.index}
    assert predictor.scores['val_score'] == ranks.iloc[0] > ranks[TREES] + 0.2
    got, test = predictor.predict(nodes, edges), (nodes.split == 'test').to_numpy()
    assert got.index.tolist() == nodes.id.tolist()
    right = got.label.to_numpy() == nodes.kind.to_numpy()
    assert right[test].mean() == predictor.scores['test_accuracy'] > 0.9

    predictor.save(path := tmp_path / 'model.pt')
    assert torch.load(path, weights_only=True)['version'] == 5
    loaded = NodePredictor.load(path)
    assert loaded.predict(nodes, edges).equals(got)
    new = nodes.drop(columns=['kind', 'split', 'name']).assign(city='Quito')
    with pytest.warns(UserWarning):
        assert loaded.predict(new, edges).probability.between(1 / 3, 1).all()
    with pytest.raises(ValueError, match=r"\(age\): .* as numbers, but here is 'old'"):
        loaded.predict(new.assign(age='old'), edges)
    assert (loaded.scores, loaded.notes) == (predictor.scores, predictor.notes)
    assert loaded.league.equals(predictor.league)
    assert loaded.get_params() == predictor.get_params()
    with pytest.raises(ValueError, match='NodePredictor.load'):
        Classifier.load(path).predict(Data())


@pytest.mark.parametrize('model', ['auto', 'labelprop'])
def test_test_labels_change_no_prediction_for_a_test_node(tables, model):
    nodes, edges = tables[0][['id', 'age', 'kind', 'split']], tables[1]
    test = (nodes.split == 'test').to_numpy()
    blanked = nodes.assign(kind=nodes.kind.mask(test))
    seen, unseen = (
        NodePredictor('kind', model=model).fit(t, edges).predict(t, edges)[test]
        for t in (nodes, blanked)
    )
    assert seen.equals(unseen)


def test_no_node_sees_its_own_label_but_others_do(tables):
    nodes, edges = tables[0][['id', 'kind']], tables[1]
    predictor = NodePredictor('kind', model='residual-labels').fit(nodes, edges)
    changed = nodes.copy()
    changed.iloc[0, 1] = (changed.iloc[0, 1] + 1) % 3
    before, after = (predictor.predict(t, edges) for t in (nodes, changed))
    assert before[:1].equals(after[:1]) and not before.equals(after)


def test_labels_and_edges_are_enough(tables):
    nodes, edges = tables[0][['id', 'kind']], tables[1]
    assert NodePredictor('kind').fit(nodes, edges).scores['test_accuracy'] > 0.9
    with pytest.raises(ValueError, match="dagnn needs features.*model='auto'"):
        NodePredictor('kind', model='dagnn').fit(nodes, edges)


def test_regression_is_in_the_units_of_the_label(tables):
    nodes, edges = tables[0][['id', 'age', 'paid', 'kind', 'split']], tables[1]
    noise = np.random.default_rng(0).normal(0, 500, 240)
    nodes = nodes.assign(kind=1e6 + 1e4 * nodes.kind + 2e4 * nodes.paid + noise)
    predictor = NodePredictor('kind', model='residual-labels').fit(nodes, edges)
    got, test = predictor.predict(nodes, edges), (nodes.split == 'test').to_numpy()
    pair = nodes.kind[test], got.value[test]
    assert list(got) == ['value']
    assert predictor.scores['r2'] == pytest.approx(metrics.r2_score(*pair), rel=1e-4)
    assert predictor.scores['mae'] == pytest.approx(
        metrics.mean_absolute_error(*pair), rel=1e-4
    )
    assert predictor.scores['r2'] > 0.9
    assert predictor.explain().index[:2].tolist() == ['paid', '(the graph)']


def test_the_threshold_has_the_best_macro_f1_on_validation_nodes():
    random, every = np.random.default_rng(0), torch.ones(200, dtype=torch.bool)
    y = (random.random(200) < 0.85).astype(int)  # so class 0 is the rare one
    p = (0.1 * (y == 0) + 0.2 * random.random(200)).round(2)  # with ties
    data = Data(y=torch.tensor(y), train_mask=every, val_mask=every, test_mask=~every)
    out, schema = np.stack([p, 1 - p], 1), Schema(None, ['fraud', 'honest'])
    scores.decide(out, data, schema)
    found = scores.held_out_scores(out, data, schema)
    best = max(metrics.f1_score(y, p <= cut, average='macro') for cut in p)
    assert (schema.positive, found['macro_f1']) == (0, pytest.approx(best))
    assert found['average_precision'] == pytest.approx(
        metrics.average_precision_score(y == 0, p)
    )
    assert found['roc_auc'] == pytest.approx(metrics.roc_auc_score(y == 0, p))
    assert found['majority_accuracy'] == y.mean() and found['recall']['fraud'] > 0.3


def test_a_spent_budget_leaves_one_model(tables):
    predictor = NodePredictor('kind', budget=1e-9).fit(*tables)
    assert len(predictor.league) == 1 and predictor.league.epochs[0] <= 4


def test_misuse_is_named(tables):
    with pytest.raises(ValueError, match='Call fit or load'):
        NodePredictor().predict(*tables)
    with pytest.raises(ValueError, match="budget applies to model='auto'"):
        NodePredictor(model='gcn', budget=3)
    with pytest.raises(ValueError, match='which column to predict with label='):
        NodePredictor().fit(*tables)
    with pytest.raises(TypeError, match="unexpected keyword argument 'wieght'"):
        NodePredictor('kind').fit(*tables, wieght='w')


def test_the_command(run, tables):
    nodes, edges = tables
    nodes.assign(kind=nodes.kind.map({0: 'yes', 1: 'no', 2: 'no'})).to_csv('n.csv')
    edges.to_csv('e.csv')
    files = '--edges e.csv --nodes n.csv'
    out = run(
        f'train {files} --label kind --model auto --explain --plot p.png --save m.pt'
    )
    for text in (
        TREES,
        '95% intervals',
        'Majority',
        'average precision',
        'Recall',
        '(the graph)',
    ):
        assert text in out
    assert '±' not in out
    run(f'predict m.pt {files} --out out.csv')
    assert list(pd.read_csv('out.csv')) == [
        'id',
        'label',
        'probability',
        'probability_yes',
    ]
    nodes.assign(rich=nodes.paid & (nodes.city != 'Oslo')).to_csv('n.csv')
    assert 'Try --model auto' in run(f'train {files} --label rich --epochs 100')
    assert '--K does not go with --model auto' in run(
        f'train {files} --label kind --model auto --K 2'
    )
    report = run(f'train {files} --label age --epochs 5 --runs 2 --json')
    assert {'r2', 'mae', 'test_std'} <= report.keys() and 'test_accuracy' not in report


@pytest.mark.parametrize('model', MODELS)
def test_every_model_takes_sparse_features(run, tables, model):
    nodes, edges = tables
    words = pd.DataFrame(np.eye(240, dtype=int)[:, :100], nodes.index).add_prefix('w')
    nodes[['id', 'kind']].join(words).to_csv('n.csv')
    edges.to_csv('e.csv')
    files = '--edges e.csv --nodes n.csv'
    run(f'train {files} --label kind --model {model} --epochs 2 --save m.pt')
    assert 'Wrote 240' in run(f'predict m.pt {files} --out out.csv')
