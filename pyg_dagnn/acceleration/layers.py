"""One call of a `MessagePassing` layer that is not ours: which route, and why."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import torch_geometric
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch_geometric.nn import MessagePassing

from pyg_dagnn.acceleration import attention, messages
from pyg_dagnn.acceleration.namesakes import NAMESAKES, Arguments, run_as
from pyg_dagnn.acceleration.scope import Mode, Refused, Scope
from pyg_dagnn.dispatch import cache
from pyg_dagnn.dispatch.modules import overrides, step_is_hooked
from pyg_dagnn.dispatch.routing import FUSED, Route, reduction

PYG = 'pyg'
TINY = Route(PYG, messages.TOO_SMALL)
UNFUSABLE = Route(PYG, messages.NO_SUM)
MIN_SIZE = 4096  # numbers, in the largest argument of a layer
KNOWN_VERSIONS = ('2.6.', '2.7.', '2.8.')  # whose own layers' equations we have checked
_STEPS = ('propagate', 'message', 'aggregate', 'message_and_aggregate', 'edge_update')
_SIGNATURES = {
    '_index_select': ['self', 'src', 'index'],
    'aggregate': ['self', 'inputs', 'index', 'ptr', 'dim_size'],
}


def unknown_insides(layer: MessagePassing) -> str | None:
    """What we rely on that this version of PyG does not have, if anything."""
    state = ['_explain', '_decomposed_layers']
    state += [f'_{s}_forward{when}_hooks' for s in _STEPS for when in ('', '_pre')]
    missing = [name for name in state if name not in layer.__dict__]
    for name, parameters in _SIGNATURES.items():
        method = getattr(MessagePassing, name, None)
        if method is None or list(inspect.signature(method).parameters) != parameters:
            missing.append(name)
    if missing:
        return f'PyG {torch_geometric.__version__} has changed {missing[0]}'
    return None


def is_tiny(arguments: Iterable[object]) -> bool:
    """Whether even a closer look at the call would cost more than it could save."""
    for value in arguments:
        if isinstance(value, Tensor):
            tiny = value.numel() < MIN_SIZE
        elif isinstance(value, tuple):
            tiny = is_tiny(value)
        else:
            tiny = value is None or isinstance(value, (int, float))
        if not tiny:
            return False
    return True


def why_not(layer: MessagePassing) -> str | None:
    """Why the layer has to run as in PyG, whatever its input."""
    if layer._explain:
        return 'an explainer masks the messages'
    if layer._decomposed_layers > 1:
        return 'decomposed_layers is above 1'
    for step in _STEPS:
        if step_is_hooked(layer, step):
            return f'{step} has a hook'
    for step in _SIGNATURES:
        if overrides(layer, MessagePassing, step):
            return f'{step} is overridden'
    if reduction(layer) is None:
        return 'aggr is not a plain sum or mean'
    if is_in_torch_dispatch_mode() and Mode.now().checkpoint:
        return 'a selective checkpoint counts the operations'
    return None


def run(
    layer: MessagePassing,
    scope: Scope,
    args: Sequence[Tensor],
    kwargs: Mapping[str, Tensor],
) -> object:
    """Call the layer, on the fastest route."""
    if (ours := NAMESAKES.get(type(layer).forward)) and is_as_in_pyg(layer):
        out = run_as(ours, layer, Arguments(*args, **kwargs))
        if out is not None:
            scope.gains[f'it runs as our {ours.__name__}'] = None
            return out
    if forward := attention.FORWARDS.get(type(layer).forward):
        try:
            if not is_as_in_pyg(layer):
                raise Refused("a step is not PyG's own, of a version that we know")
            out = forward(layer, *args, **kwargs)
            scope.gains['attention is one operator'] = None
            return out
        except Refused as reason:
            scope.remarks[f'its softmax is not fused: {reason}'] = None
    steps: dict[str, Callable[..., Tensor]] = {
        '_index_select': messages.gather,
        'aggregate': messages.aggregate,
    }
    for name, step in steps.items():
        layer.__dict__[name] = partial(step, layer)
    try:
        return type(layer)._call_impl(layer, *args, **kwargs)
    finally:
        for name in steps:
            layer.__dict__.pop(name, None)  # another thread may have been first
        cache.hold(layer, scope.patterns)


def is_as_in_pyg(layer: MessagePassing) -> bool:
    """Whether every step is PyG's own, in a version that we know."""
    if not torch_geometric.__version__.startswith(KNOWN_VERSIONS):
        return False
    for step in ('forward', 'update', 'edge_updater', *_STEPS):
        home = getattr(getattr(layer, step), '__module__', '')
        generated = home.endswith(f'_{step}')
        if not (generated or home.startswith('torch_geometric.')):
            return False
    return True


def route_taken(scope: Scope) -> Route:
    if scope.gains:
        return Route(FUSED, '; '.join([*scope.gains, *scope.remarks, *scope.refusals]))
    reasons = [*scope.refusals] or ['it gathered no messages']
    return Route(PYG, '; '.join(reasons))
