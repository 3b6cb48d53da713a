"""Which implementation of the operators runs on a tensor."""

import functools
import importlib.util
import os
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR
from pyg_dagnn.internals import without_transforms
from pyg_dagnn.ops import cpu, portable
from pyg_dagnn.ops.vetting import Vetted


def backend_for(x: Tensor) -> ModuleType:
    if os.environ.get('PYG_DAGNN_PORTABLE') == '1' or x.numel() == 0:
        return portable
    if x.is_cpu:
        return cpu
    if x.is_cuda and can_run_triton(x.device):
        from pyg_dagnn.ops import gpu

        if x.size(-1) <= gpu.hops.MAX_CHANNELS:
            return _vetted(x.device)
    return portable


@functools.cache
def _vetted(device: torch.device) -> Vetted:
    from pyg_dagnn.ops import gpu

    return Vetted(gpu, device)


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


def traced_gradients(
    unfused: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    """A fused operator's gradients from its steps, which torch can see into.

    This serves double backward and batched gradients.
    """
    again = torch.is_grad_enabled()
    with torch.enable_grad(), without_transforms():
        # Aliases keep the gradients partial even if one input came from another.
        inputs = [
            x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
            for x in inputs
        ]
        out = unfused(*inputs)
    return torch.autograd.grad(
        out, inputs, grad, create_graph=again, materialize_grads=True
    )
