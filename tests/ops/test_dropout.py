import pytest
import torch
from torch.testing import assert_close

from pyg_dagnn import ops
from pyg_dagnn.graph import CSR
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.ops.mlp import unfused_mlp
from tests.oracle import assert_same


def features(rows=300, cols=50, dtype=torch.float64):
    x = torch.randn(rows, cols, dtype=dtype) * (torch.rand(rows, cols) < 0.2)
    return x, CSR.from_tensor(x, dtype)


def mlp_weights(cols, hidden, dtype=torch.float64):
    shapes = [(hidden, cols), (hidden,), (5, hidden), (5,)]
    return [(torch.randn(s, dtype=dtype) / 8).requires_grad_() for s in shapes]


def drop_dense(x, p):
    return ops.dropout(x, p)


def drop_sparse(x, p):
    eye = torch.eye(x.size(1), dtype=x.dtype)
    return ops.sparse_linear(CSR.from_tensor(x, x.dtype), eye, None, p)


@pytest.mark.parametrize('drop', [drop_dense, drop_sparse])
class TestEitherDropout:
    @pytest.mark.parametrize('p', [0.1, 0.8])
    def test_keeps_an_independent_share_and_rescales_it(self, drop, p):
        first, second = (drop(torch.ones(5000, 40), p) for _ in range(2))
        assert first.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
        a, b = first > 0, second > 0
        assert a.float().mean() == pytest.approx(1 - p, abs=0.004)
        for both in a & b, a[1:] & a[:-1], a[:, 1:] & a[:, :-1]:
            assert both.float().mean() == pytest.approx((1 - p) ** 2, abs=0.005)

    def test_follows_the_seed_and_not_the_threads(self, drop, set_threads):
        x, results = torch.randn(10_000, 40), []
        for threads in 1, 3:
            set_threads(threads)
            assert thread_count(x.numel()) == threads
            torch.manual_seed(5)
            results.append(drop(x, 0.5))
        assert torch.equal(*results)

    def test_never_hides_a_nan(self, drop):
        assert drop(torch.full((50, 1), torch.nan), 0.9).isnan().all()


@pytest.mark.parametrize('relu', [False, True])
def test_dense_derivatives(relu):
    x = torch.randn(4, 6, dtype=torch.float64, requires_grad=True)

    def drop(x):
        return ops.dropout(x.t(), 0.5, relu, seed=7).square()

    assert torch.autograd.gradcheck(drop, [x], check_batched_grad=True)
    assert torch.autograd.gradgradcheck(drop, [x])


@pytest.mark.parametrize('p', [0, 0.6])
def test_sparse_linear_is_linear_on_the_surviving_entries(p, monkeypatch):
    _, matrix = features()
    weight, bias = mlp_weights(50, 7)[:2]
    dropped = ops.sparse_linear(matrix, torch.eye(50).double(), None, p, seed=2**40 + 3)
    for portable in '01':
        monkeypatch.setenv('PYG_DAGNN_PORTABLE', portable)
        got = ops.sparse_linear(matrix, weight, bias, p, seed=2**40 + 3)
        assert_same(got, dropped @ weight.t() + bias, [weight, bias])


@pytest.mark.parametrize(
    'dtype, hidden, fused',
    [(torch.float64, 32, True), (torch.float32, 64, True), (torch.float64, 7, False)],
)
def test_mlp_without_dropout_is_the_dense_one(dtype, hidden, fused):
    x, matrix = features(dtype=dtype)
    w1, b1, w2, b2 = weights = mlp_weights(50, hidden, dtype)
    want = (x.double() @ w1.double().t() + b1).relu() @ w2.double().t() + b2
    with torch.no_grad():
        assert_close(ops.sparse_mlp(matrix, *weights, 0), want.to(dtype))
    got = ops.sparse_mlp(matrix, *weights, 0)
    assert ('MLP' in got.grad_fn.name()) == fused
    assert_same(got, want, weights)


def test_fused_mlp_drops_what_its_steps_drop():
    (_, matrix), weights = features(), mlp_weights(50, 32)
    torch.manual_seed(1)
    seeds = tuple(int(torch.randint(2**62, ())) for _ in range(2))
    torch.manual_seed(1)
    got = ops.sparse_mlp(matrix, *weights, 0.6)
    assert_same(got, unfused_mlp(matrix, 0.6, seeds, *weights), weights)


def test_fused_mlp_on_several_threads(set_threads):
    (_, matrix), weights, results = features(2000), mlp_weights(50, 32), []
    for threads in 1, 3:
        set_threads(threads)
        assert thread_count(len(matrix.col) * 32) == threads
        torch.manual_seed(1)
        out = ops.sparse_mlp(matrix, *weights, 0.6)
        with torch.no_grad():
            inferred = ops.sparse_mlp(matrix, *weights, 0)
        results.append((out, inferred, torch.autograd.grad(out, weights[:3], out)))
    assert_close(*results, rtol=0, atol=0)
    assert_close(inferred, unfused_mlp(matrix, 0, (0, 0), *weights))


def test_fused_mlp_has_second_derivatives():
    (_, matrix), weights = features(6, 4), mlp_weights(4, 32)

    def mlp(*weights):
        torch.manual_seed(1)
        return ops.sparse_mlp(matrix, *weights, 0.5).square()

    assert torch.autograd.gradgradcheck(mlp, weights, fast_mode=True)
