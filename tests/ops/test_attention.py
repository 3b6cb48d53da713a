"""The attention operator against a dense formula in float64."""

import pytest
import torch
from torch.nn.functional import leaky_relu
from torch.testing import assert_close
from torch_geometric.utils import scatter, softmax

from pyg_dagnn.graph import Pattern
from pyg_dagnn.ops import attention as ops
from tests.oracle import assert_same, needs_gpu

SCORES = ['sum', 'additive', 'dot']


@pytest.fixture(params=['cpu', 'portable', pytest.param('cuda', marks=needs_gpu)])
def device(request, monkeypatch):
    monkeypatch.setenv('PYG_DAGNN_PORTABLE', str(int(request.param == 'portable')))
    return 'cuda' if request.param == 'cuda' else 'cpu'


def problem(
    targets=7, sources=9, edges=40, H=2, C=3, device='cpu', dtype=torch.float64
):
    """With repeated edges, and a last target that has none."""
    ends = [torch.randint(n, (edges,), device=device) for n in (sources, targets - 1)]
    shapes = [(targets, H, C), (sources, H, C), (H, C), (edges, H), (sources, H, C)]
    tensors = [
        torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes
    ]
    return Pattern(*ends, (targets, sources)), tensors


def fused(score, pattern, left, right, att, edge, values, mask=None):
    if score == 'sum':
        scores = ops.sum_scores(pattern, left[..., 0], right[..., 0], 0.2, edge)
    elif score == 'additive':
        scores = ops.additive_scores(pattern, left, right, att, 0.2)
    else:
        scores = ops.dot_scores(pattern, left, right)
    return ops.attention(pattern, scores, values, mask)


def dense(score, pattern, *tensors):
    """A softmax over all edges for each target, with the others' masked out."""
    left, right, att, edge, values = (x.double() for x in tensors)
    i, j = pattern.target, pattern.source
    scores = {
        'sum': leaky_relu(left[i, :, 0] + right[j, :, 0] + edge, 0.2),
        'additive': (att * leaky_relu(left[i] + right[j], 0.2)).sum(-1),
        'dot': (left[i] * right[j]).sum(-1),
    }[score]
    mine = (i == torch.arange(len(left), device=i.device)[:, None])[..., None]
    weight = torch.where(mine, scores, -1e300).softmax(1) * mine
    return torch.einsum('ieh,ehc->ihc', weight, values[j])


@pytest.mark.parametrize('H, C', [(1, 1), (2, 3), (6, 8), (2, 40)])
@pytest.mark.parametrize('score', SCORES)
def test_outputs_and_gradients(score, H, C, device):
    pattern, tensors = problem(H=H, C=C, device=device)
    out = fused(score, pattern, *tensors)
    assert not out[-1].any()
    assert_same(out, dense(score, pattern, *tensors), tensors)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize('score', SCORES)
def test_narrower_types_are_summed_in_float32(score, dtype, device):
    pattern, tensors = problem(device=device, dtype=dtype)
    out = fused(score, pattern, *tensors)
    assert out.dtype == torch.float32
    assert_same(out, dense(score, pattern, *tensors), tensors)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_scores_in_the_thousands(dtype, device):
    pattern, (*_, edge, values) = problem(device=device, dtype=dtype)
    scores = (3000 * edge.detach().round() + edge.detach()).requires_grad_()
    got = ops.attention(pattern, pattern.sorted(scores), values)
    shift = torch.full(
        (9, 2, 1), 1e4, dtype=torch.float64, device=device
    )  # past the kink
    want = dense('sum', pattern, shift[:7], shift, shift[0], scores, values)
    assert_same(got, want, [scores, values])


@pytest.mark.parametrize('score', SCORES)
def test_no_edges(score, device):
    pattern, tensors = problem(edges=0, device=device)
    out = fused(score, pattern, *tensors)
    assert out.shape == (7, 2, 3) and not out.any()
    assert not torch.autograd.grad(out.sum(), tensors[-1])[0].any()


@pytest.mark.parametrize('device', ['cpu', pytest.param('cuda', marks=needs_gpu)])
def test_a_hub_of_a_million_neighbours(device):
    n = 1_000_000
    source = torch.arange(n, device=device)
    pattern = Pattern(source, torch.zeros_like(source), (1, n))
    scores = torch.randn(n, 1, device=device, requires_grad=True)
    values = (1 + torch.rand(n, 1, 3, device=device)).requires_grad_()
    want = (scores.double().softmax(0)[..., None] * values).sum(0, keepdim=True)
    assert_same(ops.attention(pattern, scores, values), want, [scores, values])


@pytest.mark.parametrize('where', [0, 1, 4])
@pytest.mark.parametrize('score', SCORES)
def test_a_nan_reaches_the_nodes_that_hear_of_it(score, where, device):
    pattern, tensors = problem(edges=15, device=device, dtype=torch.float32)
    node = pattern.target[0] if where == 0 else pattern.source[0]
    tensors[where].data[node, 0] = torch.nan
    reached = node if where == 0 else pattern.target[pattern.source == node]
    want = torch.zeros(7, 2, 3, dtype=torch.bool, device=device)
    want[reached, 0] = True
    assert_close(fused(score, pattern, *tensors).isnan(), want)


@pytest.mark.parametrize('score', SCORES)
def test_the_thread_count_changes_no_bit(score, set_threads):
    pattern, tensors = problem(900, 800, 30_000, dtype=torch.float32)
    results = []
    for threads in 1, 3:
        set_threads(threads)
        out = fused(score, pattern, *tensors)
        used = [tensors[0], tensors[1], tensors[-1]]
        results.append([out, *torch.autograd.grad(out, used, out.detach())])
    assert_close(*results, rtol=0, atol=0)


def test_a_mask_is_in_the_order_of_the_edges(device):
    pattern, (*_, scores, values) = problem(device=device)
    mask = 2 * (torch.rand_like(scores) < 0.5).double()
    weight = softmax(scores, pattern.target, num_nodes=7) * mask
    messages = weight[..., None] * values[pattern.source]
    want = scatter(messages, pattern.target, dim_size=7)
    got = ops.attention(pattern, pattern.sorted(scores), values, mask)
    assert_same(got, want, [scores, values])


@pytest.mark.parametrize('device', ['cpu', pytest.param('cuda', marks=needs_gpu)])
@pytest.mark.parametrize('score', SCORES)
def test_first_and_second_derivatives_under_a_mask(score, device):
    pattern, tensors = problem(4, 5, 12, device=device)
    mask = torch.rand_like(tensors[3]).round()

    def call(*tensors):
        return fused(score, pattern, *tensors, mask)

    assert torch.autograd.gradcheck(call, tensors, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, tensors, fast_mode=True)


def test_wrong_sizes_reach_no_kernel():
    pattern, (left, right, att, edge, values) = problem()
    with pytest.raises(ValueError, match=r'\[7, H, C\] and \[9, H, C\]'):
        ops.dot_scores(pattern, right, left)
    with pytest.raises(ValueError, match=r'att must be \[2, 3\]'):
        ops.additive_scores(pattern, left, right, att[:1], 0.2)
    with pytest.raises(ValueError, match='There are 40 edges'):
        ops.attention(pattern, edge[1:], values)
    with pytest.raises(ValueError, match=r'\[9, 2, C\]'):
        ops.attention(pattern, edge, values[:, :1])
