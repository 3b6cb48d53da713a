"""Which implementation runs on a tensor, and when none of them may."""

import functools
import importlib.util
import os
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.graph.tracing import is_compiling, plain_recorder
from pyg_dagnn.ops import cpu, portable


def backend_for(x: Tensor) -> ModuleType:
    if os.environ.get('PYG_DAGNN_PORTABLE') == '1' or x.numel() == 0:
        return portable
    if x.is_cpu:
        return cpu
    if x.is_cuda and can_run_triton(x.device):
        from pyg_dagnn.ops import gpu

        if x.size(-1) <= gpu.hops.MAX_CHANNELS:
            return gpu
    return portable


@functools.cache
def can_run_triton(device: torch.device) -> bool:
    """Triton needs an NVIDIA GPU from Ampere on, and a toolchain for its launchers."""
    if (
        importlib.util.find_spec('triton') is None
        or torch.version.hip is not None
        or torch.cuda.get_device_capability(device) < (8, 0)
    ):
        return False
    try:
        from pyg_dagnn.ops import gpu

        one = torch.ones(1, 1, dtype=torch.float32, device=device)
        gpu.product(CSR.from_tensor(one, one.dtype), one)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        warnings.warn(
            'Triton cannot build its kernels, so the slower portable ones run. It '
            f'needs a C compiler and Python.h, as in python3-dev. ({error})',
            stacklevel=2,
        )
        return False
    return True


def needs_plain_torch(x: Tensor) -> str | None:
    """Why kernels that torch cannot look into must not run on x now, if so."""
    if not x.is_floating_point() or x.is_meta:
        return f'x is a {x.dtype} tensor on {x.device}'
    return active_transform()


def active_transform() -> str | None:
    """What is running that knows only torch's own operators, if anything."""
    if torch._C._are_functorch_transforms_active():
        return 'a torch.func transform is active'
    if forward_ad._current_level >= 0:
        return 'forward-mode differentiation is active'
    name = plain_recorder()
    return name and f'{name} is recording'


def is_watched(grad: Tensor) -> bool:
    """Whether a backward pass is batched, as under vmap, or is being recorded."""
    return (
        is_compiling()
        or torch._C._functorch.is_legacy_batchedtensor(grad)
        or torch._C._are_functorch_transforms_active()
    )


def is_differentiated(x: Tensor) -> bool:
    """Whether autograd must hear of work on x, which can take longer than a hop."""
    recorded = x.requires_grad and torch.is_grad_enabled()
    return recorded or forward_ad._current_level >= 0 or torch.jit.is_tracing()


def traced_gradients(
    unfused: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    """A fused operator's gradients from its steps, which torch can see into.

    This serves double backward and batched gradients.
    """
    again = torch.is_grad_enabled()
    with torch.enable_grad(), temporarily_clear_interpreter_stack():
        # Aliases keep the gradients partial even if one input came from another.
        inputs = [
            x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
            for x in inputs
        ]
        out = unfused(*inputs)
    return torch.autograd.grad(out, inputs, grad, create_graph=again)
