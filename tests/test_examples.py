import re
import runpy
import sys
from textwrap import dedent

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
    'command',
    [
        'dagnn --epochs 100 --dropout 0.2',
        'accelerate --epochs 100',
        'gat --epochs 100',
        'gcn --epochs 100',
        'appnp --epochs 100',
        'gpr_gnn --epochs 100',
        'explain --epochs 40',
        'embedding_features --epochs 60',
        pytest.param('dagnn_minibatch --epochs 50', marks=needs_torch_sparse),
    ],
)
def test_examples_learn_from_the_graph(run, command):
    out = run(*command.split(), '--dataset', 'digits')
    # With the edges removed, none of them passes 0.79.
    assert float(re.findall(r'Test: ([\d.]+)', out)[-1]) > 0.82


def test_node_predictor(run):
    assert float(run('node_predictor').split()[-1]) > 0.8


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
    'page',
    [
        'README',
        'CONTRIBUTING',
        'docs/accelerate',
        'docs/own-layer',
        'docs/training',
        'docs/embeddings',
    ],
)
def test_the_code_in_the_docs_runs(page, pytestconfig):
    text, scope = (pytestconfig.rootpath / f'{page}.md').read_text('utf-8'), {}
    blocks = [*map(dedent, re.findall(r'```python\n(.*?)```', text, re.S))]
    assert blocks
    exec('\n'.join(blocks), scope)
    if 'result' in scope:
        assert scope['result'].test_accuracy > 0.82
