"""The gain does not hang on how a model is written or called."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close

import pyg_dagnn
from pyg_dagnn import accelerate, ops, routes
from pyg_dagnn.acceleration.messages import lower, run
from tests.acceleration.helpers import (
    C,
    E,
    N,
    Net,
    bag_of_words,
    both,
    compare,
    edges,
    leaf,
    names,
)
from tests.oracle import assert_same


class UsersDAGNN(pyg.MessagePassing):
    def __init__(self, K):
        super().__init__()
        self.K, self.gate = K, torch.nn.Linear(C, 1)

    def forward(self, x, edge_index, norm):
        out = self.gate(x).sigmoid() * x
        for _ in range(self.K):
            x = self.propagate(edge_index, x=x, norm=norm)
            out = out + self.gate(x).sigmoid() * x
        return out

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


@pytest.mark.parametrize('outputs', [1, 2])
def test_k_hops_take_k_wide_products(outputs, monkeypatch):
    widths, total = [], ops.weighted_sum
    monkeypatch.setattr(
        ops, 'weighted_sum', lambda *a: widths.append(a[2].size(1)) or total(*a)
    )
    layer, args = UsersDAGNN(10), (leaf(N, C), edges(), torch.rand(E).double() / 3)
    if outputs > 1:  # which might narrow the sum, if the sum were not needed too
        layer.gate = torch.nn.Sequential(torch.nn.Linear(C, 2), torch.nn.Linear(2, 1))
    accelerate(copy.deepcopy(layer).double())(*args)
    assert widths.count(C) == 10 and len(widths) == 10 * outputs
    reason = compare(layer, *args)[''].reason
    assert reason.startswith('message is a weighted sum') and 'needs' not in reason


class Encoder(Net):
    def __init__(self, prepare=None, x=None):
        super().__init__(pyg.GCNConv)
        self.prepare = prepare or (lambda x: x)
        self.register_buffer('x', x)

    def encode(self, x, edge_index):
        x = F.dropout(self.prepare(self.x if x is None else x), 0.5)
        return self.first(x, edge_index)

    def forward(self, x, edge_index):
        return self.encode(x, edge_index)


WAYS = {
    'encode': lambda x: accelerate(Encoder()).encode(x, edges()),
    'forward': lambda x: accelerate(Net(pyg.GCNConv, 0.5)).forward(x, edges()),
    'a buffer': lambda x: accelerate(Encoder(x=x))(None, edges()),
    'normalize': lambda x: accelerate(Encoder(F.normalize))(x, edges()),
    'clone': lambda x: accelerate(Encoder(torch.clone))(x, edges()),
    'no_grad': lambda x: torch.no_grad()(accelerate(Encoder()))(x, edges()),
    'inference': lambda x: torch.inference_mode()(accelerate(Encoder()))(x, edges()),
}


@pytest.mark.real_sizes
@pytest.mark.parametrize('way', WAYS)
def test_dropout_is_sparse_however_the_features_arrive(way, monkeypatch):
    seen, run = [], ops.sparse_linear
    monkeypatch.setattr(
        ops, 'sparse_linear', lambda *a: seen.append(len(a[0].col)) or run(*a)
    )
    WAYS[way](x := bag_of_words(4000))
    assert seen == [pytest.approx(x.count_nonzero().item() / 2, rel=0.05)]


@pytest.mark.parametrize('conv', [pyg.GATConv, pyg.SAGEConv, pyg.GCNConv])
def test_a_hook_that_takes_the_output_leaves_it_fused(conv):
    (fast, plain), x, outs = both(Net(conv)), bag_of_words(), []
    fast.first.register_forward_hook(lambda _, __, out: outs.append(out))
    assert_same(
        fast(x, edges()), plain(x, edges()), [*fast.parameters()], [*plain.parameters()]
    )
    assert_close(outs, [plain.first(x, edges())])
    assert names(routes(fast)) == {'fused'}


@pytest.mark.real_sizes
def test_a_lopsided_graph_is_left_to_pyg():
    x = leaf(30_000, 16), leaf(500, 16)
    index = torch.stack([torch.randint(len(side), (25_000,)) for side in x])
    found = compare(pyg.SAGEConv(16, 8), x, index)
    assert found[''] == ('pyg', 'there are too few edges for so many sources')


@pytest.mark.real_sizes
@pytest.mark.parametrize('sizes', [(12_000, 12_000), (12_000, 12_001)])
def test_a_small_graph_is_sorted_only_while_it_comes_again(sizes):
    layer, x, found = accelerate(pyg.SimpleConv()), torch.randn(3000, 64), []
    first, second = (torch.randint(3000, (2, size)) for size in sizes)
    for index in first, first, second, first, second, second:
        assert_close(layer(x, index), pyg.SimpleConv()(x, index))
        found.append(routes(layer)[''].name)
    assert found == ['fused', 'fused', 'pyg', 'pyg', 'pyg', 'fused']


def test_the_row_of_the_model_says_why_the_features_are_dense():
    def row(x):
        return compare(Net(), x, edges())['']

    assert row(bag_of_words()).name == 'sparse'
    assert row(leaf(N, 40)) == ('dense', 'the features need gradients')
    assert row(bag_of_words() + 1) == ('dense', 'over 40% of the features are not zero')


def test_our_own_layer_with_its_own_message_is_planned_too():
    class Differences(pyg_dagnn.GCNConv):
        def message(self, x_i, x_j, edge_weight):
            return edge_weight.view(-1, 1) * (x_j - x_i)

    found = compare(Differences(C, 4), leaf(N, C), edges())
    assert found[''] == ('fused', 'message runs in blocks of edges')


@pytest.mark.real_sizes
def test_a_matrix_for_each_edge_is_not_copied():
    index, kind = torch.randint(1000, (2, 20_000)), torch.randint(4, (20_000,))
    layer = pyg.RGATConv(16, 16, 4)
    torch.nn.init.zeros_(layer.l2)  # which PyG leaves uninitialised
    found = compare(layer, leaf(1000, 16), index, kind, calls=1)
    assert found[''].name == 'pyg' and found[''].reason.startswith('bmm at rgat_conv')


@pytest.mark.real_sizes
def test_our_own_kernels_do_not_count_as_foreign_code(monkeypatch):
    """Dropped features would then be made dense at every call."""
    monkeypatch.setitem(run.FUNCTIONS, 'dense', None)
    lower.plan_for.cache_clear()
    model, x = accelerate(Net(pyg.GCNConv, 0.5)), bag_of_words(4000)
    try:
        model.eval()(x, index := torch.randint(4000, (2, 20_000)))
        model.train()(x, index)
    finally:
        lower.plan_for.cache_clear()
    assert routes(model)[''].name == 'sparse'
