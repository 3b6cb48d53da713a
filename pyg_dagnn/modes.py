"""What torch is doing with operations now: running, recording or transforming them."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from pyg_dagnn import internals


class Mode(NamedTuple):
    """The state of torch that decides what an operation does."""

    grad: bool
    autocast: bool
    checkpoint: bool  # or anything else that watches what autograd saves
    obstacle: str | None  # what is running that has to get torch's own operations

    def may_reorder(self) -> bool:
        """Whether linear layers may run in another order than they were written in.

        Autocast would round others, and a checkpoint repeats them as written.
        """
        return not (self.autocast or self.checkpoint or self.obstacle)


def now() -> Mode:
    checkpoint, obstacle = internals.saved_tensor_hooks(False) is not None, None
    # The cheap questions first: this runs for each recorded operation.
    if internals.dispatch_modes() and checkpoint:
        obstacle = 'a selective checkpoint counts the operations'
    elif internals.dispatch_modes() and is_compiling():
        obstacle = 'make_fx is recording'
    elif (
        internals.is_transforming()
        or internals.is_tracing()
        or internals.is_forward_mode()
    ):
        obstacle = active_transform()
    state = (torch.is_grad_enabled(), internals.is_autocasting(), checkpoint, obstacle)
    return tuple.__new__(Mode, state)


def may_replace_operators() -> bool:
    """Whether an operator may give a result with another history than torch's.

    Inside a Function or one of torch's kernels, whoever called will set that history.
    """
    is_inner = internals.is_below_autograd() or not internals.is_forward_grad_enabled()
    if is_inner and not torch.is_inference_mode_enabled():
        return False
    if internals.backward_id() != -1 and not torch.is_grad_enabled():
        return False  # one of torch's own formulas for a gradient
    return not internals.dispatch_modes() and now().may_reorder()


def is_compiling() -> bool:
    """Whether torch.compile, torch.export or make_fx runs. They take our operators."""
    return torch.compiler.is_compiling() or (
        internals.is_in_dispatch_mode() and get_proxy_mode() is not None
    )


def is_recording() -> bool:
    """Whether the call is being saved as a program, which gets other graphs later."""
    if torch.compiler.is_compiling():  # torch.compile notices when a cache changes
        return torch.compiler.is_exporting()
    return torch.jit.is_tracing() or is_compiling()


def active_transform() -> str | None:
    """What is running that knows only torch's own operators, if anything."""
    if internals.is_transforming():
        return 'a torch.func transform is active'
    if internals.is_forward_mode():
        return 'forward-mode differentiation is active'
    if torch.jit.is_tracing():
        return 'torch.jit.trace is recording'
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        return 'the ONNX exporter is recording'
    return None


def needs_plain_torch(x: Tensor) -> str | None:
    """Why kernels that torch cannot look into must not run on x now, if so."""
    if not x.is_floating_point() or x.is_meta:
        return f'x is a {x.dtype} tensor on {x.device}'
    return active_transform()


def values_are_readable(x: Tensor) -> bool:
    """False while a compiler or a torch.func transform stands in for the numbers."""
    return not (
        is_compiling()
        or torch.jit.is_tracing()
        or internals.is_transforming()
        or x.is_meta
    )


def is_transformed(grad: Tensor) -> bool:
    """Whether a backward pass is batched, as under vmap, or is being recorded."""
    if torch.compiler.is_dynamo_compiling():
        return True
    is_special = type(grad) is not Tensor or internals.dispatch_modes()  # seldom
    if is_special and is_compiling():
        return True
    return internals.is_batched(grad) or internals.is_transforming()


def is_traced(grad: Tensor) -> bool:
    """Whether torch has to see into a backward pass, as for a second derivative."""
    return torch.is_grad_enabled() or is_transformed(grad)


def is_differentiated(x: Tensor) -> bool:
    """Whether autograd must hear of work on x, which can take longer than a hop."""
    recorded = x.requires_grad and torch.is_grad_enabled()
    return recorded or internals.is_forward_mode() or internals.is_tracing()


def warn(message: str) -> None:
    if not torch.compiler.is_dynamo_compiling():  # which would break its graph
        warnings.warn(message, stacklevel=2)
