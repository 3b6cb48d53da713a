"""A layer that runs a copy of its `forward` is PyG's own once anything is unusual."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Linear, Parameter
from torch.nn.utils import parametrizations, spectral_norm
from torch.testing import assert_close

from pyg_dagnn import accelerate, cost, routes
from pyg_dagnn.acceleration.conv import LAYERS as REPLACED
from tests.acceleration.helpers import C, E, N, edges, leaf, results

pytestmark = pytest.mark.filterwarnings('ignore')
LAYERS = {
    pyg.GCNConv: lambda: (pyg.GCNConv(C, 4), torch.rand(E).double()),
    pyg.APPNP: lambda: (pyg.APPNP(2, 0.1), torch.rand(E).double()),
    pyg.SGConv: lambda: (pyg.SGConv(C, 4, 2), torch.rand(E).double()),
    pyg.SSGConv: lambda: (pyg.SSGConv(C, 4, 0.1, 2), torch.rand(E).double()),
    pyg.TAGConv: lambda: (pyg.TAGConv(C, 4, 2), torch.rand(E).double()),
    pyg.LGConv: lambda: (pyg.LGConv(), torch.rand(E).double()),
    pyg.LabelPropagation: lambda: (pyg.LabelPropagation(2, 0.5), None),
    pyg.GATConv: lambda: (pyg.GATConv(C, 3, 2, edge_dim=2, residual=True), leaf(E, 2)),
    pyg.GATv2Conv: lambda: (pyg.GATv2Conv(C, 3, 2, residual=True), None),
    pyg.TransformerConv: lambda: (pyg.TransformerConv(C, 3, 2, beta=True), None),
    pyg.RGCNConv: lambda: (pyg.RGCNConv(C, 4, 3, 2), torch.randint(3, (E,))),
    pyg.FastRGCNConv: lambda: (pyg.FastRGCNConv(C, 4, 3), torch.randint(3, (E,))),
    pyg.GINConv: lambda: (pyg.GINConv(Linear(C, 4), train_eps=True), None),
    pyg.GINEConv: lambda: (pyg.GINEConv(Linear(C, 4), edge_dim=2), leaf(E, 2)),
}
MODULE_CHANGES = [
    lambda m: m.register_forward_hook(lambda _, __, out: 2 * out),
    lambda m: m.register_forward_pre_hook(lambda _, args: (args[0].sin(), *args[1:])),
    lambda m: m.register_full_backward_hook(
        lambda _, g, __: g and (g[0] if g[0] is None else 2 * g[0], *g[1:])
    ),
    lambda m: setattr(m, 'forward', lambda *a, **k: type(m).forward(m, *a, **k).cos()),
    lambda m: hasattr(m, 'weight') and spectral_norm(m),
    lambda m: hasattr(m, 'weight') and parametrizations.weight_norm(m),
]
TENSOR_CHANGES = [
    lambda x: x[:1],
    lambda x: x[..., :1],
    lambda x: x[:, :1] if x.dim() > 1 else x.expand(N, -1),
    lambda x: x[None],
    lambda x: x[0],
    lambda x: torch.cat([x, x]),
    lambda x: x.float(),
    lambda x: x.to(torch.complex128),
    lambda x: None,
]


@pytest.fixture(
    params=[each.cls for each in REPLACED.values()], ids=lambda c: c.__name__
)
def make(request, monkeypatch):
    monkeypatch.setattr(cost.UNSORTED_GIN, 'least', 0)
    monkeypatch.setattr(cost.SORT, 'least', 10**6 * ('GIN' in str(request.param)))

    def make():
        torch.manual_seed(0)
        layer, third = LAYERS[request.param]()
        for parameter in layer.double().parameters():
            parameter.data.uniform_(-1, 1)
        return layer, [leaf(N, C), edges(), third]

    return make


def check(make, change):
    """After a usual call, so that nothing may rest on what that one found."""
    found = []
    for prepare in copy.copy, accelerate:
        layer, args = make()
        layer = prepare(layer)
        layer(*args)
        change(layer, args)
        try:
            found.append(results(layer, args, {}))
        except Exception:
            found.append(None)
    if None in found:
        assert found == [None, None]
    else:
        assert_close(found[1], found[0], equal_nan=True, rtol=1e-6, atol=1e-6)


def test_the_usual_layer_runs_its_copy(make):
    layer, args = make()
    accelerate(layer)(*args)
    assert routes(layer)[''].reason.startswith(
        REPLACED[type(layer).forward].note or 'message runs in a generated kernel'
    )


def test_any_change_to_a_module_below_it(make):
    for name, _ in [*make()[0].named_modules()][1:]:
        for change in MODULE_CHANGES:
            check(make, lambda layer, _, n=name, f=change: f(layer.get_submodule(n)))


def test_any_other_weight(make):
    def replace(layer, name, change):
        path, _, last = name.rpartition('.')
        new = change(layer.get_parameter(name).detach())
        new = None if new is None else Parameter(new.clone())
        setattr(layer.get_submodule(path), last, new)

    for name, _ in make()[0].named_parameters():
        for change in TENSOR_CHANGES:
            check(make, lambda layer, _, n=name, f=change: replace(layer, n, f))


def test_any_other_setting(make):
    for name, value in vars(make()[0]).items():
        others = {
            bool: [not value],
            int: [0, 1, 7, -1],
            float: [0.0, 0.7, -1.5, 2.0],
            str: ['max', 'target_to_source'],
        }.get(type(value), [])
        for other in others if name[0] != '_' else []:
            print(name, other)  # for a failure
            check(make, lambda layer, _, n=name, x=other: setattr(layer, n, x))


@pytest.mark.parametrize('place', [0, 2])
def test_any_other_argument(make, place):
    def replace(args, change):
        args[place] = None if args[place] is None else change(args[place])

    for change in TENSOR_CHANGES:
        check(make, lambda _, args, f=change: replace(args, f))
