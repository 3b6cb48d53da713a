import copy
import pickle
import sys

import numpy as np
import pytest
import torch
import torch_sparse  # noqa: F401, so that ToSparseTensor gives its SparseTensor
from torch.testing import assert_close
from torch.utils.data import Subset
from torch_geometric import EdgeIndex, transforms
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.data.data import BaseData
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader, DenseDataLoader, NeighborLoader

from pyg_dagnn import accelerate
from pyg_dagnn.batching import loaders


class Graphs(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(None, transform)
        self.data, self.slices = self.collate(graphs)


class Reversed(Graphs):
    def get(self, idx):
        return super().get(self.len() - 1 - idx)


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == 'link_index':
            return torch.tensor([[self.x.size(0)], [self.other.size(0)]])
        return {'tag': 3, 'shift': 0.5}.get(key, super().__inc__(key, value))

    def __cat_dim__(self, key, value, *args, **kwargs):
        return None if key == 'table' else super().__cat_dim__(key, value)


def molecule(n, cls=Data, **more):
    index = torch.randint(n, (2, 2 * (n - 1)))
    return cls(
        torch.randn(n, 3), index, torch.randn(2 * (n - 1)), torch.tensor(n), **more
    )


def hetero(n):
    data = HeteroData(
        a={'x': torch.randn(n, 2)},
        b={'num_nodes': n + 2, 'z': torch.ones(1)},
        y=torch.ones(1),
    )
    data['a', 'to', 'b'].edge_index = torch.randint(n, (2, n - 1))
    data['b', 'to', 'b'].edge_index = torch.randint(n + 2, (2, 3))
    return data


KINDS = {  # each with whether its tensors can be gathered from a data set
    'plain': (molecule, True),
    'names': (lambda n: molecule(n, smiles='C' * n, count=n, weight=n / 2), True),
    'mesh': (lambda n: Data(pos=torch.rand(n, 3), face=torch.randint(n, (3, 4))), True),
    'counted': (lambda n: Data(edge_index=torch.randint(n, (2, 3)), num_nodes=n), True),
    'roots': (lambda n: molecule(n, root_index=torch.tensor([n - 1])), True),
    'hetero': (hetero, True),
    'int32': (lambda n: Data(torch.ones(n), torch.randint(n, (2, 3)).int()), False),
    'nested': (lambda n: molecule(n, more={'index': torch.ones(1).long()}), False),
    'lists': (lambda n: molecule(n, parts=[torch.ones(n)], raw=np.ones(n)), False),
    'batched': (lambda n: molecule(n, sub_batch=torch.arange(n) // 2), False),
    'no_nodes': (lambda n: Data(y=torch.ones(n)), False),
    'EdgeIndex': (lambda n: Data(torch.ones(n), EdgeIndex([[0], [n - 1]])), False),
    'adj_t': (lambda n: transforms.ToSparseTensor()(molecule(n)), False),
    'shifted': (lambda n: molecule(n, Pair, shift=torch.zeros(1)), False),
    'subclass': (
        lambda n: molecule(
            n,
            Pair,
            other=torch.ones(n + 1),
            link_index=torch.randint(n, (2, 2)),
            table=torch.randn(2, 2),
            tag=torch.tensor([[1, 2]]),
        ),
        False,
    ),
}
HOLDERS = {
    'list': lambda graphs: graphs,
    'whole': Graphs,
    'slice': lambda graphs: Graphs(graphs).shuffle()[1:],
    'subset': lambda graphs: Subset(Graphs(graphs)[2:], [5, 0, 3, 3, -1]),
    'transform': lambda graphs: Graphs(graphs, copy.copy),
    'own_get': Reversed,
}


def graphs(kind='plain'):
    return [KINDS[kind][0](n) for n in (3, 1, 5, 2, 4, 6, 1, 7, 2)]


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, BaseData):
        assert_same(*([vars(store) for store in x.stores] for x in (got, want)))
    elif isinstance(want, dict):
        keys = [key for key in want if key != '_parent']
        assert got.keys() == want.keys()
        assert '_mapping' in want or list(got) == list(want)
        assert_same([got[key] for key in keys], [want[key] for key in keys])
    elif isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, (torch.Tensor, np.ndarray)):
        assert_close(got, want, rtol=0, atol=0)
    else:
        assert got == want


def epoch(loader):
    torch.manual_seed(1)
    return [*loader, torch.rand(1)]


@pytest.fixture
def gathered(monkeypatch):
    found, gather = [], loaders.gather
    monkeypatch.setattr(
        loaders, 'gather', lambda *a: found.append(gather(*a)) or found[-1]
    )
    return found


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('holder', HOLDERS)
@pytest.mark.parametrize(
    'options', [{}, {'follow_batch': ['x', 'edge_index'], 'exclude_keys': ['y', 'pos']}]
)
def test_batches_are_pygs(kind, holder, options, gathered):
    dataset = HOLDERS[holder](graphs(kind))
    plain = DataLoader(dataset, 4, shuffle=True, **options)
    fast = accelerate(copy.copy(plain))
    before, want, after = epoch(fast), epoch(plain), epoch(fast)  # PyG fills a cache
    assert_same(before, want)
    assert_same(after, want)
    can_gather = KINDS[kind][1] and holder in ('whole', 'slice', 'subset')
    assert len(gathered) == 2 * len(plain) * can_gather
    assert_same(before[0].to_data_list(), want[0].to_data_list())
    assert_same(before[0][1:3], want[0][1:3])


@pytest.mark.parametrize('how', ['fork', 'spawn'])
def test_workers(how):
    options = {'shuffle': True, 'num_workers': 1, 'multiprocessing_context': how}
    plain = DataLoader(Graphs(graphs()), 4, **options)
    want = epoch(DataLoader(plain.dataset, 4, shuffle=True))
    assert_same(epoch(accelerate(plain)), want)


def test_a_random_transform_draws_the_same():
    dataset = Graphs(graphs('mesh'), transforms.RandomJitter(1.0))
    assert_same(
        epoch(accelerate(DataLoader(dataset, 4))), epoch(DataLoader(dataset, 4))
    )


@pytest.mark.parametrize('holder', ['list', 'whole'])
@pytest.mark.parametrize('size', [1, 9])
def test_an_edit_of_a_batch_stays_there(holder, size):
    loader = accelerate(DataLoader(HOLDERS[holder](graphs()), size))
    want = copy.deepcopy(epoch(loader))
    for batch in loader:
        batch.apply_(lambda x: x.add_(1))
        batch.extra = 1
    assert_same(epoch(loader), want)


EDITS = {
    'in_place': lambda d: d[8].x.numpy().fill(7),
    'rebound': lambda d: setattr(d._data, 'x', d._data.x + 1),
    'columns': lambda d: setattr(d._data, 'x', d._data.x[:, 1:]),
    'deleted': lambda d: delattr(d._data, 'edge_attr'),
    'transform': lambda d: setattr(d, 'transform', transforms.Constant()),
    'indices': lambda d: setattr(d, '_indices', range(8, -1, -1)),
    'cached_graph': lambda d: setattr(d[8] and d._data_list[8], 'x', torch.ones(2, 3)),
    'cached_shape': lambda d: [d[i].edge_attr.unsqueeze_(1) for i in range(9)],
}


@pytest.mark.parametrize('edit', EDITS)
def test_an_edit_of_the_data_set_reaches_the_next_batch(edit):
    dataset = Graphs(graphs())
    old = list(DataLoader(copy.deepcopy(dataset), 5))[1]
    batches = iter(accelerate(DataLoader(dataset, 5)))
    next(batches)
    EDITS[edit](dataset)
    got = next(batches)
    assert_same(got, list(DataLoader(dataset, 5))[1])
    with pytest.raises((AssertionError, ValueError)):
        assert_same(got, old)


def test_the_loader_stays_pygs(gathered):
    dataset = Graphs(graphs())
    loader, state = DataLoader(dataset, 4), dict(vars(dataset))
    assert accelerate(loader) is loader and loader.dataset is dataset
    assert len(list(loader)) == len(loader) == len(gathered) and vars(dataset) == state
    assert b'pyg_dagnn.' not in pickle.dumps(loader)
    assert len(list(accelerate(loader, False))) == len(gathered)


@pytest.mark.parametrize(
    'make',
    [
        lambda: DataLoader([(graph, 1.0) for graph in graphs()], 4),
        lambda: DataLoader([{'a': torch.ones(2)}] * 3, 2),
        lambda: DataLoader(list(DataLoader(graphs(), 2)), 2),
        lambda: DenseDataLoader([Data(torch.ones(2, 2))] * 3, 2),
        lambda: NeighborLoader(molecule(9), [2], batch_size=4),
        lambda: torch.utils.data.DataLoader(range(5), None),
    ],
)
def test_other_loaders_come_back_working(make):
    loader = make()
    want = epoch(loader)
    assert_same(epoch(accelerate(loader)), want)


def test_graphs_that_differ_raise_pygs_error():
    with pytest.raises(KeyError, match='edge_attr'):
        list(
            accelerate(
                DataLoader(
                    [molecule(3), Data(torch.ones(2, 3), torch.ones(2, 1).long())], 2
                )
            )
        )


def test_mutagenicity(data_root, gathered):
    dataset = TUDataset(data_root / 'tu', 'Mutagenicity').shuffle()[:300]
    got = epoch(accelerate(DataLoader(dataset, 128, shuffle=True)))
    assert_same(got, epoch(DataLoader(dataset, 128, shuffle=True)))
    assert len(gathered) == 3


@pytest.mark.parametrize('holder', ['list', 'whole'])
@pytest.mark.parametrize('name', ['from_data_list', 'collate'])
def test_a_patch_of_pygs_collating_is_obeyed(name, holder, monkeypatch):
    owner = Batch if name == 'from_data_list' else sys.modules[Batch.__module__]
    calls, function = [], getattr(owner, name)
    loader = accelerate(DataLoader(HOLDERS[holder](graphs()), 4))
    epoch(loader)
    monkeypatch.setattr(
        owner, name, lambda *a, **k: calls.append(1) or function(*a, **k)
    )
    assert len([*loader]) == len(calls)


def test_a_loaders_finalizer_runs_only_at_its_end():
    class Closing(DataLoader):
        def __del__(self):
            ended.append(1)

    ended, loader = [], accelerate(Closing(graphs(), 4))
    twin = copy.copy(loader)
    assert len([*loader]) == len(twin) and not ended
