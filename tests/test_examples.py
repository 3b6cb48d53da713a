import re
import runpy
import sys

import pytest

from tests.oracle import needs_torch_sparse


@pytest.fixture
def run(pytestconfig, monkeypatch, capsys):
    def run(name, *flags):
        monkeypatch.setattr(sys, 'argv', [name, *flags])
        runpy.run_path(str(pytestconfig.rootpath / 'examples' / f'{name}.py'))
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    'name',
    [
        'dagnn',
        'gcn',
        'explain',
        'embedding_features',
        pytest.param('dagnn_minibatch', marks=needs_torch_sparse),
    ],
)
def test_examples_learn(run, name):
    out = run(name, '--dataset', 'digits', '--epochs', '25')
    assert float(re.findall(r'Test: ([\d.]+)', out)[-1]) > 0.3  # chance is 0.1


def test_message_passing(run):
    lines = run('message_passing').splitlines()
    assert lines[0] == 'edge_index: message -> aggregate -> update'
    assert lines[1] == 'sparse adj_t: message_and_aggregate -> update'
    assert [line.rpartition(': ')[2] for line in lines[3:]] == [
        '[0.0, 1.0, 5.5]',
        '[0.0, 1.0, 11.0]',
        '[0.0, 1.0, 10.0]',
        '[110.0, 100.0, 0.0]',
        '[11.0, 200.0]',
    ]


@pytest.mark.parametrize(
    'page', ['README', 'docs/own-layer', 'docs/training', 'docs/embeddings']
)
def test_the_code_in_the_docs_runs(page, pytestconfig):
    text, scope = (pytestconfig.rootpath / f'{page}.md').read_text('utf-8'), {}
    blocks = re.findall(r'```python\n(.*?)```', text, re.S)
    assert blocks
    exec('\n'.join(blocks), scope)
    if 'result' in scope:
        assert scope['result'].test_accuracy > 0.5
