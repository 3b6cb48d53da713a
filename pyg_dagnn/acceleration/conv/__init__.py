"""PyG's layers that gain only as a whole, and so run a `forward` of ours.

That happens only for PyG's exact class, in a version whose equations we have checked,
while every function, part, setting and argument is the usual one. Otherwise it is
declined before any of it has run, and PyG's own `forward` is recorded like any other.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch_geometric
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_dagnn import modes, nn
from pyg_dagnn.acceleration.conv import (
    gat_conv,
    gcn_conv,
    gin_conv,
    rgcn_conv,
    sort_aggregation,
)
from pyg_dagnn.acceleration.conv.checks import check_parts
from pyg_dagnn.acceleration.messages.propagate import check_layer
from pyg_dagnn.acceleration.messages.scope import Scope
from pyg_dagnn.cost import Declined
from pyg_dagnn.internals import own_buffers, own_parameters
from pyg_dagnn.plain import KNOWN_VERSIONS, is_unchanged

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


class Replacement(NamedTuple):
    cls: type[MessagePassing]
    forward: Callable[..., Tensor]  # of the scope, the layer, and its arguments
    note: str | None  # for `routes`, unless `forward` leaves its own


def _as_our_layer(name: str) -> Replacement:
    forward = gcn_conv.forward_of(getattr(nn, name))
    return Replacement(getattr(pyg, name), forward, f'it runs as our {name}')


_ATTENTION = 'attention is one operator'
_RELATIONS = 'each relation is one dense product'
LAYERS = {
    ours.cls.forward: ours
    for ours in (
        *map(_as_our_layer, gcn_conv.SETTINGS),
        Replacement(pyg.GATConv, gat_conv.gat, _ATTENTION),
        Replacement(pyg.GATv2Conv, gat_conv.gat_v2, _ATTENTION),
        Replacement(pyg.TransformerConv, gat_conv.transformer, _ATTENTION),
        Replacement(pyg.RGCNConv, rgcn_conv.rgcn, _RELATIONS),
        Replacement(pyg.FastRGCNConv, rgcn_conv.rgcn, _RELATIONS),
        Replacement(pyg.GINConv, gin_conv.gin, None),
        Replacement(pyg.GINEConv, gin_conv.gine, None),
    )
}
# These need no graph, and check for themselves.
OTHERS = {sort_aggregation.PYGS: sort_aggregation.forward}
# What `__init__` stores under the names of its arguments, such as `heads` or `alpha`.
_SETTINGS = {
    c.cls: inspect.signature(c.cls).parameters.keys() - _NO_SETTINGS
    for c in LAYERS.values()
}


def run(
    scope: Scope,
    pygs: Callable[..., object],
    layer: MessagePassing,
    /,
    *args: object,
    **kwargs: object,
) -> object:
    ours = LAYERS[pygs]
    try:
        check_layer(scope, modes.now())
        _check(ours, layer)
        out = ours.forward(scope, layer, *args, **kwargs)
    except Declined as reason:
        scope.obstacles.update(dict.fromkeys(reason.args))
    else:
        if ours.note is not None:
            scope.gains = {ours.note: None} | scope.gains
        return out
    return pygs(layer, *args, **kwargs)


def _check(ours: Replacement, layer: MessagePassing) -> None:
    name, state = ours.cls.__name__, layer.__dict__
    if not torch_geometric.__version__.startswith(KNOWN_VERSIONS):
        raise Declined(f'we do not know the {name} of this version of PyG')
    is_pygs = type(layer) is ours.cls and is_unchanged(ours.cls, _PARTS)
    for step in state.keys() & _STEPS:  # an explainer leaves one of PyG's own there
        usual = (getattr(MessagePassing, step), getattr(ours.cls, step))
        is_pygs = is_pygs and getattr(state[step], '__func__', None) in usual
    if not is_pygs:
        raise Declined(f"it is not PyG's own {name}, unchanged")
    if layer.flow not in ('source_to_target', 'target_to_source'):
        raise Declined('flow is neither of the two')
    tensors = own_parameters(layer).keys() | own_buffers(layer).keys()
    for setting in _SETTINGS[ours.cls]:
        if setting in tensors or type(state.get(setting)) not in _PLAIN:
            raise Declined(f'{setting} is not a plain value')
    check_parts(layer)
