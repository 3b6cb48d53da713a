"""Checks of the Triton kernels that need no GPU. Each runs in a process of its own,
because Triton chooses between compiling and interpreting when it is imported."""

import sys

import torch
from torch.testing import assert_close

from pyg_dagnn.ops import attention, gpu, vetting
from pyg_dagnn.ops.gpu import hops, sweeps
from tests.ops.test_attention import SCORES, fused, problem
from tests.ops.test_attention import dense as dense_attention
from tests.ops.test_hops import leaves, matrices
from tests.oracle import assert_same, dense_gated, dense_series


def interpret():
    torch.manual_seed(0)
    for n, channels, K, hubs in (37, 3, 3, 0), (20, 40, 2, 900), (5, 1, 0, 0):
        matrix, dense = matrices(n, n, 3 * n, hubs=hubs)
        x, s, b = inputs = leaves((n, channels), channels, 1, dtype=torch.float64)
        want, probe = dense_gated(dense, *inputs, K), torch.randn_like(x)
        grad_x, grad_s, grad_b = torch.autograd.grad(want, inputs, probe)
        assert_close(gpu.gated_forward(matrix, x, s, b, K, min(K, 2), 1)[0], want)
        out, kept, gates = gpu.gated_forward(matrix, x, s, b, K, K, K + 1)
        assert_close(out, want)
        for stored in kept, None:
            got = gpu.gated_backward(matrix, x, s, stored, gates, probe)
            assert_close(got, (grad_x, grad_s, grad_b[0]))
        (c,) = leaves(K + 1, dtype=torch.float64)
        want = dense_series(dense, x, c)
        assert_close(gpu.series(matrix, x, c), want)
        got = gpu.series_backward(matrix.t(), x, c, probe)
        assert_close(got, torch.autograd.grad(want, (x, c), probe))
    matrix, dense = matrices(30, 11, 50, torch.float32, hubs=600)
    x = torch.randn(11, 5)
    assert_close(gpu.product(matrix, x), (dense @ x.double()).float())

    vetted = vetting.Vetted(gpu, torch.device('cpu'))
    for name in vetting._trials(torch.device('cpu')):
        assert getattr(vetted, name).__module__.startswith('pyg_dagnn.ops.gpu.')

    attention.backend_for = lambda _: gpu
    for score in SCORES:
        for sizes in (4, 5, 12, 2, 3), (3, 6, 90, 1, 40), (3, 2, 1400, 3, 2):
            pattern, tensors = problem(*sizes)
            got, want = (f(score, pattern, *tensors) for f in (fused, dense_attention))
            assert_same(got, want, tensors)


def compile_for_sm90():
    """Compile each launch with the arguments that the operators really pass."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    seen = set()

    def compile_only(kernel, args):
        terms = [arg for arg in args if isinstance(arg, triton.JITFunction)]
        variant = (kernel, *terms, *(arg is None for arg in args))
        if variant in seen:
            return
        seen.add(variant)
        bound = list(zip(kernel.params, args, strict=True))
        constants = {p.name: a for p, a in bound if p.is_constexpr or a is None}
        types = {
            p.name: 'constexpr' if p.name in constants else mangle_type(a)
            for p, a in bound
        }
        source = triton.compiler.ASTSource(kernel, types, constants)
        compiled = triton.compile(source, target=GPUTarget('cuda', 90, 32))
        assert compiled.asm['cubin']
        assert 'atomic' not in compiled.asm['ttir']

    hops._Launch.__call__ = lambda self, k: compile_only(self.kernel, (k, *self.args))
    matrix, _ = matrices(20, 20, 60, torch.float32, hubs=900)
    x, s, b = leaves((20, 40), 40, 1)
    gates = gpu.gated_forward(matrix, x, s, b, 2, 2, 3)[2]
    gpu.gated_backward(matrix, x, s, None, gates, x)
    gpu.series(matrix, x, s)
    gpu.series_backward(matrix, x, s, x)
    assert len(seen) == 7

    sweeps.launch = lambda kernel, _, *args: compile_only(kernel, args)
    attention.backend_for = lambda _: gpu
    for score in SCORES:
        pattern, tensors = problem(edges=2000, C=40, dtype=torch.float32)
        fused(score, pattern, *tensors).sum().backward()
    assert len(seen) == 7 + 4 + 2 * 4


if __name__ == '__main__':
    globals()[sys.argv[1]]()
