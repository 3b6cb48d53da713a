import copy

import pytest
import torch
import torch_geometric.nn as pyg

from pyg_dagnn import accelerate
from tests.acceleration.helpers import C, E, N, compare, edges, leaf
from tests.oracle import assert_same

FUSED = ('fused', 'each relation is one dense product')
KINDS = torch.arange(E) % 5 % 4 * 2  # of nine relations, some of which never occur


@pytest.fixture(params=[pyg.RGCNConv, pyg.FastRGCNConv])
def conv(request):
    return request.param


@pytest.mark.parametrize('aggr', ['mean', 'add'])
@pytest.mark.parametrize(
    'options',
    [{}, {'num_bases': 2}, {'num_blocks': 2}, {'root_weight': False, 'bias': False}],
    ids=str,
)
@pytest.mark.parametrize('targets', [None, 5])
def test_it_gives_pygs_numbers(conv, aggr, options, targets):
    x = leaf(N, C) if targets is None else (leaf(N, C), leaf(targets, C))
    layer = conv(C, 4, 9, aggr=aggr, **options)
    assert compare(layer, x, edges(N, targets or N), KINDS)[''] == FUSED


def test_what_is_left_to_its_own_forward(conv):
    assert compare(conv(N, 4, 9), None, edges(), KINDS)[''] != FUSED
    layer = pyg.RGCNConv(C, 4, 9, aggr='max')
    assert compare(layer, leaf(N, C), edges(), KINDS)[''] != FUSED


def test_a_second_derivative_after_an_edit_of_the_relations(conv):
    plain, x, kinds = conv(C, 4, 9, num_blocks=2).double(), leaf(N, C), KINDS.clone()
    fast, penalties = accelerate(copy.deepcopy(plain)), []
    fast(x, edges(), kinds)
    kinds.numpy()[:9] = 1
    for layer in fast, plain:
        out = layer(x, edges(), kinds).sin().sum()
        penalties.append(
            torch.autograd.grad(out, x, create_graph=True)[0].square().sum()
        )
    assert_same(*penalties, [*fast.parameters()], [*plain.parameters()])
