"""Predictions and model files that would be wrong without a word."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from pyg_dagnn import NodePredictor
from pyg_dagnn.data import read_graph
from pyg_dagnn.prediction import run as runs
from pyg_dagnn.training.classifier import Classifier, Schema
from pyg_dagnn.training.presets import preset
from tests.prediction.test_second_day import fitted, reloaded


def test_like_reads_as_training_did(tables, tmp_path):
    nodes = tables[0][['id', 'kind']].assign(size=np.arange(240) % 7)
    edges = pd.concat([tables[1], tables[1][:99]]).set_axis(['payee', 'payer'], axis=1)
    edges = edges[edges.payee < edges.payer]
    how = {'source': 'payer', 'target': 'payee', 'directed': True, 'merge': 'sum'}
    predictor = fitted(nodes, edges, **how)
    predictor.save(tmp_path / 'model.pt')
    classifier = Classifier.load(tmp_path / 'model.pt')
    got = classifier.predict(read_graph(edges, nodes, like=classifier.columns))
    want = predictor.predict(nodes, edges, **how).sort_index().filter(like='ity_')
    assert got.numpy() == pytest.approx(want.to_numpy(), abs=1e-6)
    with pytest.raises(ValueError, match='trained with directed=True'):
        classifier.predict(read_graph(edges, nodes, label='kind'))


def test_a_header_of_numbers_is_remembered(tables, tmp_path):
    nodes, path = tables[0].assign(id=tables[0].id - 1000), tmp_path / 'edges.csv'
    edges = (tables[1][tables[1].source < tables[1].target] - 1000)[1:]
    edges.to_csv(path, header=['0', '1'], index=False)
    predictor = reloaded(fitted(nodes, path, edges_header=True), tmp_path)
    assert predictor.predict(nodes, path).equals(predictor.predict(nodes, edges))


def test_a_model_file_holds_no_id(tables, tmp_path):
    nodes, edges = tables[0].replace({'id': {1007: 'patient-7'}}), tables[1]
    predictor = fitted(nodes, edges[(edges != 1007).all(axis=1)])
    assert 'nodes without edges: patient-7' in predictor.notes
    assert 'nodes without edges' in reloaded(predictor, tmp_path).notes
    assert b'patient' not in (tmp_path / 'model.pt').read_bytes()


@pytest.mark.parametrize('label', ['kind', 'age'])
def test_without_test_nodes_nothing_is_called_a_test_score(run, tables, label):
    nodes = tables[0].replace({'split': {'test': 'train'}})
    predictor = NodePredictor(label, model='gcn', epochs=2).fit(nodes, tables[1])
    assert 'test' not in json.dumps([predictor.scores, predictor.each_run])
    nodes.to_csv('n.csv')
    tables[1].to_csv('e.csv')
    command = f'train --edges e.csv --nodes n.csv --label {label} --epochs 2'
    report = run(f'{command} --json')
    assert report['scored_on'] == 'validation' and 'test' not in json.dumps(report)
    assert ' validation nodes' in run(command)


def grown(y, edge_index):
    train = torch.arange(len(y)) >= 10
    data = Data(torch.randn(len(y), 1), edge_index, y=y, train_mask=train)
    data.val_mask = ~train
    schema = Schema.of(data)
    return runs.train(
        preset('files', 'trees-labels').but(epochs=3), data, schema, 0
    ).out


@pytest.mark.parametrize('only', [0, 1, 2])
def test_trees_whose_training_nodes_have_one_class(only):
    y = torch.cat([torch.arange(10) % 3, torch.full((90,), only)])
    assert grown(y, torch.randint(100, (2, 300)))[:, only].min() > 0.999


def test_trees_on_more_nodes_than_scikit_learn_bins():
    out = grown(torch.arange(500_000) % 2, torch.tensor([[20], [33]]))
    assert out == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize('label', ['kind', 'age'])
def test_under_a_default_of_float64(tables, tmp_path, label):
    torch.set_default_dtype(torch.float64)
    try:
        predictor = NodePredictor(label).fit(*tables)
        got = reloaded(predictor, tmp_path).predict(*tables)
        assert len(predictor.explain()) and len(predictor.explain(*tables, node=1000))
    finally:
        torch.set_default_dtype(torch.float32)
    assert got.equals(NodePredictor.load(tmp_path / 'model.pt').predict(*tables))


def test_under_joblibs_multiprocessing_backend(tables):
    predictor = NodePredictor('kind', model='gcn', epochs=2, runs=2, n_jobs=2)
    want = predictor.fit(*tables).each_run
    with joblib.parallel_config('multiprocessing'):
        assert predictor.fit(*tables).each_run == want


@pytest.mark.parametrize('kind', [list, tuple, np.array, lambda row: [*np.array(row)]])
def test_lists_that_were_saved_as_text(tables, tmp_path, kind):
    nodes, edges = tables[0][['id', 'kind']], tables[1]
    nodes = nodes.assign(
        at=[kind([y / 4, -0.5 * n]) if n else None for n, y in enumerate(nodes.kind)],
        tags=[kind(["it's", f'a, {y}']) for y in nodes.kind],
    )
    nodes.to_csv(path := tmp_path / 'nodes.csv', index=False)
    with pytest.warns(UserWarning, match='gives the label away'):
        want, got = fitted(nodes, edges), fitted(path, edges)
    assert got._fitted().schema.encoders == want._fitted().schema.encoders
    pair = got.predict(path, edges), want.predict(nodes, edges)
    assert pair[0].probability.tolist() == pair[1].probability.tolist()


@pytest.mark.parametrize('ids', ['zq{}x', '00{}7', '90{}71'])
def test_a_model_file_holds_no_id_and_no_stray_cell(ids, tmp_path):
    n = np.arange(80)
    id = np.array([*map(ids.format, n)])
    nodes = pd.DataFrame({'id': id, 'label': np.array(['a', 'b'])[n % 2]})
    nodes['dose'] = ['ask her sister' if k == 5 else str(k % 7) for k in n]
    nodes['day'] = ['at easter' if k == 9 else f'2020-01-{k % 9 + 13}' for k in n]
    nodes['manager'] = pd.Categorical(id[n % 4])
    nodes['desk'] = np.where(n < 4, id[7], np.array(['east', 'west'])[n % 2])
    nodes['team'] = [f'red{k};blue;{id[k % 3]}' for k in n]
    nodes['bio'] = [f'works on floor{k} beside {id[k % 5]}' for k in n]
    edges = pd.DataFrame({'source': id, 'target': id[n - 2]})
    predictor = NodePredictor(model='gcn', epochs=2).fit(nodes, edges)
    assert 'left out as names or ids: manager' in predictor.notes
    predictor.save(tmp_path / 'model.pt')
    saved = torch.load(tmp_path / 'model.pt')
    text = repr([saved['schema'], saved['report']])
    assert not any(
        word in text for word in ('sister', 'easter', *map(repr, id.tolist()))
    )
    assert all(word in text for word in ('east', 'blue', 'beside'))
    loaded = NodePredictor.load(tmp_path / 'model.pt')
    assert loaded.predict(nodes, edges).equals(predictor.predict(nodes, edges))
    with pytest.raises(ValueError, match="as numbers, but here is '0 mg'"):
        loaded.predict(nodes.assign(dose=nodes.dose + ' mg'), edges)


@pytest.mark.filterwarnings('error:The number of unique classes')
def test_many_classes_in_a_small_table_get_no_warning_of_regression():
    n = np.arange(60)
    nodes = pd.DataFrame({'id': n, 'a': np.sin(n), 'label': [f'c{k % 28}' for k in n]})
    edges = pd.DataFrame({'source': n, 'target': (n + 1) % 60})
    assert NodePredictor(n_jobs=1).fit(nodes, edges).scores
