"""Whatever a user overrides or hooks must run."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import degree, spmm

from pyg_dagnn import DAGNNProp, GCNConv
from tests.oracle import (
    FORMS,
    SPARSE_FORMS,
    assert_same,
    build,
    dense_adjacency,
    dense_layer,
    equation,
    in_form,
    random_graph,
)

GRAPH = random_graph(loops=False)
X = torch.randn(9, 3, generator=torch.Generator().manual_seed(0)).double()


def doubling(cls, step):
    """A subclass in which one step doubles its result."""

    class Message(cls):
        def message(self, x_j, edge_weight):
            return 2 * super().message(x_j, edge_weight)

    class Aggregate(cls):
        def aggregate(self, inputs, index, dim_size):
            return 2 * super().aggregate(inputs, index, None, dim_size)

    class Update(cls):
        def update(self, inputs):
            return 2 * inputs

    class UpdateWithX(cls):
        def update(self, inputs, x):
            return 2 * inputs + 0 * x

    class Propagate(cls):
        def propagate(self, edge_index, **kwargs):
            return 2 * super().propagate(edge_index, **kwargs)

    class Product(cls):
        def message_and_aggregate(self, adj_t, x):
            return 2 * spmm(adj_t, x)

    return type('Grandchild', (locals()[step],), {})


def doubled(layer):
    """The result when each hop is doubled."""
    return equation(layer, 2 * dense_adjacency(layer, *GRAPH, 9), X)


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize(
    'step', ['Message', 'Aggregate', 'Update', 'UpdateWithX', 'Propagate']
)
def test_an_overridden_step_runs(cls, step, form):
    build(cls)
    layer = build(doubling(cls, step))
    assert_close(layer(X, *in_form(form, *GRAPH, 9)), doubled(layer))


@pytest.mark.filterwarnings('ignore:Converting sparse')
@pytest.mark.parametrize('form', SPARSE_FORMS)
def test_an_overridden_product_gets_the_callers_form(cls, form):
    layer = build(doubling(cls, 'Product'))
    assert_close(layer(X, *in_form(form, *GRAPH, 9)), doubled(layer))
    assert layer.route(X, *GRAPH) == ('hooks', 'message_and_aggregate is overridden')


def test_a_step_replaced_on_the_instance_runs(cls):
    layer = build(cls)
    layer.update = lambda inputs: 2 * inputs
    assert_close(layer(X, *GRAPH), doubled(layer))


@pytest.mark.parametrize('form', [form for form in FORMS if form != 'csc'])
def test_own_propagate_call_with_own_arguments(cls, form):
    class ByDegree(cls):
        def forward(self, x, adj, deg):
            return self.propagate(adj, x=x, deg=deg)

        def message(self, x_j, deg_i):
            return x_j / deg_i

    build(cls)
    index = GRAPH[0]
    deg = degree(index[1], 9).double()[:, None]
    want = torch.zeros_like(X).index_add(0, index[1], X[index[0]]) / deg.clamp(min=1)
    layer, adj = build(ByDegree), in_form(form, index, None, 9)[0]
    assert_close(layer(X, adj, deg), want)
    assert layer.route(X, adj) == ('hooks', 'the layer calls propagate itself')


@pytest.mark.parametrize('when', ['forward_pre', 'forward'])
@pytest.mark.parametrize('form', ['edge_index', *SPARSE_FORMS])
@pytest.mark.parametrize(
    'step', ['propagate', 'message', 'aggregate', 'message_and_aggregate']
)
def test_every_hook_fires_once_a_hop(cls, step, form, when):
    layer, calls, adj = build(cls), [], in_form(form, *GRAPH, 9)
    fast = layer.route(X, *adj)
    handle = getattr(layer, f'register_{step}_{when}_hook')(lambda *_: calls.append(1))
    assert layer.route(X, *adj).reason == f'{step} has a hook'
    assert_close(layer(X, *adj), dense_layer(layer, X, *GRAPH))
    skipped = (step, form) == ('message_and_aggregate', 'edge_index')  # as in PyG
    assert len(calls) == (0 if skipped else getattr(layer, 'K', 1))
    handle.remove()
    assert layer.route(X, *adj) == fast


def test_messages_come_in_pygs_order(cls):
    layer, seen = build(cls), []
    layer.register_aggregate_forward_pre_hook(
        lambda _, args: seen.append(args[0]['index'])
    )
    layer(X[:3], torch.tensor([[2, 1, 0], [0, 1, 2]]))
    assert seen[0].tolist() == ([0, 2, 0, 1, 2] if layer.add_self_loops else [0, 1, 2])


def test_a_subclass_obeys_explain_masks_after_its_parent_was_built(cls):
    build(cls)
    layer = build(type('Child', (cls,), {}))
    plain = layer(X, GRAPH[0])
    set_masks(layer, torch.zeros(GRAPH[0].size(1)), GRAPH[0], apply_sigmoid=False)
    assert layer.route(X, GRAPH[0]).name == 'hooks'
    assert not torch.allclose(layer(X, GRAPH[0]), plain)


def test_the_first_instance_does_not_decide_for_the_class(cls):
    child, adj = type('Child', (cls,), {}), in_form('csr', *GRAPH, 9)
    assert build(child, aggr='mul').route(X, *adj).name == 'hooks'
    layer = build(child)
    layer.register_propagate_forward_hook(lambda *_: None)
    assert layer.route(X, *adj).name == 'message_and_aggregate'
    assert_close(layer(X, *adj), dense_layer(layer, X, *GRAPH))


def test_a_replaced_gate_runs():
    prop = build(DAGNNProp)
    A = dense_adjacency(prop, *GRAPH, 9)
    for proj in (
        torch.nn.Linear(3, 3),
        torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Tanh()),
    ):
        prop.proj = proj.double()
        assert prop.route(X, *GRAPH).name == 'message_and_aggregate'
        want = sum(
            proj(A.matrix_power(k) @ X).sigmoid() * (A.matrix_power(k) @ X)
            for k in range(4)
        )
        assert_same(prop(X, *GRAPH), want, list(proj.parameters()))


def test_the_bias_leaves_what_update_returned_unchanged():
    class Squashed(GCNConv):
        def update(self, inputs):
            self.kept = inputs.tanh()
            return self.kept

    layer = Squashed(3, 3).double()
    torch.nn.init.ones_(layer.bias)
    assert_close(layer(X, *GRAPH), layer.kept + 1)
