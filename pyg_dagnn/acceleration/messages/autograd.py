"""Gives each recorded operation its node in autograd, before it has any numbers.

A plan skips those operations, and so does its gradient. But a user may still get hold
of a skipped tensor afterwards, to hook it or to ask for its gradient. Then the gradient
passes through each node, as in PyG.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, cast

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from pyg_dagnn import internals
from pyg_dagnn.ops.backend import traced_gradients

Gradients = tuple[Tensor | None, ...]


class Lazy(Protocol):
    def numbers(self) -> Tensor: ...


class Node:
    """An operation. Of its `args`, those at `tensors` are lazy, and those at
    `variables` need gradients."""

    __slots__ = ('args', 'function', 'is_held', 'tensors', 'variables')

    def __init__(
        self,
        function: Callable[..., Tensor],
        args: Sequence[object],
        tensors: Sequence[int] = (),
        variables: Sequence[int] = (),
    ) -> None:
        self.function = function
        self.args = args
        self.tensors = tensors
        self.variables = variables
        self.is_held = False  # whether a user has its result

    def gradients(self, grad: Tensor) -> Gradients:
        args = list(self.args)
        for n in self.tensors:
            args[n] = cast(Lazy, args[n]).numbers()

        def function(*variables: Tensor) -> Tensor:
            changed = dict(zip(self.variables, variables))
            return self.function(*(changed.get(n, arg) for n, arg in enumerate(args)))

        return traced_gradients(
            function, [cast(Tensor, args[n]) for n in self.variables], grad
        )


class _Context(FunctionCtx):
    about: tuple[Node | None, Sequence[Node] | None, object]
    materialize_grads: bool
    needs_input_grad: tuple[bool, ...]


class _Step(torch.autograd.Function):
    """One operation on `inputs`, or without a node the one input itself.

    `about` is the node, the nodes that a plan has skipped, and a function that makes
    the result. If a plan has run, its result comes first among the tensors, and gets
    the gradient unless somebody holds a skipped one.
    """

    @staticmethod
    def forward(
        ctx: _Context,
        about: tuple[Node | None, Sequence[Node] | None, Callable[[], Tensor]],
        *tensors: Tensor,
    ) -> Tensor:
        ctx.about, ctx.materialize_grads = (about[0], about[1], None), False
        return about[2]()

    @staticmethod
    def backward(ctx: _Context, grad: Tensor | None) -> Gradients:
        nothing = (None,) * len(ctx.needs_input_grad)
        if grad is None:
            return nothing
        node, skipped, _ = ctx.about
        if skipped is not None and not any(each.is_held for each in skipped):
            return None, grad, *nothing[2:]
        grads = (grad,) if node is None else node.gradients(grad)
        return *nothing[len(grads) :], *grads


step = internals.direct(_Step)
