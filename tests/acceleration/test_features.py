"""Sparse features: found wherever they are, and dropped with torch's masks."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.nn import Linear
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData

import pyg_dagnn
from pyg_dagnn import accelerate, ops
from pyg_dagnn.ops import bernoulli
from pyg_dagnn.ops.cpu import compress
from tests.acceleration.helpers import Net, bag_of_words, compare, edges


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.lin = function, Linear(40, 3).double()

    def forward(self, *args, **kwargs):
        return self.function(self.lin, *args, **kwargs)


@pytest.fixture
def products(monkeypatch):
    """The entries of each sparse product."""
    seen, run = [], ops.sparse_linear
    monkeypatch.setattr(
        ops, 'sparse_linear', lambda *a: seen.append(len(a[0].col)) or run(*a)
    )
    return seen


def hetero(x):
    data = HeteroData()
    data['paper'].x = x
    return data


@pytest.mark.parametrize(
    'pack, unpack',
    [
        (lambda x: x, lambda x: x.to('cpu')),
        (lambda x: {'a': [x]}, lambda held: held['a'][0]),
        (lambda x: Data(x=x), lambda data: data.x),
        (hetero, lambda data: data.x_dict['paper']),
    ],
)
def test_they_are_found(pack, unpack, products):
    x = bag_of_words()
    compare(Apply(lambda lin, held: lin(unpack(held))), held=pack(x))
    assert len(products) == 2
    assert type(x) is torch.Tensor


@pytest.mark.parametrize(
    'conv',
    [
        pyg.GCNConv,
        pyg.SAGEConv,
        pyg.GraphConv,
        pyg.TAGConv,
        pyg_dagnn.GCNConv,
        pyg_dagnn.SGConv,
        lambda a, b: pyg.ChebConv(a, b, K=3),
        lambda a, b: pyg.ChebConv(a, b, K=8),
        lambda a, b: pyg.GINConv(Linear(a, b), eps=0.3, train_eps=True),
    ],
)
@pytest.mark.parametrize('order', ['C', 'F'])
def test_every_use_sees_torchs_mask(conv, order, products):
    x = torch.from_numpy(bag_of_words().numpy().copy(order))
    compare(Net(conv, p=0.5), x, edges())
    assert order == 'F' or 0 < max(products) < x.count_nonzero()


def test_dropout_false_leaves_it_to_torch(monkeypatch):
    monkeypatch.delattr(bernoulli, 'draws')
    compare(Net(p=0.5), bag_of_words(), edges(), dropout=False)


def test_dense_features_and_those_that_need_gradients_are_not_scanned(products):
    for x in bag_of_words() + 1, bag_of_words().requires_grad_():
        compare(Net(p=0.5), x, edges())
    assert not products


def test_gin_leaves_its_own_rows_sparse(products):
    compare(pyg.GINConv(Linear(40, 3), 0.3, True), bag_of_words(), edges(), calls=1)
    assert len(products) == 1  # for its own rows and for its neighbours'


def test_an_edit_after_the_dropout_is_not_seen():
    def edit(lin, x):
        dropped = F.dropout(x, 1e-12)
        x.zero_()
        return lin(dropped)

    x, model = bag_of_words(), Apply(edit)
    want = model.lin(x)
    assert_close(accelerate(model)(x), want)


def test_an_edit_between_two_uses_is_seen():
    x = bag_of_words()
    numbers = x.numpy()

    def edit(lin, x):
        first = lin(x)
        numbers[:] *= 2
        return first, lin(x)

    model = Apply(edit)
    want = model.lin(x), model.lin(2 * x)
    assert_close(accelerate(model)(x), want)


@pytest.mark.parametrize(
    'use',
    [
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: torch.cat([x, x])[: len(x)],
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: F.dropout(x.clone(), 0.5, inplace=True),
        lambda x: x / x.sum(1, keepdim=True).clamp(min=1),
        lambda x: (2 * x + x).sin(),
        torch.jit.trace(torch.sin, torch.ones(1)),
    ],
)
def test_any_other_use(use):
    compare(Apply(lambda lin, x: (lin(use(x)), lin(use(3 * x)))), bag_of_words())


def test_an_error_leaves_them_plain():
    x = bag_of_words()
    with pytest.raises(RuntimeError, match='shapes cannot be multiplied'):
        accelerate(Linear(3, 3).double())(x)
    assert type(x) is torch.Tensor


@pytest.mark.parametrize('edit', ['value', 'to zero', 'from zero', 'moved', 'nan'])
def test_the_last_scan_serves_only_while_each_number_agrees(edit, monkeypatch):
    scans, scan = [], compress.nonzeros
    monkeypatch.setattr(compress, 'nonzeros', lambda *a: scans.append(1) or scan(*a))
    model, x = accelerate(Apply(lambda lin, x: lin(x))), bag_of_words(300)
    x[-1, -2:] = torch.tensor([0, 1])
    assert_close(model(x), model(x.clone()))
    new = {'value': 2, 'to zero': 0, 'from zero': 1, 'moved': (1, 0), 'nan': torch.nan}
    x.numpy()[-1, -2 if edit in ('from zero', 'moved') else -1 :] = new[edit]
    assert len(scans) == 1
    assert_close(model(x), F.linear(x, *model.lin.parameters()), equal_nan=True)
