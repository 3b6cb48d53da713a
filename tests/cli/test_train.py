import signal
import subprocess
import sys
import time

import pytest

from pyg_dagnn.training.presets import MODELS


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
        ('--passes 3', 'needs --consistency'),
        ('--label topic', 'needs --edges'),
        ('--edges e.csv', 'go together'),
        ('--edges e.csv --nodes n.csv', 'e.csv: No such file'),
        ('--save missing/model.pt', 'Cannot write missing/model.pt'),
        ('--plot run.doc', '.png'),
    ],
)
def test_bad_flags_get_one_line(run, flags, message):
    result = run(f'train {flags}')
    assert result.startswith('exit') and message in result


@pytest.mark.skipif(sys.platform == 'win32', reason='sends a POSIX signal')
@pytest.mark.parametrize('when', ['importing', 'training'])
def test_ctrl_c(when, nodes, tmp_path):
    flags = '-m pyg_dagnn train --edges edges.csv --nodes nodes.csv --label topic'
    flags += ' --runs 999'
    process = subprocess.Popen(
        [sys.executable, '-X', 'importtime', *flags.split()],
        cwd=tmp_path,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    cue = 'torch_geometric' if when == 'importing' else 'sklearn.metrics\n'
    assert any(cue in line for line in process.stdout)
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=120)[0]
    assert 'pyg-dagnn: interrupted' in output and 'Traceback' not in output
    assert process.returncode in (130, -signal.SIGINT)
