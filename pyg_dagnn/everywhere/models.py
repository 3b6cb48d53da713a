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
    observer: Observer | None,
) -> Call | None:
    """What to call in its place, unless it is to be left alone."""
    if not _is_free(model):
        return None
    if observer is not None:
        observer.before_first_call(model, args, kwargs)
    for module in filter(_is_free, model.modules()):
        if module is model and observer is not None:
            call = _Observed(module, dropout=True)
            call.observer = observer
            call.install()
        else:
            _Unasked(module, dropout=True).install()
    return call_of(model)


def _is_free(module: Module) -> bool:
    is_taken = id(module) in DECLINED or call_of(module) is not None
    return not (is_taken or isinstance(module, torch.jit.ScriptModule))


class _Unasked(Call):
    """Copies and pickles of its module are plain."""

    def reduce(self, protocol: int) -> tuple[object, ...]:
        return self.plain_recipe(protocol)


class _Observed(_Unasked):
    observer = Observer()

    def __call__(self, *args: object, **kwargs: object) -> object:
        out = super().__call__(*args, **kwargs)
        if not torch.compiler.is_compiling():
            self.observer.after_call(self._module())
        return out
