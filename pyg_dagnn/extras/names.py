"""The real packages' modules and names, which people import from."""

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import NoReturn

import torch
from torch import Tensor


def add_modules(
    package: str, modules: Mapping[str, str], *sources: Mapping[str, object]
) -> None:
    """Give each module its names, from the first of the sources that has one."""
    known = ChainMap(*map(dict, (*sources, vars(sys.modules[package]))))
    for path, names in modules.items():
        name = f'{package}.{path}'
        module = sys.modules.setdefault(name, module_from_spec(ModuleSpec(name, None)))
        for each in names.split():
            vars(module).setdefault(each, known[each])
        parent, _, last = name.rpartition('.')
        vars(sys.modules[parent]).setdefault(last, module)


def lacking(names: str) -> dict[str, object]:
    """Parts of a real package's own build and tests, which raise if called."""

    def refusal(name: str) -> Callable[..., NoReturn]:
        def refuse(*_: object, **__: object) -> NoReturn:
            raise NotImplementedError(f'pyg_dagnn does not supply {name}.')

        return refuse

    return {name: refusal(name) for name in names.split()}


def _tensor(x: object, dtype: torch.dtype, device: torch.device) -> Tensor | None:
    return None if x is None else torch.tensor(x, device=device).to(dtype)


def testing(*grad_dtypes: torch.dtype) -> dict[str, object]:
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    return {
        'devices': [torch.device('cpu')],
        'dtypes': [*floats, torch.int32, torch.int64],
        'grad_dtypes': [*grad_dtypes, torch.float32, torch.float64],
        'reductions': ['sum', 'add', 'mean', 'min', 'max'],
        'tensor': _tensor,
    }


TESTING = 'devices dtypes grad_dtypes reductions tensor'
