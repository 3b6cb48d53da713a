"""PyG's three attention layers on the operator, against themselves."""

import copy
import inspect

import pytest
import torch
import torch_geometric.nn as pyg

from pyg_dagnn import accelerate, routes
from tests.acceleration.helpers import C, E, N, bag_of_words, compare, edges, leaf

FUSED = ('fused', 'attention is one operator')
CONVS = [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv]
OPTIONS = [
    {},
    {'concat': False},
    {'add_self_loops': False},
    {'residual': True},
    {'residual': True, 'concat': False, 'bias': False},
    {'share_weights': True},
    {'negative_slope': 0.7},
    {'beta': True},
    {'root_weight': False},
    {'dropout': 0.5},
    {'dropout': 1.0},
]


@pytest.fixture(params=CONVS)
def conv(request):
    return request.param


def build(conv, inputs=C, **options):
    layer = conv(inputs, 4, heads=3, **options)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


@pytest.mark.parametrize('nodes', ['one set', 'fewer targets', 'more targets'])
@pytest.mark.parametrize(
    'conv, options',
    [
        (conv, options)
        for conv in CONVS
        for options in OPTIONS
        if options.keys() <= inspect.signature(conv).parameters.keys()
    ],
    ids=str,
)
def test_every_option(conv, options, nodes):
    if nodes == 'one set':
        layer, x, index = build(conv, **options), leaf(N, C), edges()
    else:
        targets = 5 if nodes == 'fewer targets' else 20
        layer = build(conv, C if 'share_weights' in options else (C, C), **options)
        x, index = (leaf(N, C), leaf(targets, C)), edges(N, targets)
    assert compare(layer, x, index)[''] == FUSED


@pytest.mark.parametrize('size', [None, (N, 5), (N, 20)])
def test_gat_without_features_on_the_targets(size):
    layer, index = build(pyg.GATConv, residual=True), edges(*size or ())
    assert compare(layer, (leaf(N, C), None), index, size=size)[''] == FUSED


@pytest.mark.parametrize('shape', [(E,), (E, 2)])
@pytest.mark.parametrize(
    'options', [{}, {'fill_value': 0.5}, {'add_self_loops': False}, {'edge_dim': None}]
)
def test_gat_with_edge_features(shape, options):
    layer = build(pyg.GATConv, **{'edge_dim': len(shape)} | options)
    assert compare(layer, leaf(N, C), edges(), leaf(*shape))[''] == FUSED


@pytest.mark.parametrize(
    'options', [{}, {'concat': False, 'beta': True}, {'dropout': 0.5}]
)
def test_a_transformer_with_edge_features(options):
    layer = build(pyg.TransformerConv, edge_dim=2, **options)
    assert compare(layer, leaf(N, C), edges(), leaf(E, 2))[''] == FUSED


def test_sparse_features(conv):
    found = compare(build(conv, 40), bag_of_words(), edges())
    assert found[''].reason == 'attention is one operator; the features are sparse'


def test_what_the_operator_leaves_to_others(conv):
    x = leaf(N, C)
    found = compare(build(conv), x, edges(), return_attention_weights=True)
    assert found[''].name == 'fused'
    assert 'return_attention_weights is set; softmax at' in found[''].reason
    for options in {'aggr': 'mean'}, {'flow': 'target_to_source'}:
        assert 'flow or aggr' in compare(build(conv, **options), x, edges())[''].reason
    if conv is pyg.GATv2Conv:
        assert compare(build(conv, edge_dim=2), x, edges(), leaf(E, 2))[''] != FUSED


def test_subclasses():
    class Renamed(pyg.GATConv):
        pass

    class Doubled(pyg.GATConv):
        def edge_update(self, alpha_j, alpha_i, edge_attr, index, ptr, dim_size):
            return 2 * super().edge_update(
                alpha_j, alpha_i, edge_attr, index, ptr, dim_size
            )

    for cls in Renamed, Doubled:
        reason = compare(cls(C, 2), leaf(N, C), edges())[''].reason
        assert "message is a weighted sum; it is not PyG's own GATConv" in reason


def test_a_version_of_pyg_that_we_do_not_know(conv, monkeypatch):
    monkeypatch.setattr('torch_geometric.__version__', '9.0.0')
    assert (
        'of this version of PyG' in compare(build(conv), leaf(N, C), edges())[''].reason
    )


def test_a_hook_on_the_scores_runs():
    layer, seen = accelerate(build(pyg.GATConv)), []
    layer.register_edge_update_forward_hook(lambda *args: seen.append(args[-1].shape))
    layer(torch.randn(N, C), edges())
    assert len(seen) == 1
    assert routes(layer)[''] == ('pyg', 'edge_update has a hook')


@pytest.mark.parametrize('dropout', [0.4, 1.0])
def test_dropout_has_pygs_masks(conv, dropout):
    assert compare(build(conv, dropout=dropout), leaf(N, C), edges())[''] == FUSED


@pytest.mark.parametrize('how', ['bfloat16', 'autocast'])
def test_half_precision_has_pygs_type_and_no_more_error(conv, how):
    layer, x = build(conv), torch.randn(N, C).bfloat16()
    exact = copy.deepcopy(layer.bfloat16()).double()(x.double(), edges())
    layer = layer.float() if how == 'autocast' else layer
    with torch.autocast('cpu', enabled=how == 'autocast'):
        want = layer(x, edges())
        got = accelerate(layer)(x, edges())
    assert routes(layer)[''] == FUSED
    assert got.dtype == want.dtype
    assert (got - exact).norm() <= 1.2 * (want - exact).norm()
