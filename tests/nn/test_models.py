import copy

import pytest
import torch
from torch.testing import assert_close

from pyg_dagnn import DAGNN, GRAND, TrainConfig, fit
from tests.oracle import (
    assert_same,
    communities,
    dense_adjacency,
    dense_gated,
    dense_series,
    random_graph,
)


@pytest.mark.parametrize('sparse', [False, True])
@pytest.mark.parametrize('training', [False, True])
@pytest.mark.parametrize('batch_norm', [False, True])
@pytest.mark.parametrize('hops_on', ['features', 'hidden', 'gated'])
def test_grand_is_its_equation(hops_on, batch_norm, training, sparse):
    index, weight = random_graph()[:2]
    model = (
        GRAND(300, 4, 2, 3, 0.25, 0, 0, batch_norm, hops_on).double().train(training)
    )
    x, A = (
        torch.randn(9, 300).double().relu(),
        dense_adjacency(model.prop, index, weight, 9),
    )
    torch.manual_seed(0)
    got = model(x.to_sparse() if sparse else x, index, weight)

    torch.manual_seed(0)
    keep = torch.full((9, 1), 0.75).double()
    x = x * (keep.bernoulli() if training else keep)
    if hops_on == 'gated':
        h = x @ model.lin1.weight.t()
        h = (
            dense_gated(A, h, model.gate.weight[0], model.gate.bias, 3) / 2
            + model.lin1.bias
        )
    else:
        h = dense_series(A, x, [0.25] * 4)
        h = model.lin1(model.norm1(h) if batch_norm and hops_on == 'features' else h)
    want = model.lin2(model.norm2(h.relu()) if batch_norm else h.relu())
    assert_same(got, want, list(model.parameters()))


def test_grand_drops_inputs_after_the_hops():
    model, seen = GRAND(50, 4, 2, drop_node=0, input_dropout=0.5), []
    model.lin1.register_forward_pre_hook(lambda _, args: seen.extend(args))
    model(torch.ones(40, 50), torch.zeros(2, 0).long())
    assert seen[0].unique().tolist() == pytest.approx([0, 2])


def hooked_twin(model):
    """A copy whose modules are all called, one by one."""
    twin = copy.deepcopy(model)
    for module in twin.norm1, twin.lin1:
        module.register_forward_hook(lambda *_: None)
    return twin


@pytest.mark.parametrize('p', [0, 0.6])
@pytest.mark.parametrize('nodes, units', [(9, 4), (601, 32), (65, 40)])
def test_grand_fuses_batch_norm_without_a_trace(nodes, units, p):
    x, index = torch.randn(nodes, 45).double() + 3, torch.randint(nodes, (2, 4 * nodes))
    model = GRAND(45, units, 3, 2, input_dropout=p, batch_norm=True).double()
    for parameter in model.norm1.parameters():
        parameter.data.normal_()

    def observed(model):
        torch.manual_seed(0)
        results, parameters = [], list(model.parameters())
        for training, again in (True, False), (True, True), (False, False):
            loss = model.train(training)(x, index).sin().sum()
            grads = torch.autograd.grad(loss, parameters, create_graph=again)
            results += [loss, grads]
            if again:
                size = sum(grad.square().sum() for grad in grads)
                results.append(torch.autograd.grad(size, parameters))
        return results, model.state_dict()

    want = observed(hooked_twin(model))
    assert_close(observed(model), want)


@pytest.mark.parametrize('training', [False, True])
@pytest.mark.parametrize(
    'norm',
    [
        torch.nn.BatchNorm1d(8, affine=False),
        torch.nn.BatchNorm1d(8, momentum=None),
        torch.nn.BatchNorm1d(8, track_running_stats=False),
        torch.nn.BatchNorm1d(8, eps=0.5, momentum=0.7).requires_grad_(False),
        torch.nn.LayerNorm(8),
    ],
)
def test_grand_honours_a_replaced_norm(norm, training):
    model, x = GRAND(8, 4, 2, 2, 0, 0, 0), torch.randn(9, 8)
    model.norm1 = copy.deepcopy(norm)
    twin, index = hooked_twin(model.train(training)), random_graph()[0]
    assert_close(model(x, index), twin(x, index))
    assert_close(model.state_dict(), twin.state_dict())


def test_grand_passes_gradients_to_its_features():
    model = GRAND(5, 4, 2, 2, 0, 0, 0, batch_norm=True).double()
    x, index = torch.randn(9, 5).double().requires_grad_(), random_graph()[0]
    assert torch.autograd.gradcheck(lambda x: model(x, index), x)


@pytest.mark.parametrize('hops_on', ['features', 'gated'])
def test_grand_learns(hops_on):
    config = TrainConfig(epochs=60, weight_decay=5e-4, consistency=1, ramp=0)
    model = GRAND(60, 16, 3, K=3, hops_on=hops_on, cached=True)
    assert fit(model, communities(), config).test_accuracy > 0.9


@pytest.mark.parametrize('norm', ['batch_norm', torch.nn.LayerNorm(8)])
def test_dagnn_normalises_after_its_first_linear_layer(norm):
    data, plain = communities(), DAGNN(60, 8, 3)
    model = DAGNN(60, 8, 3, dropout=0, norm=norm)
    want = model.prop(
        model.lin2(model.norm(model.lin1(data.x)).relu()), data.edge_index
    )
    for x in data.x, data.x.to_sparse_csr():
        assert_close(model(x, data.edge_index), want)
    assert_close(torch.jit.script(model)(data.x, data.edge_index), want)
    assert not any('norm' in key for key in plain.state_dict())
    assert fit(model, data, TrainConfig(epochs=50)).test_accuracy > 0.9
