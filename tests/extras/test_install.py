"""Each test has an interpreter of its own, since PyG looks for its extras once."""

import re
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.testing import assert_close

from tests import SUPPLIED

ALL = ['pyg_lib', 'torch_scatter', 'torch_sparse', 'torch_cluster']
INSTALL = 'import pyg_dagnn; names = pyg_dagnn.extras.install()\n'
pytestmark = pytest.mark.skipif(SUPPLIED != ALL, reason='a real extra is installed')


@pytest.fixture
def python(tmp_path):
    def python(code, start=INSTALL):
        (tmp_path / 'script.py').write_text(start + textwrap.dedent(code))
        command = [sys.executable, 'script.py']
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return python


def test_it_supplies_all_four_and_loads_nothing_early(python):
    out = python("""
        import sys, warnings
        assert not {'torch', 'numba'} & sys.modules.keys()
        finders = list(sys.meta_path)
        assert pyg_dagnn.extras.install() == names and sys.meta_path == finders
        warnings.filterwarnings('error', '.*(issue occurred|pyg-lib)')
        from torch_geometric import typing
        import torch_cluster
        assert typing.WITH_PYG_LIB and typing.WITH_TORCH_SCATTER
        assert typing.WITH_TORCH_SPARSE and 'pyg_dagnn.ops' not in sys.modules
        assert pyg_dagnn.extras.install() == names
        print(names)
    """)
    names, _, warned = out.partition('\n')
    assert names == str(ALL)
    assert not re.search('pyg.lib|pyg_dagnn|torch.(scatter|sparse|cluster)', warned)


def test_importing_supplies_nothing_and_a_late_call_says_what_to_move(python):
    code = f"""
        import importlib.util, pyg_dagnn
        pyg_dagnn.GCNConv
        assert not any(map(importlib.util.find_spec, {ALL}))
        try:
            pyg_dagnn.extras.install()
        except RuntimeError as error:
            print(error)
    """
    assert 'Move pyg_dagnn.extras.install() above' in python(code, start='')


def test_a_real_package_wins_and_a_broken_one_is_named(python, tmp_path):
    (tmp_path / 'torch_cluster.py').write_text('real = True')
    (tmp_path / 'torch_scatter.py').write_text('raise OSError("undefined symbol")')
    (tmp_path / 'torch_sparse').mkdir()
    out = python("""
        import torch_cluster, torch_scatter, torch_sparse
        assert torch_cluster.real and torch_scatter.scatter_add and torch_sparse.spmm
        print(names)
    """)
    assert out.startswith(str(ALL[:3]))
    assert 'torch_scatter is installed, but' in out and 'undefined symbol' in out


def test_workers_sample_apart_and_follow_the_seed(python):
    code = """
        if __name__ == '__main__':  # so a spawned worker does not run this itself
            import pyg_dagnn
            pyg_dagnn.extras.install()
            import torch
            from torch_geometric.data import Data
            from torch_geometric.loader import NeighborLoader

            star = torch.stack([torch.arange(1000), torch.zeros(1000).long()])
            data, seeds = Data(edge_index=star, num_nodes=1000), torch.zeros(4).long()
            runs = []
            for how in 'fork', 'spawn':
                torch.manual_seed(0)
                loader = NeighborLoader(
                    data, [5], seeds, num_workers=2, multiprocessing_context=how
                )
                runs.append([tuple(batch.n_id.tolist()) for batch in loader])
            print(runs[0] == runs[1], len(set(runs[0])))
    """
    assert python(code, start='').startswith('True 4')


def test_what_ran_before_gives_the_same(python, tmp_path):
    """Ties are where the real packages change PyG's answers."""
    code = """
        import io, sys, torch
        from torch_geometric import EdgeIndex, nn, transforms, utils
        from torch_geometric.data import Data
        from torch_geometric.nn.to_hetero_module import ToHeteroLinear
        from torch_geometric.utils._scatter import scatter_argmax

        torch.manual_seed(0)
        x = torch.randint(2, (12, 4)).double().requires_grad_()
        index = utils.to_undirected(torch.randint(12, (2, 30)), num_nodes=12)
        index = utils.remove_self_loops(index)[0]
        ptr, group = torch.tensor([0, 5, 5, 12]), torch.tensor([0] * 5 + [2] * 7)
        adj_t = transforms.ToSparseTensor()(Data(x, index)).adj_t
        linear = ToHeteroLinear(torch.nn.Linear(4, 2), ['a', 'b']).double()
        linear.hetero_module.forward = None  # the way that joins all the rows
        outs = [
            utils.segment(x, ptr, 'max'),
            utils.scatter(x, group, reduce='max'),
            utils.softmax(x, ptr=ptr),
            EdgeIndex(index, sort_order='row').matmul(x, reduce='max'),
            linear({'a': x, 'b': x})['b'],
            nn.RGCNConv(4, 2, 2).double()(x, index, index[0] % 2),
            nn.GCNConv(4, 2)(x.float(), adj_t),
            nn.SAGEConv(4, 2)(x.float(), adj_t),
            nn.GATConv(4, 2)(x.float(), adj_t),
        ]
        grads = [torch.autograd.grad(out.square().sum(), x)[0] for out in outs]
        first = scatter_argmax(x[:, 0], group)
        scripted = torch.jit.script(nn.GINConv(torch.nn.Linear(4, 2)))
        if 'pyg_dagnn' in sys.modules:
            scripted.save('scripted.pt')
        else:
            scripted = torch.jit.load('scripted.pt')
        results = [*outs, *grads, first, scripted(x.float(), index)]
        torch.save(results, f"{'pyg_dagnn' in sys.modules}.pt")
    """
    python(code)
    python(code, start='')
    assert_close(*(torch.load(tmp_path / f'{ours}.pt') for ours in (True, False)))
