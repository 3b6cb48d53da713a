"""Functions as operators of torch, since PyG calls them through `torch.ops`."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import torch

F = TypeVar('F', bound=Callable[..., object])
EdgeType = tuple[str, str, str]
# Without the meta device, so that torch.compile leaves the call out of its graph.
_DEVICES = ('CPU', 'CUDA', 'MPS', 'XPU')
_ANYWHERE = ('CompositeExplicitAutograd',)  # torch finds no device inside a dict


class Operators:
    """`@operator(schema)` makes a function `torch.ops.<namespace>.<its name>`."""

    def __init__(self, namespace: str) -> None:
        self._library = torch.library.Library(namespace, 'FRAGMENT')

    def __call__(self, schema: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            name = function.__name__.lstrip('_')
            self._library.define(name + schema)
            for key in _ANYWHERE if 'Dict(' in schema else _DEVICES:
                self._library.impl(name, function, key)
            registered = getattr(getattr(torch.ops, self._library.ns), name)

            @functools.wraps(function)
            def call(*args: object, **kwargs: object) -> object:
                # A trace cannot see into a kernel, but it can hold the operator.
                chosen = registered if torch.jit.is_tracing() else function
                return chosen(*args, **kwargs)

            return cast(F, call)

        return register
