"""A tensor whose numbers are computed at their first use."""

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.utils._pytree import tree_leaves, tree_map_only

from pyg_dagnn.acceleration.scope import Mode, Scope, current_scope, settle
from pyg_dagnn.acceleration.terms import Step, Term
from pyg_dagnn.ops.backend import traced_gradients

Function = Callable[..., object]
as_plain_tensors = torch._C.DisableTorchFunctionSubclass

_PROPERTIES = (
    'device dtype is_cpu is_cuda is_meta is_sparse layout ndim requires_grad shape'
)
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    Tensor.__len__,
    Tensor.dim,
    Tensor.element_size,
    Tensor.is_floating_point,
    Tensor.numel,
    Tensor.size,
}
# These go to a tensor's memory without passing torch's dispatcher.
_READERS = {
    Tensor.__array__,
    Tensor.__deepcopy__,
    Tensor.__dlpack__,
    Tensor.__reduce_ex__,
    Tensor.__repr__,
    Tensor.data_ptr,
    Tensor.numpy,
    Tensor.tolist,
    Tensor.untyped_storage,
}


class StandIn(Tensor):
    """A tensor for which `rules` may know a faster way. Any other use settles it."""

    rules: ClassVar[dict[Function, Callable[..., Tensor | None]]] = {}

    def settle(self) -> None:
        """Become the plain tensor that PyG would have had here."""
        raise NotImplementedError

    @classmethod
    def __torch_function__(
        cls,
        func: Function,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        with as_plain_tensors():
            if torch.compiler.is_compiling() or func in _METADATA:
                return func(*args, **kwargs)
            if func in cls.rules and current_scope() is not None:
                out = cls.rules[func](*args, **kwargs)
                if out is not None:
                    return out
            stand_ins = [
                x for x in tree_leaves((args, kwargs)) if isinstance(x, StandIn)
            ]
            for x in stand_ins:
                settle(x)
            if func in _READERS:
                args = tree_map_only(Deferred, Deferred.numbers, args)
            if any(isinstance(x, StandIn) for x in stand_ins):
                return func(*args, **kwargs)
        return func(*args, **kwargs)  # other subclasses now have their say


class Deferred(StandIn):
    """It has the size, the type and the place in autograd's graph of `term.value()`.

    So code that bypasses the rules, such as TorchScript or an `autograd.Function`, gets
    the right numbers through the dispatcher, and passes the right gradient back.
    """

    term: Term
    made_in: Mode
    scope: Scope
    viewed: Tensor | None = None  # the stand-in that it shares its numbers with
    _numbers: Tensor | None = None

    def is_waiting(self) -> bool:
        """Whether its term may be used in place of it."""
        if (viewed := self.viewed) is not None:
            return isinstance(viewed, Deferred) and viewed.is_waiting()
        return self._numbers is None and self.made_in == Mode.now()

    def numbers(self) -> Tensor:
        if self._numbers is None:
            with torch.no_grad():
                if self.viewed is None:
                    self._numbers = self.term.value()
                else:
                    self._numbers = self.viewed.detach().view(self.shape)
        return self._numbers

    def settle(self) -> None:
        now = Mode.now()
        if now.transform or now.checkpoint != self.made_in.checkpoint:
            return  # its steps would be recorded where they do not belong
        with as_plain_tensors(), torch.set_grad_enabled(self.made_in.grad):
            if self._use_count() > 1:  # type: ignore[attr-defined]
                return  # C++ holds this very tensor, so it stays, on the dispatcher
            if self.viewed is not None:
                settle(self.viewed)
                value = self.viewed.view(self.shape)
            else:
                value = self.term.value() if self._numbers is None else self.clone()
            self.scope.waiting.pop(id(self), None)
            with contextlib.suppress(RuntimeError):  # somebody has a weak reference
                torch.utils.swap_tensors(self, value)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Function,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        args, kwargs = tree_map_only(Deferred, Deferred.numbers, (args, kwargs or {}))
        return func(*args, **kwargs or {})


def defer(
    term: Term, shape: Sequence[int], dtype: torch.dtype, *inputs: Tensor
) -> Deferred:
    """A stand-in for a term. `inputs` are the tensors that its operands stand for."""
    scope, mode = current_scope(), Mode.now()
    assert scope is not None
    if mode.grad and any(x.requires_grad for x in inputs):
        out = _Later.apply(term, shape, dtype, *inputs)
    else:
        out = _empty(shape, dtype, inputs[0].device)
    out.term, out.made_in, out.scope = term, mode, scope
    scope.waiting[id(out)] = weakref.ref(out)
    return out


def _empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Deferred:
    return Tensor._make_wrapper_subclass(Deferred, shape, dtype=dtype, device=device)


class _Context(FunctionCtx):
    step: Step


class _Later(torch.autograd.Function):
    """The gradient of a stand-in that somebody used as it was."""

    @staticmethod
    def forward(
        ctx: _Context,
        step: Step,
        shape: Sequence[int],
        dtype: torch.dtype,
        *inputs: Tensor,
    ) -> Tensor:
        ctx.step = step
        return _empty(shape, dtype, inputs[0].device)

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        values = [operand.value() for operand in ctx.step.operands]
        return None, None, None, *traced_gradients(ctx.step.function, values, grad)
