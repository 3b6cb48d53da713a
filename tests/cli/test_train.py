import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from pyg_dagnn.cli import train
from pyg_dagnn.training.presets import MODELS
from pyg_dagnn.training.step import Step


def test_the_demo_beats_an_mlp(run):
    report = run('train --json')
    assert report['test_accuracy'] > max(0.85, report['mlp']['test_accuracy'] + 0.05)


@pytest.mark.parametrize('model', MODELS)
def test_runs_seeds_settings_and_plots(run, model, tmp_path):
    command = f'train --model {model} --split random --epochs 3 --lr 0.02 --json'
    both = run(f'{command} --runs 2 --seed 4 --plot run.png')
    assert (both['runs'], both['settings']['config']['lr']) == (2, 0.02)
    assert both['each_run'][1] == run(f'{command} --seed 5')['each_run'][0]
    assert (tmp_path / 'run.png').read_bytes().startswith(b'\x89PNG')


def test_the_papers_settings_and_figure(run, data_root):
    command = f'train --dataset citeseer --root {data_root} --epochs 2'
    assert '(paper: accuracy 73.3 ± 0.6)' in run(command)
    config = run(f'{command} --json')['settings']['config']
    assert (config['weight_decay'], config['consistency']) == (0.02, 0)
    assert (
        run(f'{command} --json --consistency')['settings']['config']['consistency'] > 0
    )


@pytest.mark.parametrize(
    'flags, message',
    [
        ('--dataset Reddit', "Unknown data set 'Reddit'"),
        ('--K -1', 'K must be'),
        ('--dropout 1', 'dropout must lie'),
        ('--runs 0', '--runs: must be 1 or more'),
        ('--device tpu', "device 'tpu'"),
        ('--model gcn --K 3', '--K applies'),
        ('--model sgc --hidden 3', '--hidden applies'),
        ('--alpha 0.2', '--alpha applies to --model appnp, gpr'),
        ('--model gpr --alpha 2', 'alpha must lie'),
        ('--K 1000000000', 'K must be a whole number, 0 to 10,000'),
        (f'--hidden {10**20}', '1 to 1,000,000'),
        ('--lr 1e30', 'lr must lie in'),
        ('--passes 3', 'needs --consistency'),
        ('--label topic', 'needs --edges'),
        ('--nodes n.csv', 'needs --edges'),
        ('--edges e.csv --nodes n.csv', 'n.csv: No such file'),
        ('--edges e.csv --nodes n.csv --lr 0', 'lr must lie in'),
        ('--save missing/model.pt', 'Cannot write missing/model.pt'),
        ('--plot run.doc', '.png'),
    ],
)
def test_bad_flags_get_one_line(run, flags, message):
    result = run(f'train {flags}')
    is_of_a_file = 'No such file' in message or 'Cannot write' in message
    assert (
        result.startswith('exit 1' if is_of_a_file else 'exit 2') and message in result
    )


def test_the_baseline_obeys_the_flags_and_saving_does_not_wait_for_it(run, monkeypatch):
    seen = []

    def spy(task, config):
        seen.append((config.epochs, config.early_stopping, Path('model.pt').exists()))
        return Step(task, config)

    monkeypatch.setattr('pyg_dagnn.prediction.run.Step', spy)
    report = run(
        'train --model gcn --epochs 3 --early-stopping 1 --save model.pt --json'
    )
    assert seen == [(3, 1, False), (3, 1, True)]
    assert (report['settings']['hidden'], report['settings']['K']) == (64, None)


def test_only_a_real_lack_of_memory_is_reported_as_one(run, monkeypatch):
    monkeypatch.setattr(train, 'run', lambda _: torch.empty(2**60, dtype=torch.uint8))
    assert 'out of memory' in run('train')
    monkeypatch.setattr(train, 'run', lambda _: torch.ones(1).expand(2).add_(1))
    with pytest.raises(RuntimeError, match='memory location'):
        run('train')


@pytest.mark.skipif(sys.platform == 'win32', reason='sets a POSIX limit')
@pytest.mark.parametrize(
    'command, path',
    [
        ('train --epochs 1 --save model.pt', 'model.pt'),
        ('train --epochs 1 --plot run.png', 'run.png'),
        ('partition --parts 2 --out .', 'shard-0-of-2.pt'),
    ],
)
def test_a_full_disk_gets_one_line_and_leaves_nothing(run, command, path, tmp_path):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, before[1]))
    try:
        result = run(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert result == f'exit 1: pyg-dagnn: {path}: File too large\n'
    assert not list(tmp_path.iterdir())


def test_ctrl_c_while_saving(run, tmp_path, monkeypatch):
    def interrupted(path, content):
        path.touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, 'write_bytes', interrupted)
    assert run('partition --parts 2 --out .') == 'exit 130: pyg-dagnn: interrupted\n'
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == 'win32', reason='sends a POSIX signal')
@pytest.mark.parametrize('when', ['importing', 'starting', 'training'])
def test_ctrl_c(when, nodes, tmp_path):
    flags = '-m pyg_dagnn train --edges edges.csv --nodes nodes.csv --label topic'
    flags += ' --runs 999'
    if when == 'importing':  # later, the workers' lines would break into the message
        flags = f'-X importtime {flags}'
    process = subprocess.Popen(
        [sys.executable, *flags.split()],
        cwd=tmp_path,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {'OMP_NUM_THREADS': '2'},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    cue = 'torch_geometric' if when == 'importing' else 'labelled nodes'
    assert any(cue in line for line in process.stdout)
    time.sleep({'importing': 0.2, 'starting': 0.05, 'training': 1}[when])
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does, to the workers too
    output = process.communicate(timeout=120)[0]
    assert 'pyg-dagnn: interrupted' in output and 'Traceback' not in output, output
    assert process.returncode in (130, -signal.SIGINT)
    with pytest.raises(ProcessLookupError):
        for _ in range(100):  # joblib's helpers end once they notice
            os.killpg(process.pid, 0)
            time.sleep(0.1)
