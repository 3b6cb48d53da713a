"""torch's private names. No other file uses one, and importing this checks them all."""

import operator
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import TypeVar, cast

import torch
import torch._functorch.pyfunctorch
import torch.utils._python_dispatch
import torch.utils._pytree
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Module
from torch.nn.modules import module as registry
from torch.utils.data import DataLoader

T = TypeVar('T', bound=Tensor)
_HOOKS = ('forward_pre_hooks', 'forward_hooks', 'backward_pre_hooks', 'backward_hooks')
_PRIVATE = {
    torch: """
        _C.DisableTorchFunction _C._are_functorch_transforms_active _C._is_tracing
        _C._autograd._top_saved_tensors_default_hooks _C._current_graph_task_id
        _C._functorch.is_legacy_batchedtensor _C._parse_dispatch_key
        _C._is_any_autocast_enabled _C._is_fwd_grad_enabled _C._swap_tensor_impl
        _C._len_torch_dispatch_stack _C._dispatch_library
        _C._dispatch_tls_is_dispatch_key_excluded _C._set_throw_on_mutable_data_ptr
        _C._dispatch_tls_is_dispatch_key_included _C._is_torch_function_enabled
        _C._dispatch_tls_set_dispatch_key_included _C._disabled_torch_function_impl
        _disable_dynamo _foreach_add_ _fused_adam_
        _convert_indices_from_coo_to_csr autograd.forward_ad._current_level
        _functorch.pyfunctorch.temporarily_clear_interpreter_stack
        utils._python_dispatch.is_in_torch_dispatch_mode utils._pytree.tree_leaves
    """.split(),
    Tensor: """
        _base _indices _make_wrapper_subclass _nnz _use_count _values _version
    """.split(),
    Module(): [
        *'_buffers _call_impl _compiled_call_impl _modules _parameters'.split(),
        *(f'_{name}' for name in _HOOKS),
        '_replicate_for_data_parallel',
    ],
    DataLoader: ['_get_iterator'],
    registry: [f'_global_{name}' for name in _HOOKS],
}


def check() -> None:
    for owner, names in _PRIVATE.items():
        for name in names:
            try:
                operator.attrgetter(name)(owner)
            except AttributeError:
                raise ImportError(
                    f'torch {torch.__version__} has no {name}, which pyg_dagnn needs. '
                    'Upgrade pyg_dagnn, or install an earlier torch.'
                ) from None


check()

# The state of torch

LIBRARY = torch._C.__file__
# Windows finds a function only in the library that has it, and not through torch's.
OPENMP, LIBC = ('libiomp5md', 'vcruntime140') if os.name == 'nt' else (LIBRARY,) * 2
PID = os.getpid()  # which a process that is forked from here on does not have
is_autocasting = torch._C._is_any_autocast_enabled
is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
is_in_dispatch_mode = torch.utils._python_dispatch.is_in_torch_dispatch_mode
is_tracing = torch._C._is_tracing
is_transforming = torch._C._are_functorch_transforms_active
backward_id = torch._C._current_graph_task_id
dispatch_modes = torch._C._len_torch_dispatch_stack
saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
without_transforms = torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack
without_subclasses = cast(type[nullcontext[None]], torch._C.DisableTorchFunction)
has_overrides = torch._C._is_torch_function_enabled


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


# The dispatcher

Keys = torch.DispatchKeySet
ON_CPU = Keys(torch.DispatchKey.CPU)
# torch leaves this key, which comes ahead of autocast and autograd, to other libraries.
OUR_KEY = 'DeferredInit'
SUBCLASS_KEY = 'PythonTLSSnapshot'  # which only tensors with `__torch_dispatch__` have
_OUR_KEY = cast(torch.DispatchKey, torch._C._parse_dispatch_key(OUR_KEY))
without_dynamo = torch._disable_dynamo  # which imports it only at the first call
_KEPT: list[object] = []
has_our_key = partial(torch._C._dispatch_tls_is_dispatch_key_included, _OUR_KEY)
set_our_key = partial(torch._C._dispatch_tls_set_dispatch_key_included, _OUR_KEY)
is_below_autograd = partial(
    torch._C._dispatch_tls_is_dispatch_key_excluded,
    torch.DispatchKey.AutogradFunctionality,
)


@cache
def own_kernel(name: str, key: str) -> Callable[..., Tensor]:
    """torch's kernel for an operator, which is kept before we register ours."""
    return torch.library.get_kernel(f'aten::{name}', key).call_boxed


def register(name: str | None, key: str, kernel: Callable[..., object]) -> None:
    """A kernel for one of aten's operators, or for all, until the process has ended.

    A `torch.library.Library` would end ahead of the handlers of `atexit`.
    """
    library = torch._C._dispatch_library('IMPL', 'aten' if name else '_', '')
    _KEPT.append(library)
    with warnings.catch_warnings(record=True):  # that it overrides torch's
        if name is None:
            library.fallback(key, kernel, False)
        else:
            library.impl(name, key, kernel, True)  # type: ignore[call-arg]


def after_our_key(
    operator: torch._ops.OpOverload, keys: Keys, args: Sequence[object]
) -> Tensor:
    return operator.redispatch(keys.remove(_OUR_KEY), *args)


class without_overrides:
    """torch as it is, without any `__torch_function__` and without our key."""

    __slots__ = ('_guard', '_had_key')

    def __enter__(self) -> None:
        self._guard, self._had_key = torch._C.DisableTorchFunction(), has_our_key()
        self._guard.__enter__()
        if self._had_key:
            set_our_key(False)

    def __exit__(self, *_: object) -> None:
        if self._had_key:
            set_our_key(True)
        self._guard.__exit__(None, None, None)


# Tensors

is_batched = torch._C._functorch.is_legacy_batchedtensor
leaves = torch.utils._pytree.tree_leaves
rows_to_offsets = torch._convert_indices_from_coo_to_csr
entries = Tensor._nnz
uncoalesced_indices, uncoalesced_values = Tensor._indices, Tensor._values
NO_OVERRIDE = torch._C._disabled_torch_function_impl
SAME_KIND = '_has_compatible_shallow_copy_type'  # which `x.data = y` asks first


def without_numbers(
    cls: type[T],
    shape: Sequence[int],
    strides: Sequence[int] | None,
    dtype: torch.dtype,
    device: torch.device,
) -> T:
    """To ask for its memory is an error, where it would be a crash."""
    out = Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=device)
    torch._C._set_throw_on_mutable_data_ptr(out)
    return out


def is_view_of(view: Tensor, base: Tensor) -> bool:
    return view._base is base


def direct(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """Its `apply`, less the Python that serves `torch.func`, which we stay out of."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def edits(x: Tensor) -> int:
    """How many changes in place autograd has seen."""
    return 0 if x.is_inference() else x._version


def is_held(x: Tensor) -> bool:
    """Whether C++ has a reference to it."""
    return x._use_count() > 1  # type: ignore[attr-defined]


def swap(a: Tensor, b: Tensor) -> bool:
    """Exchange what two Python objects stand for, unless C++ holds the first."""
    if is_held(a):
        return False
    try:
        torch._C._swap_tensor_impl(a, b)
    except RuntimeError:  # it holds a weak reference
        return False
    return True


def step_again(optimizer: torch.optim.Adam) -> bool:
    """A step of a plain fused Adam, without its Python. False if it has to take it."""
    (group,) = optimizer.param_groups
    weights = group['params']
    for p in weights:
        if p.grad is None or not p.is_cpu or p.dtype != torch.float32:
            return False
    if not group['fused'] or len(optimizer.state) < len(weights):
        return False
    grads, states = [p.grad for p in weights], [optimizer.state[p] for p in weights]
    steps, *moments = (
        [s[k] for s in states] for k in ('step', 'exp_avg', 'exp_avg_sq')
    )
    settings = {
        k: group[k] for k in ('lr', 'weight_decay', 'eps', 'amsgrad', 'maximize')
    }
    settings['beta1'], settings['beta2'] = group['betas']
    with torch.no_grad():
        torch._foreach_add_(steps, 1)
        torch._fused_adam_(weights, grads, *moments, [], steps, **settings)  # type: ignore[call-overload]
    return True


# Loaders and modules

ITERATOR = '_get_iterator'  # which starts an epoch
CALL = '_call_impl'  # which runs a module's hooks and its `forward`
REPLICATE = '_replicate_for_data_parallel'


def is_hooked(module: Module) -> bool:
    """Whether a hook runs with its call: its own, or one on all modules."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or registry._global_forward_pre_hooks
        or registry._global_forward_hooks
        or registry._global_backward_pre_hooks
        or registry._global_backward_hooks
    )


def children(module: Module) -> dict[str, Module | None]:
    return module._modules


def is_replica(module: Module) -> bool:
    """Whether `DataParallel` made it, for one call."""
    return '_is_replica' in module.__dict__


def has_compiled_part(model: Module) -> bool:
    """Whether torch.compile wraps one of its modules, or compiled one in place."""
    waiting = [model]
    while waiting:
        module = waiting.pop()
        if '_orig_mod' in module._modules or module._compiled_call_impl is not None:
            return True
        for child in module._modules.values():
            if child is not None:
                waiting.append(child)
    return False


def uncompiled(model: Module) -> Module:
    return getattr(model, '_orig_mod', model)


def own_parameters(module: Module) -> dict[str, torch.nn.Parameter | None]:
    return module._parameters


def own_buffers(module: Module) -> dict[str, Tensor | None]:
    return module._buffers
