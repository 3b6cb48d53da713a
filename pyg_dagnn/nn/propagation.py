from typing import Any, Optional

from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_dagnn.nn.base import cache, routing
from pyg_dagnn.nn.base.features import check_features
from pyg_dagnn.nn.base.operator import Operator, Part, operator_for
from pyg_dagnn.nn.base.scripting import Scriptable
from pyg_dagnn.ops import sparse_product
from pyg_dagnn.plain import overrides


class Propagation(Scriptable):
    r"""The parent of every layer: hops over the normalised adjacency.

    .. math::
        (\mathbf{\hat{A}} \mathbf{X})_i = \sum_{j \in \mathcal{N}(i)} \hat{a}_{ij}
        \mathbf{x}_j, \qquad \mathbf{\hat{A}} = \mathbf{D}^{-1/2} (\mathbf{A} +
        \mathbf{I}) \mathbf{D}^{-1/2}

    :meth:`message` is the term and :meth:`aggregate` is the sum.
    :meth:`message_and_aggregate` is both at once, and :meth:`update` follows either.
    A layer's `forward` calls :meth:`prepare`, and writes its equation with the result.

    Args:
        improved: Give self-loops the weight 2.
        cached: Normalise the first graph once and use it at every later call.
        add_self_loops: Add :math:`\mathbf{I}`. Follows `normalize` by default.
        normalize: Scale by the degrees. If false, the weights are used as given.
        **kwargs: Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.
    """

    def __init__(
        self,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: Optional[bool] = None,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{'aggr': 'add', **kwargs})
        if add_self_loops and not normalize:
            raise ValueError(
                f"'{type(self).__name__}' does not support adding self-loops without "
                'normalising. Add them to the graph, or pass normalize=True.'
            )
        self.improved = improved
        self.cached = cached
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.normalize = normalize
        cache.clear(self)
        if routing.has_own_messages(self):
            self.fuse = False  # for subclasses that call `propagate` themselves

    def reset_parameters(self) -> None:
        super().reset_parameters()
        cache.clear(self)

    def prepare(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Operator:
        """Â as an operator: `A(x)`, `A.series(x, c)` and `A.gated(x, proj, K)`."""
        check_features(x, self.node_dim, type(self).__name__)
        if isinstance(edge_index, Part):
            return edge_index.prepare(self, x, edge_weight)
        graph = cache.graph(self, x, edge_index, edge_weight)
        if not self._one_hop:
            graph.check_square()
        return operator_for(self, graph, x, edge_index, edge_weight)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        """Scale the source's features by the edge's weight. [E, C] -> [E, C]"""
        if edge_weight is None:
            return x_j
        shape = [1] * x_j.dim()
        shape[self.node_dim] = edge_weight.size(0)
        return edge_weight.view(shape) * x_j

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: Optional[Tensor] = None,
        dim_size: Optional[int] = None,
    ) -> Tensor:
        """Combine the messages that reach each target. [E, C] -> [N, C]"""
        dtype = inputs.dtype
        if inputs.element_size() < 4 and self.aggr in ['add', 'sum', 'mean']:
            inputs = inputs.float()  # a float16 sum of ones stops growing at 2,048
        out = self.aggr_module(inputs, index, ptr, dim_size, self.node_dim)
        return out if inputs.dtype == dtype else out.to(dtype)

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        """The two steps above as one sparse product, with no [E, C] tensor."""
        return sparse_product(adj_t, x, self.node_dim, self.aggr)

    def update(self, inputs: Tensor) -> Tensor:
        """Finish each node. The sum is already the result. [N, C] -> [N, C]"""
        return inputs

    def route(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> routing.Route:
        """The route that a call with these arguments would take, and why.

        That a `forward` of your own calls `propagate` is known from its first call on.
        """
        return routing.route_of_call(self, x, edge_index, edge_weight)

    def _overrides(self, step: str) -> bool:
        return overrides(self, Propagation, step)

    def _collect(self, *args: object) -> dict[str, object]:
        routing.note_propagate(self)
        return super()._collect(*args)
