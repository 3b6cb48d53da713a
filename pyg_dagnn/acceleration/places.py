"""A recorded tensor's place in autograd's graph.

Each recorded operation has its node there, just as in PyG, before it has any numbers.
A plan skips those nodes, and its gradient skips them too. But a user may still get hold
of a skipped tensor afterwards, to hook it or to ask for its gradient. Then the gradient
takes the long way, through each node.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from pyg_dagnn.internals import direct
from pyg_dagnn.ops.backend import traced_gradients

Gradients = tuple[Tensor | None, ...]


class Node:
    """An operation. `args` has a record at each of the places `tensors`."""

    __slots__ = ('args', 'function', 'is_held', 'tensors', 'variables')

    def __init__(
        self,
        function: Callable[..., Tensor],
        args: Sequence[object],
        tensors: list[int],
        variables: list[int],  # those of the tensors that need gradients
    ) -> None:
        self.function = function
        self.args = args
        self.tensors = tensors
        self.variables = variables
        self.is_held = False  # whether a user has its result


class _Context(FunctionCtx):
    node: Node
    skipped: Sequence[Node]
    materialize_grads: bool


class _Place(torch.autograd.Function):
    """A result without numbers, whose gradient is that of the one operation."""

    @staticmethod
    def forward(
        ctx: _Context, node: Node, shape: Sequence[int], like: Tensor, *_: Tensor
    ) -> Tensor:
        ctx.node = node
        ctx.materialize_grads = False
        return like.new_empty_strided(shape, [0] * len(shape))

    @staticmethod
    def backward(ctx: _Context, grad: Tensor | None) -> Gradients:
        node = ctx.node
        if grad is None:
            return (None,) * (3 + len(node.variables))
        args = list(node.args)
        for n in node.tensors:
            args[n] = node.args[n].numbers()  # type: ignore[attr-defined]

        def function(*variables: Tensor) -> Tensor:
            changed = dict(zip(node.variables, variables))
            return node.function(*(changed.get(n, arg) for n, arg in enumerate(args)))

        variables: list[Tensor] = [args[n] for n in node.variables]  # type: ignore[misc]
        return None, None, None, *traced_gradients(function, variables, grad)


class _Shortcut(torch.autograd.Function):
    """The numbers of `fast`, and its gradient too unless a skipped tensor is held."""

    @staticmethod
    def forward(
        ctx: _Context, skipped: Sequence[Node], fast: Tensor, place: Tensor
    ) -> Tensor:
        ctx.skipped = skipped
        ctx.materialize_grads = False
        return fast.detach()

    @staticmethod
    def backward(ctx: _Context, grad: Tensor | None) -> Gradients:
        for node in ctx.skipped:
            if node.is_held:
                return None, None, grad
        return None, grad, None


place_for = direct(_Place)
shortcut = direct(_Shortcut)
