"""Our kernels for torch's own operators, below autograd, which so stays torch's.

A registration is for the whole process. So a row acts only while `ACTIVE` says so:
during an accelerated model's call, and always under `pyg-dagnn run`.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_dagnn import internals
from pyg_dagnn.acceleration.overrides import bernoulli


class Override(NamedTuple):
    operator: str
    key: str
    function: Callable[..., Tensor | None]  # None leaves the call to torch's kernel


OVERRIDES = [Override('bernoulli_.float', 'CPU', bernoulli.bernoulli_)]
ACTIVE: ContextVar[bool] = ContextVar('active')
_is_everywhere = False


def enable_everywhere() -> None:
    global _is_everywhere
    _is_everywhere = True
    register()


@functools.cache
def register() -> None:
    for row in OVERRIDES:
        internals.register(row.operator, row.key, _kernel(row))


def _kernel(row: Override) -> Callable[..., Tensor]:
    torchs = internals.own_kernel(row.operator, row.key)

    @torch.compiler.disable
    def kernel(keys: internals.Keys, *args: object, **kwargs: object) -> Tensor:
        with internals.without_overrides():
            out = row.function(*args, **kwargs) if ACTIVE.get(_is_everywhere) else None
            return torchs(keys, *args, **kwargs) if out is None else out

    return kernel
