"""The estimator, what it trains, and the reasons that it gives."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted
from torch.testing import assert_close

from pyg_dagnn import NodePredictor
from pyg_dagnn.nn.residual import Residual
from pyg_dagnn.prediction import league, settings, target, trees
from pyg_dagnn.prediction.problem import for_training
from pyg_dagnn.prediction.run import mean, train
from pyg_dagnn.training.checkpoint import Checkpoint
from pyg_dagnn.training.classifier import Classifier
from pyg_dagnn.training.presets import preset


def trained(model, tables, label='kind', seed=0):
    problem = for_training(tables[1], tables[0], label)
    data = problem.split(0)
    recipe = preset('files', model).but(epochs=12, patience=60)
    return train(recipe, data, problem.schema, seed), data


def test_it_is_an_estimator_with_the_commands_settings(tables):
    predictor = NodePredictor('kind', model='dagnn', K=3, epochs=4, runs=2)
    assert {*settings.NAMES} < predictor.get_params().keys()
    copy = clone(predictor.fit(*tables)).set_params(K=2)
    check_is_fitted(predictor)
    with pytest.raises(ValueError, match='not fitted'):
        check_is_fitted(copy)
    assert copy.fit(*tables)._fitted().model.prop.K == 2
    assert [scores['seed'] for scores in copy.each_run] == [0, 1]
    with pytest.raises(ValueError, match='K= applies to model='):
        copy.set_params(model='gcn').fit(*tables)


def test_processes_change_no_result(tables):
    alone, together = (NodePredictor('kind', n_jobs=n).fit(*tables) for n in (1, 2))
    assert alone.league.equals(together.league)
    assert alone.predict(*tables).equals(together.predict(*tables))


def test_the_drawn_split_and_a_drawn_seed(tables):
    nodes, edges = tables[0].drop(columns='split'), tables[1]
    predictor = NodePredictor('kind', model='mlp', epochs=5, seed=None, refit=False)
    predictor.fit(nodes, edges)
    split = predictor.split
    assert split.value_counts().to_dict() == {'train': 144, 'val': 48, 'test': 48}
    right = predictor.predict(nodes, edges).label == nodes.set_index('id').kind
    assert right[split == 'test'].mean() == predictor.scores['test_accuracy']
    again = clone(predictor).set_params(seed=predictor.scores['seed']).fit(nodes, edges)
    assert again.scores == predictor.scores


def test_each_score_has_an_interval_of_the_right_width(tables):
    nodes, edges = tables
    for label in 'paid', 'age':
        found = NodePredictor(label, model='mlp', epochs=5).fit(nodes, edges).scores
        names = found.keys() - {'seed', 'best_epoch', 'intervals', 'recall'}
        assert found['intervals'].keys() == names - {'scored_on', 'val_score'}
        assert all(
            low < found[n] < high for n, (low, high) in found['intervals'].items()
        )
    errors = (nodes.age - nodes.age[nodes.split == 'train'].median()).abs()
    errors = errors[nodes.split == 'test'].dropna()
    assert found['median_mae'] == pytest.approx(errors.mean())
    width = np.ptp(found['intervals']['median_mae'])
    assert width == pytest.approx(2 * 1.96 * errors.sem(), rel=0.2)


@pytest.mark.parametrize(
    'labels, positive',
    [([1, 2], '1'), ([2, 1], '1'), (['Yes', 'no'], 'Yes'), (['b', 'a'], 'a')],
)
def test_the_positive_class(tables, labels, positive):
    nodes = tables[0].assign(kind=np.where(tables[0].kind > 0, *labels))
    schema = (
        NodePredictor('kind', model='mlp', epochs=1)
        .fit(nodes, tables[1])
        ._fitted()
        .schema
    )
    assert schema.class_names[schema.positive] == positive


def test_classes_keep_their_type_and_mixes_are_noted(tables):
    nodes, edges = tables
    predictor = NodePredictor('kind', model='mlp', epochs=1)
    coded = nodes.assign(kind=pd.Categorical(np.arange(240) % 30 * 7))
    assert predictor.fit(coded, edges).predict(coded, edges).label.dtype == np.int64
    predictor.fit(nodes.assign(kind=['g1', 'g1;g7', 'g7'] * 80), edges)
    assert 'took each mix of labels as one class: g1;g7' in predictor.notes


@pytest.mark.parametrize('factor', [1, -1, 1e290])
def test_a_skewed_amount_keeps_its_sign_and_beats_the_median(tables, factor):
    random = np.random.default_rng(0)
    size = random.normal(size=240)
    views = factor * np.exp(8 + 2.5 * size + random.normal(0, 0.2, 240))
    nodes, edges = tables[0][['id', 'split']].assign(size=size, views=views), tables[1]
    predictor = NodePredictor('views', model='residual').fit(nodes, edges)
    assert (predictor.predict(nodes, edges).value / factor > 0).all()
    assert predictor.scores['mae'] < 0.6 * predictor.scores['median_mae']


@pytest.mark.parametrize('count, left_out', [(499, 0), (1000, 2), (100_000, 7)])
def test_the_farthest_skewed_labels_are_not_predicted(count, left_out):
    schema = SimpleNamespace(skew=(0.0, 1.0))
    values = np.random.default_rng(0).permutation(count).astype(float)
    assert target.bounds(values, schema) == (left_out, count - 1 - left_out)


def test_huge_labels_score_as_small_ones(tables):
    nodes, edges = tables
    predictor = NodePredictor('age', model='mlp', epochs=5)
    small = predictor.fit(nodes, edges).scores
    huge = predictor.fit(nodes.assign(age=nodes.age * 1e300), edges).scores
    assert (huge['r2'], huge['mae'] / 1e300) == pytest.approx(
        (small['r2'], small['mae'])
    )


def test_a_split_without_training_nodes(tables):
    with pytest.raises(
        ValueError, match=r'\(split\): no node with a label is in train'
    ):
        NodePredictor('kind').fit(tables[0].assign(split='test'), tables[1])


@pytest.mark.parametrize('label', ['kind', 'paid', 'age'])
def test_our_trees_are_scikit_learns(tables, label, monkeypatch, tmp_path):
    kept, keep = [], trees._keep
    monkeypatch.setattr(trees, '_keep', lambda *a: kept.append(a) or keep(*a))
    found, data = trained('trees-labels', tables, label)
    ((model, booster, rounds),) = kept
    X = trees._features(model, data, 0)[data.val_mask].numpy()
    stages = booster.staged_predict if label == 'age' else booster.staged_predict_proba
    want = [*stages(X)][rounds - 1].reshape(len(X), -1)
    found.classifier.save(path := tmp_path / 'model.pt')
    got = Classifier.load(path).outputs(data, data.train_mask)[data.val_mask]
    assert got == pytest.approx(want, abs=1e-6)

    saved = torch.load(path, weights_only=True)
    saved['weights']['links'][0, 1:] = 10**6
    torch.save(saved, path)
    with pytest.raises(ValueError, match='trees are damaged'):
        Classifier.load(path).outputs(data, data.train_mask)


def test_trees_that_win_are_what_is_saved(tables, tmp_path):
    size = np.random.default_rng(0).random(240)
    nodes = tables[0][['id']].assign(size=size, kind=(size * 4).astype(int) % 2)
    predictor = NodePredictor('kind').fit(nodes, tables[1])
    assert 'Boosted trees' in predictor.league.model[0]
    predictor.save(path := tmp_path / 'model.pt')
    got = NodePredictor.load(path).predict(nodes, tables[1])
    assert (got.label.to_numpy() == nodes.kind).mean() > 0.9


def test_a_blend_is_the_mean_of_its_parts(tables, tmp_path):
    (first, data), (second, _) = (trained('residual', tables, seed=s) for s in (0, 1))
    third, _ = trained('trees-labels', tables)
    blend = mean([mean([first, second], data), third], data)
    blend.classifier.save(path := tmp_path / 'model.pt')
    want = (first.out + second.out) / 4 + third.out / 2
    assert np.abs(first.out - second.out).max() > 0.05
    assert Classifier.load(path).outputs(data, data.train_mask) == pytest.approx(
        want, abs=1e-6
    )


def test_residual_hears_from_as_far_as_it_has_blocks():
    path = torch.stack([torch.arange(5), torch.arange(1, 6)])
    model, x = (
        Residual(3, 8, 2, 2, 0.0, False, False),
        torch.randn(6, 3, requires_grad=True),
    )
    (grad,) = torch.autograd.grad(
        model(x, torch.cat([path, path.flip(0)], 1))[0].sum(), x
    )
    assert_close(grad.any(1), torch.arange(6) <= 2)


def test_a_short_budget_goes_to_the_first_entrants(tables, monkeypatch):
    clock, play = [0.0], league._train

    def slowly(*args):
        clock[0] += args[-1]
        return play(*args)

    monkeypatch.setattr(
        league, 'time', type('Time', (), {'monotonic': lambda: clock[0]})
    )
    monkeypatch.setattr(league, '_train', slowly)
    models = NodePredictor('kind', budget=1000).fit(*tables).league.model
    assert {*models} & {*league.ENTRANTS} == {*[*league.ENTRANTS][:3]}
    assert 750 <= clock[0] <= 1000


def test_the_reasons_for_a_node_find_a_planted_cause(run):
    random, n = np.random.default_rng(0), 600
    nodes = pd.DataFrame(random.normal(size=(n, 3)), columns=['debt', 'age', 'height'])
    nodes['ill'] = np.arange(n) < 20
    nodes.insert(0, 'id', [f'n{k}' for k in range(n)])
    ends = random.integers(n, size=(1500, 2))
    exposed = np.isin(range(n), [*ends[ends[:, 0] < 20, 1], *ends[ends[:, 1] < 20, 0]])
    nodes['risk'] = np.where(exposed | (nodes.debt > 1), 'high', 'low')
    edges = pd.DataFrame(nodes.id.to_numpy()[ends], columns=['source', 'target'])
    predictor = NodePredictor('risk', model='residual', epochs=150).fit(nodes, edges)

    indebted = nodes[~exposed].debt.idxmax()
    first = predictor.explain(nodes, edges, node=f'n{indebted}').iloc[0]
    assert (first.kind, first['name'], first.effect > 0.5) == ('column', 'debt', True)
    contacts = ends[(ends < 20).sum(1) == 1]
    once = [pair for pair in np.sort(contacts) if (contacts == pair[1]).sum() == 1]
    ill, node = next(pair for pair in once if nodes.debt[pair[1]] < 0)
    first = predictor.explain(nodes, edges, node=f'n{node}').iloc[0]
    assert (first.kind, first['name'], first.effect > 0.5) == (
        'neighbour',
        f'n{ill}',
        True,
    )
    with pytest.raises(ValueError, match="no node 'nobody'"):
        predictor.explain(nodes, edges, node='nobody')

    predictor.save('m.pt')
    nodes.to_csv('n.csv')
    edges.to_csv('e.csv')
    out = run(
        f'predict m.pt --edges e.csv --nodes n.csv --explain n{node}'
    ).splitlines()
    heading = out.index(f'n{node} is high. What each adds to the probability of that:')
    assert out[heading + 1].endswith(f'neighbour  n{ill}')


@pytest.mark.parametrize('label', ['paid', 'age'])
def test_a_checkpoint_changes_neither_the_model_nor_the_report(
    run, tables, label, monkeypatch
):
    tables[0].to_csv('n.csv')
    tables[1].to_csv('e.csv')
    command = f'train --edges e.csv --nodes n.csv --label {label} --epochs 25 --json'
    want = run(f'{command} --save plain.pt --save-split split.csv')
    assert pd.read_csv('split.csv').dropna().split.value_counts()['test'] > 40

    def interrupt(self):
        save(self)
        if len(self.progress.result.history) == 13:
            raise KeyboardInterrupt

    save = Checkpoint.save_if_due
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, 'save_if_due', interrupt)
        assert 'interrupted' in run(command.replace('--json', '--checkpoint c.pt'))
    assert len(torch.load('c.pt')['history']) == 10
    assert run(f'{command} --checkpoint c.pt --save resumed.pt') == want
    plain, resumed = (Classifier.load(name) for name in ('plain.pt', 'resumed.pt'))
    assert_close(plain.model.state_dict(), resumed.model.state_dict(), rtol=0, atol=0)
    assert plain.schema.threshold == resumed.schema.threshold


def test_a_flag_that_auto_lacks_gets_the_true_cause(run, tables):
    tables[0][['id', 'kind']].to_csv('n.csv')
    tables[1].to_csv('e.csv')
    result = run('train --edges e.csv --nodes n.csv --label kind --epochs 100')
    assert (
        result.startswith('exit 2') and 'no features' in result and '--epochs' in result
    )


def test_reasons_that_move_nothing_come_with_a_warning(tables, monkeypatch):
    predictor = NodePredictor('kind', model='mlp', epochs=1).fit(*tables)
    sure = torch.eye(len(predictor._fitted().schema.class_names))[[0] * len(tables[0])]
    monkeypatch.setattr(Classifier, 'outputs', lambda *_: sure)
    with pytest.warns(UserWarning, match='no one column or neighbour moves'):
        found = predictor.explain(*tables, node=tables[0].id[0])
    assert (found.effect == 0).all()
