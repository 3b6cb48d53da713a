"""Which implementation runs on a tensor, and when none of them may."""

import functools
import importlib.util
import os
import shutil
from collections.abc import Callable, Sequence
from types import ModuleType

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyg_dagnn.ops import cpu, portable


def backend_for(x: Tensor) -> ModuleType:
    if os.environ.get('PYG_DAGNN_PORTABLE') == '1' or x.numel() == 0:
        return portable
    if x.is_cpu:
        return cpu
    if x.is_cuda and _can_run_triton(x.device):
        from pyg_dagnn.ops import gpu

        if x.size(1) <= gpu.MAX_CHANNELS:
            return gpu
    return portable


@functools.cache
def _can_run_triton(device: torch.device) -> bool:
    """Triton needs an NVIDIA GPU from Ampere on, and a C compiler for its launchers."""
    return (
        importlib.util.find_spec('triton') is not None
        and torch.version.hip is None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and any(map(shutil.which, (os.environ.get('CC', 'gcc'), 'clang')))
    )


def needs_plain_torch(x: Tensor) -> str | None:
    """Why kernels that torch cannot look into must not run on x now, if so."""
    if not x.is_floating_point() or x.is_meta:
        return f'x is a {x.dtype} tensor on {x.device}'
    if torch._C._are_functorch_transforms_active():
        return 'a torch.func transform is active'
    if forward_ad._current_level >= 0:
        return 'forward-mode differentiation is active'
    if torch.jit.is_tracing():
        return 'torch.jit.trace is recording'
    return None


def is_batched(grad: Tensor) -> bool:
    """Whether `grad` stands for many, as in jacobian(..., vectorize=True)."""
    functorch = torch._C._functorch
    return functorch.is_legacy_batchedtensor(grad) or functorch.is_batchedtensor(grad)


def traced_gradients(
    unfused: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    """A fused operator's gradients from its steps, which torch can see into.

    This serves double backward and batched gradients.
    """
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the gradients partial even if one input came from another.
        inputs = [
            x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
            for x in inputs
        ]
        out = unfused(*inputs)
    return torch.autograd.grad(out, inputs, grad, create_graph=again)
