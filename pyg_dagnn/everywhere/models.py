"""`accelerate` for a model whose author has never heard of it."""

from collections.abc import Mapping, Sequence

import torch
from torch.nn import Module

from pyg_dagnn.acceleration.switch import DECLINED, Call, call_of
from pyg_dagnn.everywhere import Observer


def adopt(
    model: Module,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    observer: Observer,
) -> Call | None:
    """What to call in its place, unless it is to be left alone."""
    if not _is_free(model):
        return None
    observer.before_first_call(model, args, kwargs)
    for module in model.modules():
        if _is_free(module):
            _Unasked(module, dropout=True).install()
        if isinstance(call := call_of(module), _Unasked):
            call.observer = observer if module is model else None
    return call_of(model)


def _is_free(module: Module) -> bool:
    is_taken = id(module) in DECLINED or call_of(module) is not None
    return not (is_taken or isinstance(module, torch.jit.ScriptModule))


class _Unasked(Call):
    """Copies and pickles of its module are plain."""

    observer: Observer | None = None  # only the outermost module has one

    def call_module(
        self, module: Module, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        out = super().call_module(module, args, kwargs)
        if self.observer is not None and not torch.compiler.is_compiling():
            self.observer.after_call(module)
        return out

    def reduce(self, protocol: int) -> tuple[object, ...]:
        return self.plain_recipe(protocol)
