"""Each test has an interpreter of its own, since PyG looks for its extras once."""

import importlib.metadata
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
        index = torch.randint(12, (2, 60))  # with repeats and loops
        index = utils.sort_edge_index(index)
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
            torch.sparse.mm(adj_t.double(), x) * adj_t.shape[0],
            nn.HeteroLinear(4, 2, 3).double()(x, group),
        ]
        grads = [torch.autograd.grad(out.square().sum(), x)[0] for out in outs]
        graph = Data(x.detach(), index, edge_weight=index[0] + 1.0)
        if 'pyg_dagnn' in sys.modules:  # Python's run opens what ours has cached
            torch.save(transforms.ToSparseTensor()(graph), 'graph.pt')
        loaded = torch.load('graph.pt', weights_only=False).adj_t
        grads.append(nn.GCNConv(4, 2)(x.float(), loaded))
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


OGB = """
    import copy, pickle, torch
    from torch_geometric import nn, transforms
    from torch_geometric.data import Batch, Data
    from torch_geometric.typing import SparseTensor

    torch.manual_seed(0)
    x, index = torch.rand(9, 2), torch.randint(9, (2, 50))

    def graph(index=index, **edges):
        transform = transforms.ToSparseTensor(*edges)
        return transform(Data(x, index, **edges)).to('cpu')

    outs, kind = [], type(graph().adj_t).__name__
    for data in graph(), graph(edge_weight=torch.ones(50)), graph(w=torch.rand(50)):
        outs += [data.clone().adj_t.t().coo(), data.clone().adj_t.sum(dim=1)]
        outs += [data.clone().adj_t.storage.row(), data.clone().adj_t[index[0]].coo()]
        data.adj_t = data.adj_t.to_symmetric()
        outs.append(nn.GCNConv(2, 2)(x, data.adj_t.set_diag()))

    data = graph(edge_attr=torch.rand(50, 3))
    outs.append(data.adj_t.mean(dim=1))
    data.adj_t.set_value_(None)
    outs.append(nn.GCNConv(2, 2)(x, data.adj_t))

    simple = graph(index.unique(dim=1))
    for data in pickle.loads(pickle.dumps(simple)), Batch.from_data_list([simple] * 2):
        outs.append(data.adj_t.to_symmetric().coo())
    adj_t = graph(index.unique(dim=1), w=torch.rand(len(index.unique(dim=1)[0]))).adj_t
    adj_t.fill_value_(2.0)
    outs.append(nn.SimpleConv()(x, adj_t))
    torch.save(outs, f'{kind}.pt')
"""


def test_a_script_in_ogbs_style_gets_what_a_sparse_tensor_gives(python, tmp_path):
    python(OGB)
    python(OGB, INSTALL + 'import torch_sparse\n')
    got, want = (
        torch.load(tmp_path / f'{n}.pt') for n in ('Adjacency', 'SparseTensor')
    )
    assert_close(got, want)


@pytest.mark.parametrize(
    'line', ['import torch_sparse', 'from torch_sparse.tensor import SparseTensor']
)
def test_a_users_own_import_gives_a_sparse_tensor(python, line):
    python(f"""
        import torch
        from torch_geometric import data, transforms, typing

        def graph():
            edges = data.Data(torch.ones(2, 1), torch.tensor([[0], [1]]))
            return transforms.ToSparseTensor()(edges)

        before = graph()
        assert before.adj_t.layout == torch.sparse_csr
        {line}
        assert type(graph().adj_t) is typing.SparseTensor
        import torch_sparse
        assert torch_sparse.SparseTensor is typing.SparseTensor
        assert type(before.adj_t) is typing.SparseTensor
    """)


def test_metadata_knows_the_packages():
    for name in 'torch-scatter', 'torch_sparse', 'Torch.Cluster', 'pyg-lib':
        module = importlib.import_module(re.sub('[-.]', '_', name.lower()))
        assert importlib.metadata.version(name) == module.__version__
