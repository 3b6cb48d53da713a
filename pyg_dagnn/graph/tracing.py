"""Whether torch runs operations on numbers now, or writes them down."""

import warnings

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def is_compiling() -> bool:
    """Whether torch.compile, torch.export or make_fx runs. They take our operators."""
    return torch.compiler.is_compiling() or (
        is_in_torch_dispatch_mode() and get_proxy_mode() is not None  # cheapest first
    )


def plain_recorder() -> str | None:
    """What is recording that knows only torch's own operators, if anything."""
    if torch.jit.is_tracing():
        return 'torch.jit.trace'
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        return 'the ONNX exporter'
    return None


def is_recording() -> bool:
    """Whether the call is being saved as a program, which gets other graphs later."""
    if torch.compiler.is_compiling():  # torch.compile notices when a cache changes
        return torch.compiler.is_exporting()
    return torch.jit.is_tracing() or is_compiling()


def values_are_readable(tensor: Tensor) -> bool:
    """False while a compiler or a torch.func transform stands in for the numbers."""
    return not (
        is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or tensor.is_meta
    )


def warn(message: str) -> None:
    if not torch.compiler.is_dynamo_compiling():  # which would break its graph
        warnings.warn(message, stacklevel=2)
