"""Users' own layers: what is a weighted sum, what else is planned, and what is not."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.utils import scatter

from pyg_dagnn import accelerate, routes
from pyg_dagnn.graph import CSR
from tests.acceleration.helpers import (
    C,
    Custom,
    E,
    N,
    Net,
    bag_of_words,
    compare,
    edges,
    leaf,
    names,
)
from tests.oracle import (
    SPARSE_FORMS,
    assert_same,
    in_form,
    needs_to_hetero,
    random_graph,
)


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.from_numpy(3 * x.detach().numpy())

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad + 0 * ctx.saved_tensors[0]


@torch.jit.script
def scripted(x):
    return x.mul_(2).sin()


def edit_the_weights_afterwards(layer, x_i, x_j, w):
    w = w * 1
    out = w[:, None] * x_j
    w.zero_()
    return out


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def edit_after_a_view_was_used(layer, x_i, x_j, w):
    heads = x_j.view(E, 2, 3)
    before = heads + 1
    x_j.neg_()
    return torch.lerp(before, heads, 0.3).flatten(1)


SUMS = {
    'x_j': lambda layer, x_i, x_j, w: x_j,
    'x_i': lambda layer, x_i, x_j, w: x_i * w[:, None],
    'weighted': lambda layer, x_i, x_j, w: w.view(-1, 1) * x_j,
    'divided': lambda layer, x_i, x_j, w: x_j / w.unsqueeze(-1),
    'twice': lambda layer, x_i, x_j, w: 0.5 * torch.mul(x_j, w[:, None]) / 3,
    'masked': lambda layer, x_i, x_j, w: (w > 0)[:, None] * x_j,
    'narrow weights': lambda layer, x_i, x_j, w: w.half()[:, None].detach() * x_j,
    'weights from x_i': lambda layer, x_i, x_j, w: x_i.sum(1, True) * x_j,
    'heads': lambda layer, x_i, x_j, w: (
        x_j.view(-1, 2, 3) * torch.stack([w, -w], 1)[..., None]
    ).reshape(E, C),
    'random weights': lambda layer, x_i, x_j, w: F.dropout(w)[:, None] * x_j,
    'other heads': lambda layer, x_i, x_j, w: (
        (x_j.view(E, 2, 3) * w[:2, None]).view(E, 3, 2) * w[:3, None]
    ).view(E, C),
    'a channel each': lambda layer, x_i, x_j, w: w[:C] * x_j,
    'weights from x_j': lambda layer, x_i, x_j, w: x_j * x_j.norm(dim=1, keepdim=True),
    'in place': lambda layer, x_i, x_j, w: x_j.mul_(w[:, None]),
    'a linear layer': lambda layer, x_i, x_j, w: layer.lin(x_j),
    'a linear layer last': lambda layer, x_i, x_j, w: layer.lin(w[:, None] * x_j),
    'a softmax': lambda layer, x_i, x_j, w: x_j * (x_i * x_j).sum(1, True).softmax(0),
}
OTHERS = {
    'a difference': lambda layer, x_i, x_j, w: x_j - x_i,
    'a product': lambda layer, x_i, x_j, w: x_j * x_i,
    'a shift': lambda layer, x_i, x_j, w: w[:, None] * x_j + 1,
    'a reciprocal': lambda layer, x_i, x_j, w: w[:, None] / x_j,
    'a relu': lambda layer, x_i, x_j, w: (w[:, None] * x_j).relu(),
    'broadcast up': lambda layer, x_i, x_j, w: w[:2, None, None] * x_j,
    'a batch norm': lambda layer, x_i, x_j, w: layer.norm(x_i) * x_j,
    'columns': lambda layer, x_i, x_j, w: x_j[:, :2] * x_i[..., -2:],
    'a ReLU in place': lambda layer, x_i, x_j, w: F.relu(x_j - x_i, inplace=True),
}
# Each tempts a wrong rewrite, or gets hold of the numbers behind our back.
WHOLE = {
    'floored': lambda layer, x_i, x_j, w: x_j.detach().div(0.1, rounding_mode='floor'),
    'centred': lambda layer, x_i, x_j, w: (x_j - x_j.mean(0)).flip(0),
    'a softmax over edges': lambda layer, x_i, x_j, w: (x_j + x_i).softmax(0),
    'normalised over edges': lambda layer, x_i, x_j, w: F.normalize(x_j, dim=0),
    'joined along edges': lambda layer, x_i, x_j, w: torch.cat([x_j, x_i])[::2],
    'edges times edges': lambda layer, x_i, x_j, w: torch.outer(w, w) @ x_j,
    'noise': lambda layer, x_i, x_j, w: x_j.add(torch.randn_like(x_j), alpha=2),
    'used, then edited': lambda layer, x_i, x_j, w: torch.lerp(
        x_j + x_i, x_j.neg_(), 0.5
    ),
    'a used view of an edit': edit_after_a_view_was_used,
    'edited by a Function': lambda layer, x_i, x_j, w: (Double.apply(x_j), x_j)[1],
    'other edges': lambda layer, x_i, x_j, w: (x_j.view(C, E) * w[:C, None]).view(E, C),
    'an edited view': lambda layer, x_i, x_j, w: (x_j.view(E, 2, 3).mul_(2), x_j)[1],
    'an edited base': lambda layer, x_i, x_j, w: (x_j.view(E, C), x_j.mul_(2))[0],
    'edited': lambda layer, x_i, x_j, w: (x_j[:5].zero_(), x_j)[1],
    'detached': lambda layer, x_i, x_j, w: w[:, None] * x_j.detach(),
    'without gradients': lambda layer, x_i, x_j, w: torch.no_grad()(torch.mul)(x_j, 2),
    'dropout': lambda layer, x_i, x_j, w: F.dropout(w)[:, None] * F.dropout(x_j),
    'running statistics': lambda layer, x_i, x_j, w: layer.norm(x_i * x_j),
    'an autograd.Function': lambda layer, x_i, x_j, w: Triple.apply(w[:, None] * x_j),
    'TorchScript': lambda layer, x_i, x_j, w: scripted(x_j) + x_j.detach(),
    'a copy of columns': lambda layer, x_i, x_j, w: (
        x_j[:, :4].contiguous().relu_().view(-1, 2).view(E, 4) + x_j[:, 2:]
    ).flip(0),
    'TorchScript on a view': lambda layer, x_i, x_j, w: (
        scripted(x_j.view(E, 2, 3)).detach(),
        x_j,
    )[1],
    'a constructor': lambda layer, x_i, x_j, w: (
        torch.as_tensor(x_j, dtype=torch.cdouble).real
    ),
}


@pytest.mark.parametrize('aggr', ['sum', 'mean', 'max'])
@pytest.mark.parametrize('learned', [False, True])
@pytest.mark.parametrize('name', SUMS | OTHERS | WHOLE)
def test_a_message(name, learned, aggr):
    layer = Custom((SUMS | OTHERS | WHOLE)[name], aggr=aggr)
    route = compare(layer, leaf(N, C), edges(), leaf(E).requires_grad_(learned))['']
    if name in WHOLE:
        assert 'weighted sum' not in route.reason and 'blocks' not in route.reason
    elif name in SUMS and aggr != 'max':
        assert 'message is a weighted sum' in route.reason
    elif name != 'broadcast up':
        assert 'message runs in blocks of edges' in route.reason


@pytest.mark.parametrize('how', ['sum', 'mean', 'max', 'min', 'index_add_'])
def test_an_aggregate_that_calls_scatter(how):
    class Own(Custom):
        def aggregate(self, inputs, index, dim_size):
            if how == 'index_add_':
                return inputs.new_ones(dim_size, C).index_add_(0, index, inputs)
            return scatter(inputs, index, 0, dim_size, how)

    layer = Own(OTHERS['a product'])
    assert names(compare(layer, leaf(N, C), edges(), leaf(E))) == {'fused'}


def test_each_call_gets_its_own_route():
    def send(layer, x_i, x_j, w):
        return F.dropout(x_j, 0.5, layer.training) * w

    layer = accelerate(Custom(send))
    for training, w in (True, leaf(E, 1)), (False, leaf(E, C)), (False, leaf(E, 1)):
        layer.train(training)(leaf(N, C), edges(), w)
        route = routes(layer)['']
        assert route.name == ('pyg' if training else 'fused')
        assert ('weighted sum' in route.reason) == (w.size(1) == 1 and not training)


def test_a_value_that_changes_between_calls(kernels):
    state = {}

    def send(layer, x_i, x_j, w):
        state['calls'] = state.get('calls', 0) + 1
        return F.leaky_relu(x_j - state['shift'] * x_i, state['slope'])

    for state['shift'], state['slope'] in (1, 0.5), (2.5, 0.5), (2.5, -1.0):
        compare(Custom(send), leaf(N, C), edges())
    assert state['calls'] == 3 * 4  # once for each call of either model


def test_the_operation_that_stops_a_plan_is_named_with_its_line():
    def send(layer, x_i, x_j, w):
        return x_j.cumsum(0)

    reason = compare(Custom(send), leaf(N, C), edges())[''].reason
    line = send.__code__.co_firstlineno + 1
    assert reason == f'cumsum at test_messages.py:{line} needs its input for all edges'


@pytest.mark.parametrize('edited', range(3))
def test_an_edit_of_a_view_that_has_been_used(edited):
    def send(layer, x_i, x_j, w):
        heads = x_j.view(E, 2, 3)
        before = heads.sin()
        sums = heads.cumsum(0)
        (x_j, heads, heads.transpose(0, 1))[edited].neg_()
        return (before + heads + sums).flatten(1) + x_j

    def with_saved_copy(layer, x_i, x_j, w):  # PyG's sine may not keep what is edited
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
            return send(layer, x_i, x_j, w)

    x = leaf(N, C)
    layers = accelerate(Custom(send)), Custom(with_saved_copy)
    assert_same(*(layer(x, edges()) for layer in layers), [x])


@pytest.mark.parametrize('sparse', [False, True])
@pytest.mark.parametrize('far', ['all', 'some', 'none'])
@pytest.mark.parametrize('sign', [-1, 1])
def test_a_difference_keeps_its_digits(sign, far, sparse):
    x, side = torch.randn(N, 64), torch.arange(N) % 2
    x[:, 4:] *= not sparse
    offset = {'all': 1e4, 'some': 1e4 * (torch.arange(N) >= 8), 'none': 0}[far]
    x[:, 0] += offset * (1 if sign < 0 else 2 * side - 1)
    index = torch.arange(N).repeat(3)
    index = torch.stack([index, index ^ 1])
    join = torch.sub if sign < 0 else torch.add
    layer = Custom(lambda layer, x_i, x_j, w: layer.lin(join(x_j, x_i)).relu())
    layer.lin = torch.nn.Linear(64, 8)
    fast = accelerate(copy.deepcopy(layer))
    assert_same(fast(x, index), layer(x, index), [fast.lin.weight], [layer.lin.weight])
    assert ('split' in routes(fast)[''].reason) == (far == 'none')


def test_as_many_channels_as_edges():
    layer = Custom(lambda layer, x_i, x_j, w: w * x_j)
    assert (
        'once for each node' in compare(layer, leaf(N, E), edges(), leaf(E))[''].reason
    )


def test_weights_that_are_edited_after_their_use():
    layer, x = Custom(edit_the_weights_afterwards), leaf(N, C).detach()
    assert names(compare(layer, x, edges(), leaf(E).detach())) == {'fused'}


@pytest.mark.parametrize('aggr', ['sum', 'mean'])
@pytest.mark.parametrize(
    'node_dim, x, w',
    [
        (0, (N, 3, C), (E, 3, 1)),
        (0, (N, 3, C), (E, 1, 1)),
        (0, (N, 2, 3, C), (3, 1)),
        (-2, (2, N, C), (E, 1)),
        (-2, (2, N, C), (2, E, 1)),
        (1, (2, N, 3, C), (E, 3, 1)),
    ],
)
def test_heads_and_batches(node_dim, x, w, aggr):
    layer = Custom(lambda layer, x_i, x_j, w: w * x_j, node_dim=node_dim, aggr=aggr)
    assert names(compare(layer, leaf(*x), edges(), leaf(*w))) == {'fused'}


def edit_x_first(layer, out, x):
    x.detach().numpy()[:] = 0
    return layer.lin(out)


AFTERWARDS = {
    'x is edited': edit_x_first,
    'it is edited': lambda layer, out, x: layer.lin(out.mul_(2)),
    'it is used twice': lambda layer, out, x: (layer.lin(out), out),
    'scaled': lambda layer, out, x: (
        (out / x.norm(dim=1, keepdim=True)) @ layer.lin.weight.t()
    ),
    'an autograd.Function': lambda layer, out, x: (Triple.apply(out), layer.lin(out)),
    'TorchScript': lambda layer, out, x: (scripted(out), layer.lin(out)),
    'NumPy': lambda layer, out, x: torch.tensor(out.tolist()),
    'no gradient': lambda layer, out, x: (torch.no_grad()(layer.lin)(out), out.sin()),
    'vmap': lambda layer, out, x: torch.vmap(layer.lin)(out),
}


@pytest.mark.parametrize('name', AFTERWARDS)
def test_what_follows_a_sum_that_is_put_off(name):
    found = compare(Custom(finish=AFTERWARDS[name]), leaf(N, C), edges())
    assert names(found) == {'fused'}


def test_no_stand_in_outlives_the_call():
    def keep(layer, out, x):
        layer.kept = out
        return layer.lin(out)

    plain, x = Custom(finish=keep).double(), leaf(N, C)
    layer = accelerate(copy.deepcopy(plain))
    assert_close(layer(x, edges()), plain(x, edges()))
    assert 'a linear layer goes first' in routes(layer)[''].reason
    assert type(layer.kept) is torch.Tensor
    assert_close(layer.kept, plain.kept)
    assert '_index_select' not in vars(layer)


@pytest.mark.parametrize('flow', ['source_to_target', 'target_to_source'])
@pytest.mark.parametrize('cls', [pyg.SAGEConv, pyg.GraphConv])
def test_bipartite(cls, flow):
    sizes = (N, 5) if flow == 'source_to_target' else (N, N)
    x = tuple(leaf(size, C) for size in sizes)
    assert names(compare(cls(C, 2, flow=flow), x, edges(*sizes))) == {'fused'}


@needs_to_hetero
def test_to_hetero_before_and_after():
    index = {('a', 'to', 'b'): edges(N, 5), ('b', 'to', 'a'): edges(5, N)}
    x, metadata = {'a': bag_of_words(), 'b': bag_of_words(5)}, (['a', 'b'], [*index])
    model = pyg.to_hetero(Net(), metadata)
    found = compare(model, x, index)
    assert names(found) == {'fused'}
    assert 'sparse' in found['first.a__to__b'].reason
    converted = pyg.to_hetero(accelerate(Net()), metadata)
    converted.load_state_dict(model.state_dict())
    assert_close(converted(x, index), model(x, index))
    assert names(routes(converted)) == {'fused'}


@pytest.mark.parametrize('form', ['EdgeIndex', *SPARSE_FORMS[:2], SPARSE_FORMS[-1]])
@pytest.mark.parametrize('cls', [pyg.SAGEConv, pyg.GCNConv, pyg.GATConv, Custom])
def test_other_forms_of_graph(cls, form):
    adj = in_form(form, *random_graph(N, loops=False), N)[0]
    compare(Custom() if cls is Custom else cls(C, 2), leaf(N, C), adj)


def test_a_sorted_edge_index():
    index = EdgeIndex(edges(), sparse_size=(N, N)).sort_by('col')[0]
    assert names(compare(Custom(), leaf(N, C), index)) == {'fused'}


@pytest.mark.parametrize('cls', [pyg.SAGEConv, pyg.GCNConv, pyg.GATConv])
def test_a_graph_is_sorted_once_and_any_edit_is_seen(cls, monkeypatch):
    sorts, sort = [], CSR.from_entries
    monkeypatch.setattr(CSR, 'from_entries', lambda *a: sorts.append(1) or sort(*a))
    plain, x, index = Net(cls), leaf(N, 40), edges(seed=81)
    model = accelerate(copy.deepcopy(plain))
    for _ in range(2):
        model(x, index)
    assert len(sorts) == 1
    index.numpy()[:] = edges(seed=82)
    assert_close(model(x, index), plain(x, index))


@pytest.mark.parametrize('cls', [pyg.SAGEConv, pyg.GCNConv, pyg.GATConv])
@pytest.mark.parametrize('end', [0, 1])
@pytest.mark.parametrize('node', [-1, N])
def test_an_index_out_of_range_is_pygs_error(cls, end, node):
    index = edges()
    index[end, 7] = node
    errors = []
    for layer in cls(C, 2), accelerate(cls(C, 2)):
        with pytest.raises((IndexError, RuntimeError, ValueError)) as caught:
            layer(torch.randn(N, C), index)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize('rows', [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize('weights', [torch.float32, torch.float64])
def test_mixed_types(rows, weights):
    x, w = torch.randint(-3, 4, (N, C)).to(rows), torch.randint(4, (E,)).to(weights)
    assert names(compare(Custom(SUMS['weighted']), x, edges(), w)) == {'fused'}


@pytest.mark.parametrize('cls', [pyg.SAGEConv, pyg.GCNConv, pyg.GATConv])
@pytest.mark.parametrize('nodes', [0, 3])
def test_no_edges(cls, nodes):
    if nodes or cls is not pyg.GATConv:  # which cannot view no rows as heads
        compare(cls(C, 2), leaf(nodes, C), edges()[:, :0])


@pytest.mark.parametrize('nodes', [N, 1000])
@pytest.mark.real_sizes
def test_a_small_graph_is_left_to_pyg(nodes):
    found = compare(Custom(), leaf(nodes, C), edges())
    assert found[''] == ('pyg', 'the graph is too small to gain')


@pytest.mark.real_sizes
def test_a_graph_of_coras_size_is_not():
    index = torch.randint(3000, (2, 11_000))
    found = compare(Net(), bag_of_words(4000), index)
    assert found['first'].reason == (
        'message is a weighted sum; a linear layer goes first; the features are sparse'
    )
