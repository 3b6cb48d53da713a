from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_dagnn import ops
from pyg_dagnn.graph import CSR
from pyg_dagnn.jit.simd import tiling
from pyg_dagnn.ops import cpu, portable
from pyg_dagnn.ops.backend import backend_for
from pyg_dagnn.ops.cpu.hops import _Sweep
from pyg_dagnn.ops.cpu.padding import resized
from tests.oracle import assert_same, dense_gated, dense_series, needs_gpu

BACKENDS = [
    ('cpu', 'cpu'),
    ('cpu', 'portable'),
    pytest.param(('cuda', 'gpu'), marks=needs_gpu),
    pytest.param(('cuda', 'portable'), marks=needs_gpu),
]


@pytest.fixture(params=BACKENDS, ids='-'.join)
def device(request, monkeypatch):
    device, backend = request.param
    monkeypatch.setenv('PYG_DAGNN_PORTABLE', str(int(backend == 'portable')))
    assert backend_for(torch.ones(1, 1, device=device)).__name__.endswith(backend)
    return device


def matrices(rows, cols, entries, dtype=torch.float64, device='cpu', hubs=0):
    """A CSR with repeated entries and `hubs` more in two rows, and its dense form."""
    row, col = (
        torch.randint(rows, (entries + hubs,)),
        torch.randint(cols, (entries + hubs,)),
    )
    row[entries:] = (rows - 1) * (torch.rand(hubs) < 0.7)
    col[entries::2] = 1
    value = torch.rand(len(row), dtype=dtype) / torch.bincount(row, minlength=rows)[row]
    dense = torch.zeros(rows, cols).double().index_put((row, col), value.double(), True)
    row, col, value = row.to(device), col.to(device), value.to(device)
    return CSR.from_entries(row, col, value, (rows, cols), dtype), dense.to(device)


def leaves(*shapes, **kwargs):
    return [torch.randn(shape, requires_grad=True, **kwargs) for shape in shapes]


@pytest.mark.parametrize(
    'dtype, channels',
    [(torch.float64, c) for c in (1, 7, 70)]
    + [(torch.float32, c) for c in (3, 40, 130)],
)
def test_hop_is_the_matrix_product(device, dtype, channels):
    matrix, dense = matrices(300, 211, 900, dtype, device)
    (x,) = leaves((211, channels), dtype=dtype, device=device)
    assert_same(ops.hop(matrix, x), dense @ x.double(), [x])


@pytest.mark.parametrize('recompute', [False, True])
@pytest.mark.parametrize('K', [0, 1, 2, 5])
@pytest.mark.parametrize('channels', [1, 7, 70])
def test_gated_hops_match_the_equation(device, channels, K, recompute):
    matrix, dense = matrices(300, 300, 900, device=device)
    inputs = leaves((300, channels), channels, 1, dtype=torch.float64, device=device)
    want = dense_gated(dense, *inputs, K)
    with torch.no_grad():
        assert_close(ops.gated_hops(matrix, *inputs, K, recompute), want)
    assert_same(ops.gated_hops(matrix, *inputs, K, recompute), want, inputs)


@pytest.mark.parametrize('learned', [False, True])
@pytest.mark.parametrize('K', [0, 1, 2, 5])
@pytest.mark.parametrize('channels', [1, 70, 300])  # the last goes in slabs
def test_a_series_matches_the_equation(device, channels, K, learned):
    matrix, dense = matrices(300, 300, 900, device=device, hubs=9000)
    x, c = leaves((300, channels), K + 1, dtype=torch.float64, device=device)
    c.data[1:2] = 0  # a hop that is left out still has a gradient
    inputs = [x, c] if learned else [x]
    c.requires_grad_(learned)
    assert_same(ops.series(matrix, x, c), dense_series(dense, x, c), inputs)


@pytest.mark.parametrize('learned', [False, True])
def test_derivatives_of_a_series_match_finite_differences(device, learned):
    matrix, _ = matrices(5, 5, 12, device=device)
    x, c = leaves((5, 2), 4, dtype=torch.float64, device=device)
    series, inputs = partial(ops.series, matrix), [x, c.requires_grad_(learned)]
    assert torch.autograd.gradcheck(series, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(series, inputs)


def test_a_series_keeps_no_hops():
    matrix, _ = matrices(100, 100, 300)
    x, c = leaves((100, 1), 50, dtype=torch.float64)
    for coefficients, kept in (c, 150), (c.detach(), 50):
        out = ops.series(matrix, x, coefficients)
        saved = [t for t in out.grad_fn.saved_tensors if t is not None]
        assert sum(t.numel() for t in saved) == kept


@pytest.mark.parametrize('channels', [3, 40])
def test_gated_hops_in_float32(device, channels):
    matrix, dense = matrices(50, 50, 200, torch.float32, device)
    inputs = leaves((50, channels), channels, 1, device=device)
    want = dense_gated(dense, *(t.double() for t in inputs), 4)
    assert_same(ops.gated_hops(matrix, *inputs, 4), want, inputs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize('recompute', [False, True])
def test_rows_that_are_cut_into_segments(device, recompute):
    matrix, dense = matrices(600, 600, 2000, device=device, hubs=30_000)
    inputs = leaves((600, 70), 70, 1, dtype=torch.float64, device=device)
    got = ops.gated_hops(matrix, *inputs, 3, recompute)
    assert_same(got, dense_gated(dense, *inputs, 3), inputs)


@pytest.mark.parametrize('recompute', [False, True])
def test_first_and_second_derivatives_match_finite_differences(device, recompute):
    matrix, _ = matrices(5, 5, 12, device=device)
    inputs = leaves((5, 2), 2, 1, dtype=torch.float64, device=device)

    def both(x, s, b):
        return ops.hop(matrix, ops.gated_hops(matrix, x, s, b, 3, recompute))

    assert torch.autograd.gradcheck(both, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(both, inputs)


def test_float32_gate_is_accurate_over_its_whole_range(device):
    score = torch.cat([torch.linspace(-80, 80, 4001), torch.tensor([-1e30, 1e30])])
    matrix, _ = matrices(len(score), len(score), 1, torch.float32, device)
    x, s = torch.stack([score, torch.ones_like(score)], 1), torch.tensor([1.0, 0.0])
    gate = ops.gated_hops(matrix, x.to(device), s.to(device), None, 0)[:, 1]
    rtol = 4e-7 if device == 'cpu' else 1e-5  # a GPU rounds score * log2(e) first
    assert_close(gate.cpu(), score.double().sigmoid().float(), rtol=rtol, atol=0)


def test_a_nan_reaches_exactly_the_nodes_in_range(device):
    path = torch.arange(5, device=device)
    matrix = CSR.from_entries(path + 1, path, None, (6, 6), torch.float32)
    x = torch.ones(6, 3, device=device)
    x[1, 0] = torch.nan
    out = ops.gated_hops(matrix, x, x[0], None, 2)
    assert out.isnan().all(1).tolist() == [False, True, True, True, False, False]
    out = ops.series(matrix, x, x.new_tensor([1, 0, 1, 0]))
    assert out.isnan().any(1).tolist() == [False, True, False, True, False, False]


OPERATORS = {
    'hop': (lambda A, x, c, s, b: ops.hop(A, x), lambda A, x, c, s, b: A @ x),
    'series': (
        lambda A, x, c, s, b: ops.series(A, x, c),
        lambda A, x, c, s, b: dense_series(A, x, c),
    ),
    'gated': (
        lambda A, x, c, s, b: ops.gated_hops(A, x, s, b, 3),
        lambda A, x, c, s, b: dense_gated(A, x, s, b, 3),
    ),
    'gated, recompute': (
        lambda A, x, c, s, b: ops.gated_hops(A, x, s, b, 3, True),
        lambda A, x, c, s, b: dense_gated(A, x, s, b, 3),
    ),
}


@pytest.mark.parametrize('channels', [1, 70])
@pytest.mark.parametrize('name', OPERATORS)
@pytest.mark.parametrize('device', BACKENDS[::2], ids='-'.join, indirect=True)
def test_threads_give_the_oracles_numbers_and_one_threads_bits(
    device, name, channels, set_threads
):
    matrix, dense = matrices(700, 700, 60_000, device=device, hubs=20_000)
    inputs = leaves((700, channels), 4, channels, 1, dtype=torch.float64, device=device)
    (fused, oracle), results = OPERATORS[name], []
    for threads in 1, 2, 3:
        set_threads(threads)
        if device == 'cpu':
            sweep = _Sweep(matrix, inputs[0])
            assert sweep.threads == threads < min(sweep.A.blocks, len(sweep.hubs) + 1)
        out = fused(matrix, *inputs)
        results.append(
            [
                out,
                *torch.autograd.grad(
                    out, inputs[:2], out, True, materialize_grads=True
                ),
            ]
        )
        assert torch.get_num_threads() == threads
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)
    assert_same(out, oracle(dense, *inputs), inputs)


@pytest.mark.parametrize('recompute, per_hop', [(False, 32 + 1), (True, 1)])
def test_what_is_kept_for_each_hop(recompute, per_hop):
    matrix, _ = matrices(100, 100, 300)
    inputs = leaves((100, 32), 32, 1, dtype=torch.float64)

    def kept(K):
        out = ops.gated_hops(matrix, *inputs, K, recompute)
        return sum(t.numel() for t in out.grad_fn.saved_tensors if t is not None)

    assert kept(11) - kept(10) == 100 * per_hop


@pytest.mark.parametrize('channels', [1, 3, 5, 8, 65, 130])
def test_padding_and_trimming_keep_a_nan_in_its_own_cell(channels):
    x = np.random.default_rng(0).random((600, channels), np.float32)
    x[::7, 0] = np.nan
    width, lanes = tiling(channels, 4)
    wide = resized(x, width, 2, lanes)
    np.testing.assert_array_equal(wide, np.pad(x, ((0, 0), (0, width - channels))))
    np.testing.assert_array_equal(resized(wide, channels, 2, lanes), x)


@pytest.mark.parametrize('vector, widths', [(4, [12, 20, 72]), (8, [16, 24, 80])])
def test_rows_are_padded_to_the_vectors_of_the_processor(vector, widths):
    assert [tiling(channels, 4, vector)[0] for channels in (10, 20, 70)] == widths


def test_sizes_are_checked_at_every_call():
    matrix, _ = matrices(4, 4, 6)
    with pytest.raises(ValueError, match=r'4 columns.*\[3, 2\]'):
        ops.hop(matrix, torch.ones(3, 2))
    with pytest.raises(ValueError, match='2 gate weights'):
        ops.gated_hops(matrix, torch.ones(4, 2), torch.ones(3), None, 1)


def untouched(size, dtype):
    """Zeros that take no memory until they are written."""
    try:
        return torch.from_numpy(np.zeros(size, dtype))
    except MemoryError:
        pytest.skip('cannot reserve 8 GiB of address space')


def test_offsets_into_the_entries_pass_two_to_the_31():
    far = 2**31 + 5
    col, value = untouched(far + 2, np.int32), untouched(far + 2, np.float32)
    col[far:], value[far:] = torch.tensor([1, 0]), torch.tensor([2.0, 3.0])
    matrix = CSR(torch.tensor([far, far + 1, far + 2]), col, value, 2)
    assert cpu.product(matrix, torch.tensor([[1.0], [10.0]])).tolist() == [[20], [3]]


def test_offsets_into_the_features_pass_two_to_the_31():
    n = 2**31 // 40 + 9
    x = untouched((n, 40), np.float32)
    x[-1] = torch.arange(40.0)
    matrix = CSR.from_entries(
        torch.tensor([0]), torch.tensor([n - 1]), None, (1, n), x.dtype
    )
    assert_close(cpu.product(matrix, x), x[-1:])
    assert_close(portable.product(matrix, x), x[-1:])


def test_an_operator_that_a_back_end_lacks_is_the_portable_one():
    find = ops.portable.first_in(ops.cpu.attention)
    assert find('edge_softmax') is ops.cpu.attention.edge_softmax
    assert find('series') is ops.portable.series
    with pytest.raises(AttributeError, match="called 'array'"):
        find('array')
