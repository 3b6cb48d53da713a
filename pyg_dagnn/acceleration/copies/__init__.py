"""PyG's layers that gain only as a whole, and so run a `forward` of ours.

A copy runs only for PyG's exact class, in a version whose equations we have checked,
with every function that it replaces unchanged. It raises `Refused`, before it has run
any part of the layer, unless each attribute and argument is of the plain kind. Then
PyG's own `forward` runs, and is recorded like any other.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch_geometric
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_dagnn import modes, nn
from pyg_dagnn.acceleration.copies import attention, isomorphism, namesakes, relations
from pyg_dagnn.acceleration.copies.checks import Refused
from pyg_dagnn.acceleration.copies.parts import check_parts
from pyg_dagnn.acceleration.scope import Scope
from pyg_dagnn.dispatch import routing
from pyg_dagnn.dispatch.modules import KNOWN_VERSIONS, is_unchanged
from pyg_dagnn.internals import own_buffers, own_parameters

_STEPS = (
    'message',
    'aggregate',
    'update',
    'edge_update',
    'edge_updater',
    'propagate',
    'message_and_aggregate',
)
_PARTS = (*_STEPS, '_collect', '_lift', '_index_select_safe', 'forward')
_NO_SETTINGS = {'bias', 'eps', 'fill_value', 'in_channels'}  # may be tensors or pairs
_PLAIN = (bool, int, float, str, type(None))


class Copy(NamedTuple):
    cls: type[MessagePassing]
    forward: Callable[..., Tensor]  # of the scope, the layer, and its arguments
    note: str | None  # for `routes`, unless `forward` leaves its own


def _namesake(name: str) -> Copy:
    forward = namesakes.forward_of(getattr(nn, name))
    return Copy(getattr(pyg, name), forward, f'it runs as our {name}')


_ATTENTION = 'attention is one operator'
_RELATIONS = 'each relation is one dense product'
COPIES = {
    copy.cls.forward: copy
    for copy in (
        *map(_namesake, namesakes.SETTINGS),
        Copy(pyg.GATConv, attention.gat, _ATTENTION),
        Copy(pyg.GATv2Conv, attention.gat_v2, _ATTENTION),
        Copy(pyg.TransformerConv, attention.transformer, _ATTENTION),
        Copy(pyg.RGCNConv, relations.rgcn, _RELATIONS),
        Copy(pyg.FastRGCNConv, relations.rgcn, _RELATIONS),
        Copy(pyg.GINConv, isomorphism.gin, None),
        Copy(pyg.GINEConv, isomorphism.gine, None),
    )
}
# What `__init__` stores under the names of its arguments, such as `heads` or `alpha`.
_SETTINGS = {
    c.cls: inspect.signature(c.cls).parameters.keys() - _NO_SETTINGS
    for c in COPIES.values()
}


def run(
    copy: Copy,
    scope: Scope,
    otherwise: Callable[..., object],
    layer: MessagePassing,
    /,
    *args: object,
    **kwargs: object,
) -> object:
    try:
        _check(copy, layer)
        out = copy.forward(scope, layer, *args, **kwargs)
    except Refused as reason:
        scope.obstacles.update(dict.fromkeys(reason.args))
    else:
        if copy.note is not None:
            scope.gains = {copy.note: None} | scope.gains
        return out
    return otherwise(layer, *args, **kwargs)


def _check(copy: Copy, layer: MessagePassing) -> None:
    if reason := modes.now().obstacle or routing.why_watched(layer):
        raise Refused(reason)
    name, state = copy.cls.__name__, layer.__dict__
    if not torch_geometric.__version__.startswith(KNOWN_VERSIONS):
        raise Refused(f'we do not know the {name} of this version of PyG')
    is_pygs = type(layer) is copy.cls and is_unchanged(copy.cls, _PARTS)
    for step in state.keys() & _STEPS:  # an explainer leaves one of PyG's own there
        usual = (getattr(MessagePassing, step), getattr(copy.cls, step))
        is_pygs = is_pygs and getattr(state[step], '__func__', None) in usual
    if not is_pygs:
        raise Refused(f"it is not PyG's own {name}, unchanged")
    if layer.flow not in ('source_to_target', 'target_to_source'):
        raise Refused('flow is neither of the two')
    tensors = own_parameters(layer).keys() | own_buffers(layer).keys()
    for setting in _SETTINGS[copy.cls]:
        if setting in tensors or type(state.get(setting)) not in _PLAIN:
            raise Refused(f'{setting} is not a plain value')
    check_parts(layer)
