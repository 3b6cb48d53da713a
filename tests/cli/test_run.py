"""Each script runs in a process of its own, as it does for a user."""

import os
import platform
import re
import signal
import subprocess
import sys
import textwrap

import pytest

from pyg_dagnn.cli import allocator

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


def test_as_on_windows_a_script_has_time_to_save_after_ctrl_c(tmp_path):
    code = """
        import sys, time
        try:
            print(flush=True)
            input()
        except KeyboardInterrupt:
            time.sleep(0.5)
            sys.exit(7)
    """
    (tmp_path / 'script.py').write_text(textwrap.dedent(code))
    start = 'from pyg_dagnn.cli import main, run; run._CAN_EXEC = False; exit(main())'
    command = [sys.executable, '-c', start, 'run', tmp_path / 'script.py']
    pipes = dict.fromkeys(['stdin', 'stdout'], subprocess.PIPE)
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 7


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


WITHOUT_PYG = """
    import sys
    import torch
    import torch.nn.functional as F

    x = (torch.rand(2000, 200) < 0.02).float()
    A = torch.sparse_coo_tensor(torch.randint(2000, (2, 20_000)), torch.rand(20_000) /
    9)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lin = torch.nn.Linear(200, 16)

        def forward(self):
            return torch.spmm(A, self.lin(F.dropout(x, 0.5)))

    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        model().square().mean().backward()
        optimizer.step()
    print([name for name in ('numba', 'torch_geometric') if name in sys.modules])
"""


def test_a_model_without_layers_or_arguments_gains(script):
    rows = script(WITHOUT_PYG, *RUN, '--routes', 'script.py').stderr.splitlines()
    assert any(row.split()[:3] == ['Net', 'sparse', '29'] for row in rows), rows


def test_a_script_without_pyg_keeps_torchs_functions(script):
    code = WITHOUT_PYG + '    print(torch.index_select.__name__, torch.select.__name__)'
    assert script(code, *RUN, 'script.py').stdout.endswith('\nindex_select select\n')


def test_a_script_without_gain_loads_nothing(script):
    code = WITHOUT_PYG.replace('2000', '20').replace('20_000', '200')
    assert script(code, *RUN, 'script.py').stdout == '[]\n'


def test_extras_only_changes_nothing_else(script):
    code = WITHOUT_PYG + '    import torch_scatter'
    done = script(code, *RUN, '--extras-only', 'script.py')
    assert (done.returncode, done.stdout) == (0, '[]\n')


def test_compare_seeds_and_stops_both_runs(script):
    lines = script(WITHOUT_PYG, *RUN, '--compare', '5', 'script.py').stdout.splitlines()
    assert lines[0].split() == ['python', 'run']
    assert lines[-2].startswith('loss at step 5') and 'peak memory' in lines[4]
    assert float(lines[-1].split()[6]) < 1e-5


@pytest.mark.parametrize(
    'code, flags, message',
    [
        ('1 / 0', ['--compare', '5'], 'ZeroDivisionError'),
        ('', ['--compare', '5'], 'fewer than two steps'),
        ('', ['--compare', '1'], 'two steps at least'),
        ('', ['--compare', '5', '--routes'], 'Ask for it apart'),
        ('', ['--extras-only', '--check'], 'leaves nothing'),
    ],
)
def test_flags_that_cannot_be_honoured(script, code, flags, message):
    done = script(code, *RUN, *flags, 'script.py')
    assert done.returncode == 1 and message in done.stderr


def test_the_profile_names_the_users_lines(script):
    code = """
        import time, torch
        a, end = torch.randn(500, 500, requires_grad=True), time.time() + 1
        while time.time() < end:
            out = a @ a
            out.sum().backward()
        time.sleep(0.5)
    """
    report = script(code, *RUN, '--profile', 'script.py').stderr
    parts = {part.split('\n')[0]: part for part in re.split(r'\n ?[ \d]{2}%  ', report)}
    assert 'script.py:5  out = a @ a' in parts['dense products']
    assert 'script.py:6' in parts['dense products']
    assert 'script.py:7  time.sleep(0.5)' in parts['your own lines']


@pytest.mark.skipif(platform.libc_ver()[0] != 'glibc', reason='only glibc is tuned')
@pytest.mark.parametrize('chosen', [{}, {'MALLOC_ARENA_MAX': '2'}])
def test_the_allocator_is_tuned_unless_the_user_has(script, chosen):
    code = 'import os; os.system("echo $THP_MEM_ALLOC_ENABLE")'
    env = {k: v for k, v in os.environ.items() if not k.startswith(allocator._SETTINGS)}
    done = script(code, *RUN, 'script.py', env=env | chosen)
    assert done.stdout.strip() == ('' if chosen else '1')


def test_a_long_compilation_is_announced_once_on_a_terminal(tmp_path):
    (tmp_path / 'script.py').write_text(
        'import torch; from pyg_dagnn.cli import running; running.LONG_COMPILE = 0\n'
        'from pyg_dagnn.ops import masks; x = torch.ones(3); masks.select(x, x > 0)'
    )
    terminal, end = os.openpty()
    env = os.environ | {'NUMBA_CACHE_DIR': str(tmp_path)}
    for _ in range(2):
        subprocess.run([*RUN, tmp_path / 'script.py'], stderr=end, env=env, check=True)
    os.write(end, b'.')
    assert os.read(terminal, 4096).count(b'compiling kernels') == 1
