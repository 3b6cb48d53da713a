"""What a layer keeps between calls, and when it may be used."""

from weakref import WeakKeyDictionary

from torch import Tensor
from torch.nn import Module
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.graph import Graph
from pyg_dagnn.graph.edges import SPARSE_TENSOR, form_of, weight_of
from pyg_dagnn.modes import is_compiling, is_recording, needs_plain_torch, warn
from pyg_dagnn.nn.base.layer import HopLayer

_HELD: WeakKeyDictionary[Module, object] = WeakKeyDictionary()


def graph(layer: HopLayer, x: Tensor, adj: Adj, edge_weight: OptTensor) -> Graph:
    """The cached graph if it may be used, or else a new one."""
    slot = '_cached_adj_t' if form_of(adj) == SPARSE_TENSOR else '_cached_edge_index'
    weight, num_nodes = weight_of(adj, edge_weight), x.shape[layer.node_dim]
    if isinstance(found := recall(layer, slot, x, weight), Graph):
        check_nodes(found.given.num_sources, num_nodes)
        return found
    found = layer._read(adj, edge_weight, num_nodes)
    if may_keep(layer, x, weight):
        found = found.detached()
        setattr(layer, slot, found)
    else:
        found.may_recur = True
    return found


def hold(layer: Module, structure: object) -> None:
    """Keep what the layer's last call built, for `graph.recall` to find."""
    if not is_compiling():
        _HELD[layer] = structure


def recall(
    layer: HopLayer, slot: str, x: Tensor, weight: OptTensor
) -> Graph | Tensor | None:
    if getattr(weight, 'requires_grad', False):
        setattr(layer, slot, None)  # out of date after the next step
    if is_recording():
        if layer.cached:
            warn(
                f'A cached {type(layer).__name__} is exported without its cache: the '
                'program reads x and the graph at each call.'
            )
        return None
    transformed = weight is not None and needs_plain_torch(x)
    return None if transformed or not layer.normalize else getattr(layer, slot)


def may_keep(layer: HopLayer, x: Tensor, weight: OptTensor) -> bool:
    return (layer.cached and layer.normalize) and not (
        getattr(weight, 'requires_grad', False)
        or needs_plain_torch(x)
        or is_recording()
    )


def check_nodes(cached: int, given: int) -> None:
    if cached != given:
        raise ValueError(
            f'This layer cached a graph of {cached} nodes, but x has {given}. '
            'Pass cached=False if the graph changes.'
        )


def clear(layer: HopLayer) -> None:
    for slot in layer._caches:
        setattr(layer, slot, None)
