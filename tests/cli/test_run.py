"""Each script runs in a process of its own, as it does for a user."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

RUN = [sys.executable, '-m', 'pyg_dagnn', 'run']
MODEL = """
    import torch
    from torch_geometric import nn
    from torch_geometric.data import Data

    torch.manual_seed(0)
    x, index = torch.randn(2000, 32), torch.randint(2000, (2, 30_000))
"""


@pytest.fixture
def script(tmp_path):
    def script(code, *command, **options):
        (tmp_path / 'script.py').write_text(textwrap.dedent(code))
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, **options
        )

    return script


@pytest.mark.parametrize('how', [['script.py'], ['-m', 'script'], ['./script.py']])
@pytest.mark.parametrize(
    'ending',
    ['', 'sys.exit(3)', 'sys.exit("no")', '1 / 0', 'raise KeyboardInterrupt', '('],
)
def test_it_runs_as_python_would(script, how, ending):
    code = f"""
        import atexit, sys
        print(__name__, __file__, sys.argv, sys.path, input(), 'torch' in sys.modules)
        atexit.register(lambda: print(sys.modules['__main__'].atexit))
        {ending}
    """
    arguments = [*how, '--routes', '-h', '--', '-m', 'a b', '']
    ours, plain = (
        script(code, *start, *arguments, input='typed') for start in (RUN, RUN[:1])
    )
    assert ours.returncode == plain.returncode
    assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)


def test_ctrl_c_reaches_the_script(tmp_path):
    (tmp_path / 'script.py').write_text('print(flush=True); input()')
    pipes = dict.fromkeys(['stdin', 'stdout', 'stderr'], subprocess.PIPE)
    with subprocess.Popen([*RUN, tmp_path / 'script.py'], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
        assert process.stderr.read().endswith(b'KeyboardInterrupt\n')


def test_a_missing_script_is_named(script, run):
    assert 'missing.py' in script('', *RUN, 'missing.py').stderr
    assert 'Name a script' in run('run --routes')


def test_a_users_own_modules_come_first(script, tmp_path):
    (tmp_path / 'site').mkdir()
    (tmp_path / 'site' / 'sitecustomize.py').write_text('mine = 1')
    (tmp_path / 'torch_cluster.py').write_text('mine = 2')
    code = 'import sitecustomize, torch_cluster as c; print(sitecustomize.mine, c.mine)'
    env = os.environ | {'PYTHONPATH': str(tmp_path / 'site')}
    done = script(code, *RUN, '--check', 'script.py', env=env)
    assert done.stdout == '1 2\n' and 'called no model' in done.stderr


def test_models_and_loaders_are_fast_reported_and_saved_plain(script, tmp_path):
    code = f"""{MODEL}
    import copy, sys
    from torch_geometric.loader import DataLoader

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.sage = nn.SAGEConv(32, 8)
            self.edge = nn.EdgeConv(nn.MLP([16, 8, 8]))

        def forward(self, data):
            data.x = self.sage(data.x, data.edge_index)
            return self.edge(data.x, nn.knn_graph(data.x, 8))

    def main():
        model, loader = Net(), DataLoader([Data(x, index)])
        for each in model, model, copy.deepcopy(model):
            for batch in loader:
                out = each(batch)
        torch.save([model.sage, loader, model.sage(x, index), x, index], 'saved.pt')
        print(torch.rand(1), out.sum().round(), 'pyg_dagnn.batching' in sys.modules)
        model.sage(x[:, :5], index)

    main()
    """
    done = script(code, *RUN, '--routes', '--check', 'script.py')
    assert done.stdout == script(code, *RUN, 'script.py').stdout
    assert done.returncode == 1 and done.stdout.endswith('True\n')
    error, check, routes = done.stderr.split('pyg-dagnn: ')
    assert check.startswith('the first call of Net\nLargest relative difference')
    assert 'sage_conv.py' in error and 'pyg_dagnn' not in error
    assert 'Net.sage  fused      3  message is a weighted sum' in routes
    assert 'batch_norm at edge_conv.py' in routes
    load = """
        import sys, torch
        layer, loader, out, *inputs = torch.load('saved.pt', weights_only=False)
        torch.testing.assert_close(layer(*inputs), out)
        assert len(list(loader)) == 1 and 'pyg_dagnn' not in sys.modules
    """
    assert not script(load, sys.executable, 'script.py').returncode


def test_the_run_is_pythons_whatever_it_reports(script):
    code = f"""{MODEL}
    import numpy, pickle, sys
    import torch.nn.functional as F

    noise, calls = numpy.random.default_rng(0), []
    x = (torch.rand(2000, 96) < 0.05).float()

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.GATConv(96, 8, dropout=0.5)

        def forward(self, rows):  # its graph is global
            calls.append(noise.random())
            return self.conv(F.dropout(x, 0.5, self.training), index)[rows]

    model = Net()
    for _ in range(3):
        out = F.dropout(model(torch.arange(5)).repeat(1000, 1))
        print(round(out.sum().item(), 1), torch.rand(1), calls[-1])
    print(pickle.loads(pickle.dumps(model.forward))(torch.arange(5)).shape)
    if 'pyg_dagnn' in sys.modules:
        print(sys.modules['pyg_dagnn'].routes(model), file=sys.stderr)
    """
    want = script(code, sys.executable, 'script.py').stdout
    quiet, told = (
        script(code, *RUN, *f, 'script.py') for f in ([], ['--routes', '--check'])
    )
    assert want.count('\n') == 4 and quiet.stdout == told.stdout == want
    assert '(the model)  sparse' in quiet.stderr and told.stderr.startswith(
        quiet.stderr
    )


def test_torch_waits_for_the_script_beside_a_real_extra(script, tmp_path):
    (tmp_path / 'site').mkdir()
    (tmp_path / 'site' / 'torch_cluster.py').write_text('import torch')
    code = 'import sys; print("torch" in sys.modules)'
    env = os.environ | {'PYTHONPATH': str(tmp_path / 'site')}
    assert script(code, *RUN, 'script.py', env=env).stdout == 'False\n'


def test_pip_builds_none_of_the_extras(script, tmp_path):
    (tmp_path / 'more.txt').write_text('torch_cluster>=1.5,<1.6\npyg-lib', 'utf-16')
    pins = 'torch-scatter==2.0.9+pt112cu116\ntorch-sparse>=0.6  # any\n-r more.txt'
    (tmp_path / 'requirements.txt').write_text(pins)
    pip = ['-m', 'pip', 'install', '--no-index', '--dry-run', '-r', 'requirements.txt']
    done = script('', *RUN, *pip)
    assert done.stdout.count('Requirement already satisfied') == 4, done.stderr


def test_spawned_workers_have_the_extras(script):
    code = f"""{MODEL}
    import torch_scatter
    from torch_geometric.loader import NeighborLoader

    if __name__ == '__main__':
        options = {{'num_workers': 1, 'multiprocessing_context': 'spawn'}}
        print(len(list(NeighborLoader(Data(x, index), [2], batch_size=500, **options))))
    """
    assert script(code, *RUN, 'script.py').stdout == '4\n'


def test_what_else_a_script_does_with_a_model(script):
    code = f"""{MODEL}
    import pyg_dagnn, torch_geometric
    from torch.testing import assert_close

    def make():
        torch.manual_seed(0)
        return nn.Sequential('x, i', [(nn.GraphSAGE(32, 8, 2), 'x, i -> x')])

    left = pyg_dagnn.accelerate(make(), False)
    want, model = left(x, index), make()
    assert {{route.name for route in pyg_dagnn.routes(left).values()}} == {{'pyg'}}
    for form in (
        torch.compile(make(), backend='eager'),
        torch.jit.trace(make(), (x, index), check_trace=False),
        torch.nn.DataParallel(make()),
        model,
        torch.compile(model, backend='eager'),
    ):
        assert_close(form(x, index), want)
    assert pyg_dagnn.routes(model)['module_0.convs.0'].name == 'fused'
    layer = model[0].convs[0]
    assert_close(torch.jit.script(layer)(x, index), layer(x, index))
    if not torch_geometric.__version__.startswith('2.6'):
        kinds = [('a', name, 'a') for name in 'rs']
        hetero = nn.to_hetero(nn.GraphSAGE(32, 8, 2), (['a'], kinds))
        hetero({{'a': x}}, dict.fromkeys(kinds, index))
        assert 'fused' in {{route.name for route in pyg_dagnn.routes(hetero).values()}}
    """
    done = script(code, *RUN, 'script.py')
    assert not done.returncode, done.stderr


def test_a_notebook_loads_it_as_an_extension(script):
    cells = f"""
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.run_cell('%load_ext pyg_dagnn')
    shell.run_cell('''{MODEL}
    conv = nn.SAGEConv(32, 8)
    out = conv(x, nn.knn_graph(x, 20))
    import pyg_dagnn
    print(pyg_dagnn.routes(conv)[''].name)
    ''').raise_error()
    """
    assert script(cells, sys.executable, 'script.py').stdout == 'fused\n'
