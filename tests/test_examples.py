import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from pyg_dagnn import cli
from pyg_dagnn.prediction import league

ROOT = Path(__file__).parents[1]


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
        'dagnn_minibatch --epochs 50',
    ],
)
def test_examples_learn_from_the_graph(run, command):
    out = run(*command.split(), '--dataset', 'digits')
    # With the edges removed, none of them passes 0.79.
    assert float(re.findall(r'Test: ([\d.]+)', out)[-1]) > 0.82


def test_sage_learns_through_a_neighbor_loader(run, data_root):
    # An MLP scores under 0.6 on Cora.
    assert float(run('sage_minibatch', '--epochs', '10').split()[-1]) > 0.75


def losses(out):
    return [float(loss) for loss in re.findall(r'Loss: ([\d.]+)', out)]


def test_a_users_mpnn_has_pygs_losses(run):
    fast, plain = (
        run('mpnn', '--dataset', 'digits', '--epochs', '8', *flag)
        for flag in ([], ['--plain'])
    )
    assert len(losses(fast)) == 8 and 'convs.2      fused' in fast
    assert losses(fast) == pytest.approx(losses(plain), abs=2e-4)


def test_an_rgcn_link_predictor_has_pygs_losses(run, data_root, tmp_path):
    triples = np.load(data_root / 'fb15k-237' / 'triples.npz')
    few = {part: rows[rows[:, 1] < 8][:9000] for part, rows in triples.items()}
    np.savez(path := tmp_path / 'triples.npz', **few)
    fast, plain = (
        run('rgcn_link', '--triples', str(path), '--epochs', '4', *flag)
        for flag in ([], ['--plain'])
    )
    assert losses(fast)[-1] < losses(fast)[0] and 'one dense product' in fast
    assert losses(fast) == pytest.approx(losses(plain), abs=2e-4)


@pytest.mark.parametrize(
    'script, epochs, least',
    [
        ('molecules', 6, 0.65),  # the larger class has 58%
        ('sampling', 1, 0.8),
        ('point_cloud', 4, 0.6),
        ('knowledge_graph', 10, 0.3),
    ],
)
def test_pygs_own_scripts_learn_under_run(script, epochs, least, request):
    path = ROOT / 'examples' / 'pyg' / f'{script}.py'
    assert 'pyg_dagnn' not in path.read_text()
    command = [sys.executable, '-m', 'pyg_dagnn', 'run', '--routes', path]
    command += ['--epochs', str(epochs)]
    if '--root' in path.read_text():
        command += ['--root', request.getfixturevalue('data_root')]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(done.stdout.split()[-1]) > least and ' fused ' in done.stderr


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


PAGES = [*ROOT.glob('*.md'), *ROOT.glob('docs/*.md')]


def blocks(page, language):
    return re.findall(rf'```{language}\n(.*?)```', page.read_text('utf-8'), re.S)


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.stem)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in 'HEAT', 'FINAL', 'ROUNDS':
        monkeypatch.setattr(league, name, 10)
    assert not blocks(page, '(?:py|pycon)')
    scope = {}
    exec('\n'.join(map(dedent, blocks(page, 'python'))), scope)
    if 'result' in scope:
        assert scope['result'].test_accuracy > 0.82


def test_the_commands_in_the_docs_parse(monkeypatch):
    monkeypatch.setattr(cli, '_run', lambda _: None)
    text = ''.join(block for page in PAGES for block in blocks(page, 'sh'))
    commands = re.findall(
        r'(?:^pyg-dagnn|-m pyg_dagnn) (.*)', text.replace('\\\n', ''), re.M
    )
    assert len(commands) > 10
    for command in commands:
        assert cli.main(shlex.split(command, comments=True)) == 0
