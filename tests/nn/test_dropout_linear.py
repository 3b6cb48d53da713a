from functools import partial

import pytest
import torch
from torch.testing import assert_close

from pyg_dagnn import DAGNN, DropoutLinear, GCNConv
from pyg_dagnn.ops.nonzeros import nonzeros
from tests.oracle import assert_same, random_graph

LAYOUTS = [torch.strided, torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


def features(layout, rows=300, dtype=torch.float64):
    x = torch.randn(rows, 50, dtype=dtype) * (torch.rand(rows, 50) < 0.2)
    return x, x if layout == torch.strided else x.to_sparse(layout=layout)


def test_it_has_the_state_of_a_linear_layer():
    states = []
    for cls in DropoutLinear, torch.nn.Linear:
        torch.manual_seed(1)
        states.append(cls(5, 3).state_dict())
    assert_close(*states, rtol=0, atol=0)
    assert repr(DropoutLinear(5, 3)) == 'DropoutLinear(5, 3, p=0.5, bias=True)'


@pytest.mark.parametrize('units, bias', [(7, True), (32, False), (70, True)])
@pytest.mark.parametrize('layout', LAYOUTS)
def test_it_is_linear_on_what_survives(layout, units, bias, set_threads):
    set_threads(2)
    (dense, x), lin = (
        features(layout, 2000),
        DropoutLinear(50, units, 0.8, bias).double(),
    )
    spy = DropoutLinear(50, 50, 0.8, bias=False).double()
    torch.nn.init.eye_(spy.weight)
    outs = []
    for layer in spy, lin:
        torch.manual_seed(1)
        outs.append(layer(x))
    dropped, leaves = outs[0].detach(), list(lin.parameters())
    assert_close(dropped, 5 * dense * (dropped != 0))
    assert dropped.count_nonzero() / dense.count_nonzero() == pytest.approx(
        0.2, abs=0.01
    )
    assert_same(outs[1], torch.nn.Linear.forward(lin, dropped), leaves)
    want = torch.nn.Linear.forward(lin, dense)
    assert_same(lin.eval()(x), want, leaves)
    with torch.no_grad():
        assert_close(lin(x), want)


def test_second_derivatives():
    (_, x), lin = features(torch.sparse_csr, 4), DropoutLinear(50, 2).double()

    def call(weight, bias):
        torch.manual_seed(1)
        state = {'weight': weight, 'bias': bias}
        return torch.func.functional_call(lin, state, x).square()

    assert torch.autograd.gradgradcheck(call, [*lin.parameters()], fast_mode=True)


@pytest.mark.parametrize('edit', ['values', 'columns', 'data', 'add_'])
def test_an_edit_of_x_between_calls_is_seen(edit):
    (dense, x), lin = features(torch.sparse_csr), DropoutLinear(50, 3).double().eval()
    with torch.inference_mode():
        lin(x)
    if edit == 'values':
        x.values().numpy()[:] *= 2  # behind torch's back
    elif edit == 'columns':
        x.col_indices().numpy()[:] = 49 - x.col_indices().numpy()
    elif edit == 'data':
        x = x.to_sparse_coo()
        lin(x)
        x.data = (dense * (dense > 0)).to_sparse()
    else:
        x.add_(dense.flip(0).to_sparse_csr())
    want = torch.nn.Linear.forward(lin, x.to_dense())
    assert_same(lin(x), want, list(lin.parameters()))


@pytest.mark.parametrize('make', [DropoutLinear, partial(DAGNN, out_channels=2)])
def test_an_edit_of_x_ahead_of_the_backward_pass_is_torchs_error(make):
    _, x = features(torch.sparse_csr)
    module = make(50, 16).double()
    out = getattr(module, 'transform', module)(x)
    x.values().mul_(10)
    with pytest.raises(RuntimeError, match='modified by an inplace operation'):
        out.sum().backward()


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize('width', [1, 63, 64, 200])
def test_a_scan_finds_the_nonzeros_of_dense_features(width, dtype, set_threads):
    set_threads(2)
    x = torch.randn(140_000 // width, width, dtype=dtype)
    x *= torch.rand_like(x) < 0.05
    x[-1, -1] = torch.nan
    matrix, want = nonzeros(x), x.to_sparse_csr()
    assert_close(matrix.rowptr, want.crow_indices())
    assert_close(matrix.col.long(), want.col_indices())
    assert_close(matrix.value, want.values(), equal_nan=True)
    assert nonzeros(x + 1) is None


def test_a_scan_does_not_change_the_mask():
    (dense, _), lin = features(torch.strided, 3000), DropoutLinear(50, 3).double()
    outs = []
    for form in dense, dense.clone().requires_grad_():
        torch.manual_seed(1)
        outs.append(lin(form))
    assert_close(*outs)


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])
def test_other_types_compilers_and_a_place_in_gcn_conv(dtype):
    (dense, x), conv = features(torch.sparse_csr, 9, dtype), GCNConv(50, 3).to(dtype)
    lin = DropoutLinear(50, 3, bias=False, dtype=dtype).eval()
    lin.load_state_dict(conv.lin.state_dict())
    for layer in lin, torch.jit.script(lin), torch.compile(lin, backend='eager'):
        assert_close(layer(x), conv.lin(dense))
    index = random_graph()[0]
    want, conv.lin = conv(dense, index), lin
    assert_close(conv(x, index), want)


def test_features_that_need_gradients_get_them():
    (dense, _), lin = features(torch.strided), DropoutLinear(50, 3).double().eval()
    got = lin(dense.requires_grad_().to_sparse())
    want = lin(dense * (dense != 0))
    assert_same(got, want, [dense])


def test_bad_input():
    with pytest.raises(ValueError, match=r'p must lie in \[0, 1\)'):
        DropoutLinear(3, 3, p=1)
    with pytest.raises(ValueError, match=r'\[N, 3\], got \[2, 2\]'):
        DropoutLinear(3, 3)(torch.eye(2).to_sparse_csr())
    broken = torch.sparse_csr_tensor(
        [0, 5, 1], [0], [1.0], (2, 3), check_invariants=False
    )
    with pytest.raises(ValueError, match='row offsets'):
        DropoutLinear(3, 3)(broken)
