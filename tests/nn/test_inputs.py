"""Unusual input gives the usual result, and bad input an error that names the cause."""

import pytest
import torch
from torch.testing import assert_close

from pyg_dagnn import (
    APPNP,
    DAGNN,
    GCN,
    DAGNNProp,
    GCNConv,
    GPRProp,
    SGConv,
    SSGConv,
    TAGConv,
)
from tests.oracle import FORMS, SPARSE_FORMS, build, dense_layer, in_form, random_graph

P = torch.tensor([[0, 1], [1, 0]])
X = torch.arange(9.0).view(3, 3).double()


@pytest.fixture(params=['fast', 'hooks', 'cached'])
def layer(request, cls):
    layer = build(cls, cached=request.param == 'cached')
    layer.fuse = request.param != 'hooks'
    return layer


@pytest.mark.parametrize('form', FORMS)
def test_negative_degree(layer, form):
    weight = torch.tensor([-2.0, 1.0]).double()
    degree = -2 + layer.add_self_loops
    with pytest.raises(ValueError, match=f'Node 1 has the negative degree {degree}'):
        layer(X, *in_form(form, P, weight, 3))
    layer.normalize = False
    assert_close(
        layer(X, *in_form(form, P, weight, 3)), dense_layer(layer, X, P, weight)
    )


@pytest.mark.parametrize('weight', [None, torch.ones(1)])
@pytest.mark.parametrize('source, target', [(0, 3), (0, -1), (5, 5), (2**32, 1)])
def test_index_out_of_range(layer, source, target, weight):
    stray = source if source > 2 else target
    with pytest.raises(IndexError, match=rf'node {stray},.*\[0, 3\)'):
        layer(X, torch.tensor([[source], [target]]), weight)


def test_sparse_index_out_of_range(layer):
    adj_t = torch.sparse_coo_tensor(
        [[0, 1], [4, 1]], [1.0, 1], (3, 3), check_invariants=False
    )
    with pytest.raises(IndexError, match='node 4'):
        layer(X, adj_t)


def test_other_types_and_strides(layer):
    index, weight = random_graph(3, 6)[0], torch.arange(1, 7)
    want = dense_layer(layer, X, index, weight)
    for args in (
        (X, index.int(), weight),
        (X, index.to(torch.uint8), weight[:, None].float()),
        (
            X.t().contiguous().t(),
            index.t().contiguous().t(),
            weight.repeat(2, 1).t().contiguous()[:, 0],
        ),
    ):
        layer._cached_edge_index = layer._cached_x = layer._cached_h = None
        assert_close(layer(*args), want)


@pytest.mark.parametrize(
    'args, error, message',
    [
        ((X, P.float()), ValueError, r'torch.float32.*long\(\)'),
        ((X, P.repeat(2, 1)), ValueError, r'\[4, 2\].*edge_index.t\(\)'),
        ((X, torch.eye(3)), ValueError, r'\[3, 3\].*to_sparse'),
        ((X, P, torch.ones(3)), ValueError, r'\[3\].*2 edges'),
        ((X, P, [1, 1]), TypeError, 'edge_weight.*list'),
        ((X, P.tolist()), TypeError, 'edge_index.*list'),
        ((X.long(), P), TypeError, 'torch.int64'),
        ((X.numpy(), P), TypeError, 'ndarray'),
        ((X[0], P), ValueError, r'got \[3\]'),
        (((X, X), P), ValueError, 'tuple'),
    ],
)
def test_wrong_shape_or_type(layer, args, error, message):
    with pytest.raises(error, match=message):
        layer(*args)


@pytest.mark.parametrize('cls', [GCNConv, DAGNNProp, SGConv, SSGConv, TAGConv])
def test_wrong_number_of_channels(layer):
    with pytest.raises(ValueError, match=r'\[N, 3\], got \[3, 2\]'):
        layer(X[:, :2], P)


@pytest.mark.parametrize('form', SPARSE_FORMS)
def test_sparse_adjacency_that_does_not_fit(layer, form):
    with pytest.raises(ValueError, match='2 x 2, but x has 3'):
        layer(X, *in_form(form, P, None, 2))
    with pytest.raises(ValueError, match='5 x 3.*normalize=False'):
        layer(X, *in_form(form, P, None, 3, targets=5))
    layer.flow = 'target_to_source'
    with pytest.raises(ValueError, match=r'adj_t.t\(\)'):
        layer(X, *in_form(form, P, None, 3))


@pytest.mark.parametrize(
    'make, message',
    [
        (lambda: DAGNNProp(3, -1), 'K must be'),
        (lambda: DAGNNProp(3, 1.5), 'K must be'),
        (lambda: GPRProp(-1), 'K must be'),
        (lambda: APPNP(2, 0.1, dropout=2), 'dropout must lie'),
        (lambda: GPRProp(2).prepare(X, P).series(X, []), 'coefficients'),
        (lambda: DAGNN(3, 3, 3, dropout=1), r'dropout must lie in \[0, 1\)'),
        (lambda: GCN(3, 3, 2, dropout=1), r'dropout must lie in \[0, 1\)'),
        (lambda: GCNConv(3, 3, add_self_loops=True, normalize=False), 'self-loops'),
        (lambda: GCNConv(3, 3, node_dim=-1)(X, P), 'node_dim=-1'),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    'model', [DAGNN(3, 16, 2), GCN(3, 4, 2), SGConv(3, 2), TAGConv(3, 4)]
)
def test_features_of_another_type(model):
    for x in X, X.to_sparse():
        with pytest.raises(TypeError, match=r'float64.*float32.*x.to\(torch.float32'):
            model(x, P)


def test_the_callers_tensors_are_unchanged(layer):
    index, weight = (
        torch.tensor([[2, 0, 2], [1, 0, 1]]),
        torch.tensor([1.0, 2, 3]).double(),
    )
    adj_t, x = torch.sparse_coo_tensor(index, weight, (3, 3)), X.clone()
    before = [t.clone() for t in (x, index, weight)]
    assert_close(layer(x, adj_t), dense_layer(layer, x, index.flip(0), weight, 'coo'))
    layer.reset_parameters()
    layer(x.requires_grad_(), index, weight).relu_().sum().backward()
    assert not adj_t.is_coalesced()
    assert_close([x, adj_t._indices(), adj_t._values()], before)


@pytest.mark.parametrize('fuse', [True, False])
@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16, 'autocast'])
@pytest.mark.parametrize('cls', [GCNConv, DAGNNProp, SGConv])
def test_low_precision_sums_in_float32(cls, dtype, fuse):
    leaves = torch.arange(1, 70_001)
    index, x = torch.stack([leaves, 0 * leaves]), torch.ones(70_001, 1)
    layer = cls(1, 1, bias=False)
    layer.fuse = fuse
    # An open gate makes DAGNN's hub 1 + its hop.
    torch.nn.init.constant_(next(layer.parameters()), 100 if cls is DAGNNProp else 1)
    if dtype == 'autocast':
        with torch.autocast('cpu'):
            out = layer(x, index)
    else:
        out = layer.to(dtype)(x.to(dtype), index)
        assert out.dtype == dtype
    eps = torch.finfo(torch.bfloat16 if dtype == 'autocast' else dtype).eps
    assert out[0].item() == pytest.approx(264.574 + (cls is DAGNNProp), rel=eps)
    out.float().mean().backward()
    assert next(layer.parameters()).grad.isfinite().all()
