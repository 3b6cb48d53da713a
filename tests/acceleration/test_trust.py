"""Whatever people do to a model, the right result is plain PyG's."""

import copy
import functools
import gc
import importlib
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch_geometric.nn.aggr import SumAggregation

import pyg_dagnn
from pyg_dagnn import accelerate, internals
from tests.acceleration.helpers import (
    C,
    Custom,
    E,
    N,
    Net,
    bag_of_words,
    both,
    compare,
    edges,
    leaf,
)

OVERRIDE = """
import torch_geometric.nn as pyg

class Own(pyg.GCNConv):
    def message(self, x_j, edge_weight):
        return x_j.sin()
"""


def test_an_override_in_a_file_called_my_message(tmp_path, monkeypatch):
    (tmp_path / 'my_message.py').write_text(OVERRIDE)
    monkeypatch.syspath_prepend(tmp_path)
    own = importlib.import_module('my_message').Own
    compare(own(C, 2), leaf(N, C), edges())


class Wrapped(pyg.GCNConv):
    @functools.wraps(pyg.GCNConv.message)
    def message(self, x_j, edge_weight):
        return x_j.sin()


class Borrowed(pyg.GCNConv):
    message = pyg.SAGEConv.message


class OwnAttribute(pyg.SGConv):
    normalize = False


class AlphaProperty(pyg.APPNP):
    alpha = property(lambda self: 0.3, lambda self, value: None)


class Squares(SumAggregation):
    def reduce(self, x, *args, **kwargs):
        return super().reduce(x * x, *args, **kwargs)


def changed(layer, **attributes):
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def parametrized():
    layer = pyg.GCNConv(C, 2)
    parametrize.register_parametrization(layer, 'bias', torch.nn.Sigmoid())
    return layer


LAYERS = {
    'wrapped': lambda: Wrapped(C, 2),
    'borrowed': lambda: Borrowed(C, 2),
    'an attribute of a subclass': lambda: OwnAttribute(C, 2),
    'an attribute of an instance': lambda: changed(pyg.SGConv(C, 2), normalize=False),
    'another sum': lambda: pyg.GCNConv(C, 2, aggr=Squares()),
    'another sum in SAGEConv': lambda: pyg.SAGEConv(C, 2, aggr=Squares()),
    'an alpha for each channel': lambda: pyg.SSGConv(C, 2, torch.rand(C).double()),
    'alpha as a property': lambda: AlphaProperty(2, 0.1),
    'a parametrized bias': parametrized,
}


@pytest.mark.parametrize('name', LAYERS)
def test_a_layer_that_only_looks_like_pygs(name):
    compare(LAYERS[name](), leaf(N, C), edges())


def twice(function):
    @functools.wraps(function)
    def patched(*args, **kwargs):
        out = function(*args, **kwargs)
        return (out[0], 2 * out[1]) if isinstance(out, tuple) else 2 * out

    return patched


@pytest.mark.parametrize(
    'cls, owner, name',
    [
        (pyg.GCNConv, 'torch_geometric.nn.conv.gcn_conv', 'gcn_norm'),
        (pyg.GCNConv, 'torch_geometric.nn.conv.gcn_conv', 'scatter'),
        (pyg.GCNConv, pyg.GCNConv, 'message'),
        (pyg.GCNConv, pyg.GCNConv, 'forward'),
        (pyg.GCNConv, pyg.Linear, 'forward'),
        (pyg.SGConv, pyg.Linear, 'forward'),
        (pyg.SAGEConv, pyg.Linear, 'forward'),
        (pyg.GraphConv, SumAggregation, 'forward'),
        (pyg.GraphConv, 'torch_geometric.nn.aggr.base', 'scatter'),
        (pyg.GATConv, 'torch_geometric.nn.conv.gat_conv', 'softmax'),
        (pyg_dagnn.SGConv, pyg.Linear, 'forward'),
    ],
)
def test_a_patch_is_obeyed_even_after_a_call(cls, owner, name, monkeypatch):
    fast, plain = both((pyg.SGConv if cls is pyg_dagnn.SGConv else cls)(40, 2))
    if cls is pyg_dagnn.SGConv:
        fast = cls(40, 2).double()
        fast.load_state_dict(plain.state_dict())
    x, owner = bag_of_words(), sys.modules.get(owner, owner)
    before = fast(x, edges())
    monkeypatch.setattr(owner, name, twice(getattr(owner, name)))
    assert_close(fast(x, edges()), plain(x, edges()))
    assert not torch.allclose(before, plain(x, edges()))


def test_cached_switched_off_after_a_call():
    x, outs = leaf(N, C), []
    for layer in both(pyg.GCNConv(C, 2, cached=True)):
        layer(x, edges())
        layer.cached = False
        outs.append(layer(x, edges(seed=1)))
    assert_close(*outs)


def test_gat_calls_its_linear_layer_for_each_of_a_pair():
    layer, x = pyg.GATConv(C, 2), leaf(N, C)
    layer.lin = torch.nn.Sequential(torch.nn.Dropout(0.5), layer.lin)
    assert 'lin is hooked, replaced' in compare(layer, (x, x), edges())[''].reason


def test_gat_with_sparse_edge_features():
    layer = pyg.GATConv(C, 2, edge_dim=3, add_self_loops=False)
    compare(layer, leaf(N, C), edges(), leaf(E, 3).detach().to_sparse())


class Watched(Custom):
    """`watch` gets one of the layer's tensors after the output has been made of it."""

    def __init__(self, which, watch=None, **kwargs):
        super().__init__(**kwargs)
        self.which, self.watch = which, watch

    def forward(self, x, edge_index):
        self.kept = {}
        h = self.keep('sum', self.propagate(edge_index, x=x, w=None))
        out = self.lin(self.keep('scaled sum', 2 * h)).sin()
        if self.watch is not None:
            self.watch(self.kept[self.which])
        return out

    def message(self, x_i, x_j, w):
        heads = self.keep('view', self.keep('x_j', x_j).view(E, 2, 3))
        score = self.keep('score', (x_i * x_j).sum(1, True)) if self.send else 1
        gate = score.softmax(0)[..., None] if self.send else 3
        return self.keep(
            'message',
            (heads * gate).view(E, C) if self.which == 'view' or self.send else x_j,
        )

    def keep(self, name, x):
        if name == self.which:
            self.kept[name] = x
        return x


@pytest.mark.parametrize('how', ['hook', 'retain_grad', 'grad', 'a later hook'])
@pytest.mark.parametrize(
    'which, options',
    [(which, {}) for which in ('sum', 'scaled sum', 'message', 'view')]
    + [(which, {'send': True}) for which in ('x_j', 'score', 'message')]
    + [('message', {'aggr': 'max'})],
)
def test_a_tensor_that_a_user_holds_has_its_whole_gradient(which, options, how):
    def hook(x):
        x.register_hook(torch.sin)

    watch = {'hook': hook, 'retain_grad': lambda x: x.retain_grad()}.get(how)
    found = []
    for layer in both(Watched(which, watch, **options)):
        torch.manual_seed(1)
        x = leaf(N, C)
        loss, kept = layer(x, edges()).sum(), layer.kept[which]
        assert type(kept) is torch.Tensor
        if how == 'a later hook':
            hook(kept)
        own = (
            torch.autograd.grad(loss, kept, retain_graph=True) if how == 'grad' else ()
        )
        loss.backward()
        own = kept.grad if how == 'retain_grad' else own
        found.append((kept, own, x.grad, layer.lin.weight.grad))
    assert_close(*found)


@pytest.mark.parametrize('mode', [torch.inference_mode, torch.no_grad])
@pytest.mark.parametrize('where', ['send', 'finish'])
def test_reading_a_value_for_a_log(mode, where):
    def log(x):
        with mode():
            x.mean().item()
        return x

    steps = {
        'send': lambda layer, x_i, x_j, w: log(x_j * x_i),
        'finish': lambda layer, out, x: layer.lin(log(out)),
    }
    compare(Custom(**{where: steps[where]}), leaf(N, C), edges())


@pytest.mark.parametrize('x', [torch.randn(N, 40), bag_of_words().float()])
@pytest.mark.parametrize('normalize', [False, True])
def test_autocast_gives_pygs_type(x, normalize):
    options = {'normalize': normalize, 'bias': False}
    plain, ours = pyg.GCNConv(40, 2, **options), pyg_dagnn.GCNConv(40, 2, **options)
    with torch.autocast('cpu'):
        want = plain(x, edges()).dtype
        assert accelerate(plain)(x, edges()).dtype == ours(x, edges()).dtype == want


@pytest.mark.parametrize('how', [dict, copy.deepcopy])
def test_a_module_made_from_the_dict_of_another(how):
    old, x = accelerate(pyg.APPNP(3, 0.1)), leaf(N, 2)
    new = object.__new__(pyg.APPNP)
    new.__dict__.update(how(old.__dict__))
    new.K = 0
    assert_close(new(x, edges()), x)
    assert_close(old(x, edges()), pyg.APPNP(3, 0.1)(x, edges()))


@pytest.mark.parametrize('conv', [pyg.GCNConv, pyg.SAGEConv, pyg.GATConv])
@pytest.mark.parametrize('nodes', [N, 200_000])
def test_every_storage_can_be_resized(conv, nodes):
    x, index = torch.randn(nodes, C), torch.randint(nodes, (2, 2 * nodes))
    out = accelerate(conv(C, C))(x.requires_grad_(), index)
    out.sum().backward()
    assert all(t.untyped_storage().resizable() for t in (out, x, x.grad, index))


def test_reversible_blocks_after_a_layer():
    from torch_geometric.nn.models.rev_gnn import GroupAddRev

    first, block = pyg.GCNConv(C, C), GroupAddRev(pyg.SAGEConv(3, 3), num_groups=2)
    model = pyg.Sequential('x, e', [(first, 'x, e -> x'), (block, 'x, e -> x')])
    grads, x = [], leaf(N, C)
    for m in both(model):
        m(x, edges()).square().sum().backward()
        grads.append([p.grad for p in m.parameters()])
    assert_close(*grads)


def test_a_step_of_the_optimiser_between_two_backward_passes():
    grads, x = [], bag_of_words()
    for layer in both(pyg.GCNConv(40, 2)):
        out = layer(x, edges())
        out.sum().backward(retain_graph=True)
        torch.optim.SGD(layer.parameters(), 0.1).step()
        out.square().sum().backward()
        grads.append(layer.lin.weight.grad)
    assert_close(*grads)


@pytest.mark.parametrize(
    'conv', [pyg.SGConv, functools.partial(pyg.SAGEConv, root_weight=False)]
)
def test_an_edit_of_x_ahead_of_the_backward_pass(conv):
    grads, start = [], leaf(N, C).detach()
    for layer in both(conv(C, 2)):
        out = layer(x := start.clone(), edges())
        x.zero_()
        grads.append(torch.autograd.grad(out.sum(), [*layer.parameters()]))
    assert_close(*grads)


def test_the_callers_features_are_never_touched():
    x, seen = bag_of_words(), []

    def look(layer, out, _):
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(type, x).result())
        return out

    accelerate(Custom(finish=look))(x, edges())
    with pytest.raises((IndexError, RuntimeError)):
        accelerate(Net(p=0.5))(x, edges() + N)
    assert (seen, type(x), vars(x)) == ([torch.Tensor], torch.Tensor, {})
    assert not internals.has_our_key()


def test_a_model_with_its_own_method_as_a_hook_is_freed():
    class Hooked(Net):
        def hook(self, *_):
            pass

    model = accelerate(Hooked(pyg.GCNConv))
    model.first.lin.register_forward_hook(model.hook)
    model(bag_of_words(), edges())
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
