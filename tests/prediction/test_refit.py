import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_dagnn import NodePredictor
from pyg_dagnn.prediction import league, refit, trees
from pyg_dagnn.training.presets import MODELS

LINE = 'The saved model has since learned from them too.'


@pytest.fixture
def unsplit(tables):
    return tables[0][['id', 'age', 'city', 'kind']], tables[1]


@pytest.fixture
def coins():
    """Labels that only memory gets right, and edges that say nothing."""
    random, n = np.random.default_rng(0), 150
    nodes = pd.DataFrame(random.normal(size=(n, 4))).add_prefix('x')
    nodes = nodes.assign(id=range(n), side=random.integers(2, size=n))
    return nodes, pd.DataFrame({'source': range(n), 'target': random.permutation(n)})


def both(label, *tables, **settings):
    return [
        NodePredictor(label, refit=each, n_jobs=1, **settings).fit(*tables)
        for each in (True, False)
    ]


def test_the_choice_and_the_scores_are_those_without_it(unsplit, tmp_path):
    final, scored = both('kind', *unsplit)
    assert (final.refitted, scored.refitted) == (True, False)
    assert final.scores == scored.scores
    assert final.league.equals(scored.league) and final.split.equals(scored.split)
    assert final.explain().equals(scored.explain())
    got = final.predict(*unsplit)
    assert not got.equals(scored.predict(*unsplit))

    final.save(path := tmp_path / 'model.pt')
    for other in NodePredictor.load(path), pickle.loads(pickle.dumps(final)):
        assert other.refitted and other.predict(*unsplit).equals(got)
    side_by_side = NodePredictor('kind', n_jobs=2).fit(*unsplit)
    assert side_by_side.predict(*unsplit).equals(got)


@pytest.mark.parametrize('model', MODELS)
def test_a_test_label_reaches_the_saved_model_and_not_the_scored(unsplit, model):
    nodes, edges = unsplit
    amounts = model != 'grand'
    if amounts:  # whose split does not depend on the labels
        nodes = nodes.assign(kind=nodes.kind + np.linspace(0, 1, len(nodes)))
    final, scored = both('kind', nodes, edges, model=model, epochs=20)
    assert not final.predict(nodes, edges).equals(scored.predict(nodes, edges))
    if amounts:
        changed, test = nodes.copy(), (final.split == 'test').to_numpy()
        changed.loc[test, 'kind'] = nodes.kind[test].to_numpy()[::-1]
        others = both('kind', changed, edges, model=model, epochs=20)
        for one, other, is_same in zip((final, scored), others, (False, True)):
            a, b = (each.predict(nodes, edges).value for each in (one, other))
            assert np.allclose(a, b, atol=1e-4) == is_same


def test_every_model_of_a_blend_and_of_the_spare_learns(unsplit, monkeypatch):
    entrants = 'Boosted trees, with labels', 'Residual, with labels', 'MLP, no graph'
    monkeypatch.setattr(league, 'ENTRANTS', {n: league.ENTRANTS[n] for n in entrants})
    ranked = league.League.ranked

    def blends_first(self, label_free=False):
        return sorted(ranked(self, label_free), key=lambda name: -name.count('+'))

    monkeypatch.setattr(league.League, 'ranked', blends_first)
    final, scored = (each._fitted() for each in both('kind', *unsplit))
    assert len({recipe.model for recipe in final._recipes}) == 3
    for new, old in (final, scored), (final.without_labels, scored.without_labels):
        assert (new._recipes, new._shares) == (old._recipes, old._shares)
        for a, b in zip(new._models, old._models, strict=True):
            assert not all(map(torch.equal, *(m.state_dict().values() for m in (a, b))))


def test_trees_learn_every_label_and_never_as_their_own_input(coins, monkeypatch):
    name, fits, prepared = 'Boosted trees, with labels', [], trees._prepared
    monkeypatch.setattr(league, 'ENTRANTS', {name: league.ENTRANTS[name]})
    monkeypatch.setattr(league, 'MAX_AVERAGED', 0)  # there is no network

    def spy(*args):
        fits.append(args)
        return prepared(*args)

    monkeypatch.setattr(trees, '_prepared', spy)
    predictor = NodePredictor('side').fit(*coins)
    model, config, data, seed = fits[-1]
    assert data.train_mask.all()
    before = prepared(model, config, data, seed)[1]
    data.y[0] = 1 - data.y[0]
    same = np.isclose(before, prepared(model, config, data, seed)[1], equal_nan=True)
    assert same[0].all() and not same.all()

    nodes, edges = coins
    flipped = nodes.assign(side=nodes.side.where(nodes.id != 0, 1 - nodes.side))
    a, b = (predictor.predict(each, edges) for each in (nodes, flipped))
    assert a.iloc[0].equals(b.iloc[0])


def test_the_threshold_stays_and_the_bounds_cover_all_labels(coins):
    final, scored = (p._fitted().schema for p in both('side', *coins, model='mlp'))
    assert (final.positive, final.threshold) == (scored.positive, scored.threshold)
    assert final.threshold != 0.5

    nodes, edges = coins[0].assign(side=np.linspace(1, 2, 150)), coins[1]
    split = NodePredictor('side', model='mlp', epochs=1).fit(nodes, edges).split
    nodes.loc[(split == 'test').idxmax(), 'side'] = -0.1
    final, scored = both('side', nodes, edges, model='mlp', epochs=5)
    assert [p._fitted().schema.bounds[0] for p in (final, scored)] == [-np.inf, 0]


@pytest.mark.parametrize('val', ['val', 'train'])
def test_a_given_split_is_obeyed(tables, val):
    nodes = tables[0].assign(split=tables[0].split.replace('val', val))
    asked, plain = both('kind', nodes, tables[1], model='residual-labels', epochs=20)
    assert not asked.refitted
    assert asked.predict(nodes, tables[1]).equals(plain.predict(nodes, tables[1]))


@pytest.mark.parametrize('in_time', [0, 1])
def test_the_budget_covers_it(unsplit, monkeypatch, in_time):
    budgets, compete = [], league.compete

    def spy(data, schema, seed, budget, n_jobs):
        budgets.append(budget)
        return compete(data, schema, seed, None, 1)

    clock = itertools.chain([0] * in_time, itertools.repeat(np.inf))
    monkeypatch.setattr(league, 'compete', spy)
    monkeypatch.setattr(refit, 'time', SimpleNamespace(monotonic=lambda: next(clock)))
    final, scored = both('kind', *unsplit, budget=1000)
    assert budgets == [750, 1000]
    assert final.refitted == bool(in_time)
    assert final.predict(*unsplit).equals(scored.predict(*unsplit)) != bool(in_time)


def test_the_command_says_so_in_one_line(unsplit, run):
    for name, frame in zip(('nodes', 'edges'), unsplit):
        frame.to_csv(f'{name}.csv', index=False)
    train = 'train --edges edges.csv --nodes nodes.csv --label kind --epochs 20'
    final = run(f'{train} --save model.pt').splitlines()
    assert NodePredictor.load('model.pt').refitted
    scored = run(f'{train} --save model.pt --no-refit').splitlines()
    assert not NodePredictor.load('model.pt').refitted
    assert [line.endswith(LINE) for line in final].count(True) == 1
    assert [line for line in final if LINE not in line] == scored
    assert run(f'{train} --save final.pt --json')['refitted']
    assert LINE not in run(train) + run('train --epochs 2 --save digits.pt')


def test_a_word_is_no_truth_value():
    with pytest.raises(ValueError, match="refit must be True or False, got 'no'"):
        NodePredictor(refit='no')
