import io
from pathlib import Path

import pandas as pd
import pytest
import torch

from pyg_dagnn.data import read_graph
from pyg_dagnn.training.classifier import Classifier

FILES = '--edges edges.csv --nodes nodes.csv'
VERSION_1 = Path(__file__).parents[1] / 'released' / 'model-v1.pt'


def predictions(run, model='model.pt', flags=''):
    assert 'Wrote' in run(f'predict {model} {FILES} --out out.csv {flags}')
    return pd.read_csv('out.csv', dtype={'id': str}, keep_default_na=False).set_index(
        'id'
    )


@pytest.mark.parametrize('model', ['dagnn', 'gcn', 'appnp', 'sgc', 'gpr'])
def test_files_in_and_predictions_out(run, nodes, model):
    report = run(f'train {FILES} --label topic --model {model} --save model.pt --json')
    assert report['macro_f1'] > 0.85 > report['mlp']['macro_f1'] > 0.45
    assert torch.load('model.pt', weights_only=True)['version'] == 5
    got = predictions(run)
    assert (list(got), len(got)) == (['label', 'probability'], 240)
    assert "'=1+1" in got.index and '007' in got.index
    unlabelled = nodes[200:].replace('=dog', "'=dog")
    assert (got.label[unlabelled.id].values == unlabelled.topic.values).mean() > 0.85
    every = predictions(run, flags='--all-probabilities')
    assert list(every)[2:] == ['probability_=dog', 'probability_EU', 'probability_cat']
    assert every.iloc[:, 2:].max(axis=1).equals(got.probability)


def test_features_are_matched_and_new_nodes_are_welcome(run, nodes):
    want = predictions(run, VERSION_1)
    more = pd.concat([nodes, nodes[:1].assign(id='new')])
    for table, header in (
        (
            more[['id', 'noise', 'debt', 'time']]
            .rename(columns=str.upper)
            .assign(note='x'),
            True,
        ),
        (more, False),
        (more.drop(columns='topic'), False),
    ):
        table.to_csv('nodes.csv', index=False, header=header)
        assert predictions(run, VERSION_1).drop('new').equals(want)
    nodes[['id', 'debt']].to_csv('nodes.csv', index=False)
    assert 'missing: time, noise' in run(f'predict {VERSION_1} {FILES} --out out.csv')


def test_the_version_1_file_opens_whole(nodes, tmp_path):
    classifier = Classifier.load(VERSION_1)
    assert classifier.class_names == ['=dog', 'NA', 'cat']
    assert (classifier.recipe.hidden, classifier.recipe.K) == (8, 3)
    files = tmp_path / 'edges.csv', tmp_path / 'nodes.csv'
    data = read_graph(*files, like=classifier.columns, dtype=torch.float64)
    assert classifier.predict(data)[0].tolist() == pytest.approx(
        [0.67846, 0.18288, 0.13866], abs=1e-4
    )


def test_own_split_column(run, nodes):
    nodes.assign(part=['Train', 'train', 'valid', 'TEST', ''] * 48).to_csv(
        'nodes.csv', index=False
    )
    assert '48 test nodes' in run(
        f'train {FILES} --label topic --split-column part --epochs 2'
    )


def test_files_that_are_not_whole_models(run, nodes):
    whole, path = VERSION_1.read_bytes(), Path('model.pt')
    command = f'predict model.pt {FILES} --out out.csv'
    flipped = whole.replace(b'noise', b'nois3')
    for content in whole[:-99], flipped, b'', b'id,x\n':
        path.write_bytes(content)
        assert 'cut short or damaged' in run(command)
    for foreign in {'weight': torch.ones(1)}, torch.nn.Linear(1, 1):
        torch.save(foreign, path)
        assert 'not a pyg_dagnn model' in run(command)
    torch.save(torch.load(VERSION_1) | {'version': 99}, path)
    assert 'version 99' in run(command)
    assert 'Will not write' in run(f'predict {VERSION_1} {FILES} --out nodes.csv')


def test_cora_as_first_published(run, data_root):
    cora = data_root / 'cora-linqs'
    files = f'--edges {cora}/cora.cites --nodes {cora}/cora.content'
    assert (
        run(f'train {files} --label -1 --epochs 100 --save model.pt --json')[
            'test_accuracy'
        ]
        >= 0.85
    )
    assert run(f'predict model.pt {files} --out out.csv --json')['nodes'] == 2708


def test_a_terminal_that_lacks_a_letter(run, nodes, monkeypatch):
    nodes.replace('cat', 'caf\u00e9').to_csv('nodes.csv', index=False)
    monkeypatch.setattr('sys.stdout', out := io.TextIOWrapper(io.BytesIO(), 'ascii'))
    assert run(f'train {FILES} --label topic --epochs 2') == ''
    out.seek(0)
    assert r'caf\xe9' in out.read()


def test_parquet_in_and_out(run, nodes):
    nodes.to_parquet('nodes.parquet')
    want = predictions(run, VERSION_1)
    run(
        f'predict {VERSION_1} --edges edges.csv --nodes nodes.parquet --out out.parquet'
    )
    got = pd.read_parquet('out.parquet')
    assert '=1+1' in got.id.tolist() and got.probability.dtype == 'float32'
    assert got.probability.tolist() == pytest.approx(
        want.probability.tolist(), abs=1e-6
    )


@pytest.mark.parametrize('edges', ['', 'source,target\n'])
def test_no_edges_and_an_id_like_a_comment(run, nodes, edges):
    Path('edges.csv').write_text(edges)
    nodes.replace('007', '#tag').to_csv('nodes.csv', index=False, quoting=1)
    assert '#tag' in predictions(run, VERSION_1).index
    Path('edges.csv').write_text('source,target\n001,#tag\n')
    assert '#tag' in read_graph('edges.csv', 'out.csv', label='label').node_ids


def test_the_summary_names_the_columns_and_errors_name_flags(run, nodes):
    pd.read_csv('edges.csv', dtype=str).set_axis(['p', 'q'], axis=1).to_csv('edges.csv')
    out = run(f'train {FILES} --label topic --epochs 2 --source q --target p')
    assert '  source: q; target: p; id: id; label: topic\n' in out
    assert '--source and --target go together' in run(f'train {FILES} --source q')
