"""Turns acceleration on and off, for one model and nothing else."""

import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch.nn import Module
from torch.utils.data import DataLoader
from torch_geometric.nn import MessagePassing

from pyg_dagnn.acceleration.messages.propagate import unknown_insides
from pyg_dagnn.acceleration.models.call import LEFT_ALONE, Call, uninstall
from pyg_dagnn.batching import loaders

M = TypeVar('M', bound=Module)
T = TypeVar('T', bound=Module | loaders.Loader)


def accelerate(model: T, enabled: bool = True, *, dropout: bool = True) -> T:
    r"""Run a PyG model faster, with its code unchanged and its results up to rounding.

    Each `message` is recorded and planned, so that it needs no tensor with a row for
    each edge. Dropout and linear layers visit only the non-zeros of sparse features.
    A `DataLoader` gives the same batches, without a loop over their graphs.

    Args:
        model: Any module, a single layer or a loader. It is changed, and returned.
        enabled: If false, put it back as it was.
        dropout: If false, leave dropout to torch. The masks are the same either way.
    """
    if isinstance(model, DataLoader):
        loaders.switch(model, enabled)
        return model
    if not isinstance(model, Module):
        raise TypeError(
            'accelerate takes a DataLoader or a torch.nn.Module, got '
            f'{type(model).__name__}.'
        )
    if enabled and isinstance(model, torch.jit.ScriptModule):
        raise TypeError('A scripted model cannot be accelerated. Pass the original.')
    unknown = set()
    for module in model.modules():
        uninstall(module.__dict__)
        if not enabled:
            LEFT_ALONE[id(module)] = module
        elif not isinstance(module, torch.jit.ScriptModule):
            _Lasting(module, dropout).install()
            if isinstance(module, MessagePassing):
                unknown.add(unknown_insides(module))
    for reason in filter(None, unknown):
        warnings.warn(f'{reason}, so the layers run as in PyG.', stacklevel=2)
    return model


class _Lasting(Call):
    """Copies and pickles of its module are accelerated too."""

    def reduce(self, protocol: int) -> tuple[object, ...]:
        make, args, *state = super().reduce(protocol)
        return restore, (make, args, self.dropout), *state


def restore(make: Callable[..., M], args: Sequence[object], dropout: bool) -> M:
    """Pickles of accelerated modules name this function, so it stays here."""
    module = make(*args)
    _Lasting(module, dropout).install()
    return module
