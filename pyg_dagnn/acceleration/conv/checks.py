"""What a whole layer's replacement asks of its arguments, and of the layer's parts."""

from typing import cast

import torch
from torch import Tensor
from torch.nn import Module, ModuleList
from torch_geometric.nn import MessagePassing

from pyg_dagnn.acceleration.messages import propagate
from pyg_dagnn.acceleration.messages.stand_in import StandIn
from pyg_dagnn.cost import Declined
from pyg_dagnn.internals import children, is_hooked, own_buffers, own_parameters
from pyg_dagnn.plain import LinearLayer, is_plain, is_plain_linear

# Each layer checks the first itself. The second is GIN's, which it merely calls.
_ANY_KIND = ('aggr_module', 'nn')
_BY_HEAD = (
    'lin lin_src lin_dst lin_l lin_r lin_edge lin_key lin_query lin_value'.split()
)


def check_features(x: object) -> None:
    if not (isinstance(x, Tensor) and (is_plain(x) or type(x) is StandIn)):
        raise Declined('x is not a dense tensor')
    if not (x.is_floating_point() and x.dim() >= 2 and x.numel()):
        raise Declined('x has no rows of floating-point numbers')


def check_index(edge_index: Tensor, x: Tensor) -> None:
    is_usual = is_plain(edge_index) and edge_index.dtype == torch.int64
    if not is_usual or edge_index.shape[:-1] != (2,) or edge_index.device != x.device:
        raise Declined('the graph is not a plain edge_index')


def check_graph(edge_index: Tensor, x: Tensor, channels: int) -> None:
    """`channels` says how much PyG would do for each edge."""
    check_index(edge_index, x)
    propagate.check_graph(x, edge_index.size(1), channels)


def check_parts(layer: MessagePassing) -> None:
    """They must be as its constructor made them."""
    tensors = own_parameters(layer) | own_buffers(layer)
    found = [x for x in tensors.values() if x is not None]
    for name, x in tensors.items():
        if x is not None and not (is_plain(x) and x.shape == _shape(layer, name)):
            raise Declined(f'{name} is not a plain tensor of its usual shape')
    for name, child in children(layer).items():
        if child is not None and name not in _ANY_KIND:
            found += _weights(layer, name, child)
    kinds = {(x.dtype, x.device) for x in found}
    if len(kinds) > 1 or not all(dtype.is_floating_point for dtype, _ in kinds):
        raise Declined('its weights are not all of one real type')
    state = layer.__dict__
    for name in state.keys() & {*_BY_HEAD, 'bias', 'eps', 'root', 'att_src', 'att_dst'}:
        if state[name] is not None:
            raise Declined(f'{name} is not a parameter or a module')


def _weights(layer: MessagePassing, name: str, child: Module) -> list[Tensor]:
    found: list[Tensor] = []
    is_list = type(child) is ModuleList and not is_hooked(child)
    for lin in cast(list[LinearLayer], child if is_list else [child]):
        if not (is_plain_linear(lin) and is_plain(lin.weight)):
            raise Declined(f'{name} is hooked, replaced or not yet initialised')
        outputs = _outputs(layer, name)
        if lin.weight.dim() != 2 or outputs not in (None, len(lin.weight)):
            raise Declined(f'{name} does not have its usual shape')
        found.append(lin.weight)
        if (bias := lin.bias) is not None:
            if not is_plain(bias) or bias.shape != lin.weight.shape[:1]:
                raise Declined(f'{name} does not have its usual bias')
            found.append(bias)
    return found


def _outputs(layer: MessagePassing, name: str) -> int | None:
    """Of a linear layer. None if the replacement merely calls it."""
    state = layer.__dict__
    if 'heads' not in state:
        return state.get('out_channels')
    return layer.heads * layer.out_channels if name in _BY_HEAD else None


def _shape(layer: MessagePassing, name: str) -> tuple[int, ...] | None:
    match name:
        case 'att' | 'att_src' | 'att_dst' | 'att_edge':
            return 1, layer.heads, layer.out_channels
        case 'bias':
            heads = layer.heads if getattr(layer, 'concat', False) else 1
            return (heads * layer.out_channels,)
        case 'eps':
            return (1,)
        case 'comp':
            return layer.num_relations, layer.num_bases
        case 'root':
            return *layer.root.shape[:1], layer.out_channels
        case 'weight' if hasattr(layer, 'num_relations'):
            return _relations(layer)
    return None


def _relations(layer: MessagePassing) -> torch.Size:
    inputs, outputs, blocks = layer.in_channels_l, layer.out_channels, layer.num_blocks
    if blocks is None:
        return torch.Size([layer.num_bases or layer.num_relations, inputs, outputs])
    return torch.Size(
        [layer.num_relations, blocks, inputs // blocks, outputs // blocks]
    )
