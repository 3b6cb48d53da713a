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
