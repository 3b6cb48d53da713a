"""TorchScript's own path: PyG's normalisation, and each layer as a plain loop.

TorchScript cannot compile an operator that calls back into its layer, so a layer that
is scripted gets its loop from here. Its class stays as it is, and eager calls keep
the equation.
"""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import NamedTuple

import torch
from torch import Tensor, jit
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from pyg_dagnn.nn.base.layer import HopLayer
from pyg_dagnn.plain import own_methods


class Normalized(NamedTuple):
    edges: Adj
    weight: OptTensor


class Scriptable(HopLayer):
    """Keeps PyG's generated `propagate` for TorchScript alone.

    PyG writes one onto a class when it is first built. That freezes the first
    instance's `fuse` and the parent's arguments, and can make a subclass ignore
    explain masks. Eager calls here get the general method instead.
    """

    __jit_ignored_attributes__ = [
        '_cached_edge_index', '_cached_adj_t', '_cached_x', '_cached_h'
    ]  # fmt: skip

    def _adjacency(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor
    ) -> Normalized:
        if not self.normalize:
            return Normalized(edge_index, edge_weight)
        n, loops = x.size(self.node_dim), self.add_self_loops
        if isinstance(edge_index, SparseTensor):
            adj_t = gcn_norm(
                edge_index, None, n, self.improved, loops, self.flow, x.dtype
            )
            return Normalized(adj_t, None)
        index, weight = gcn_norm(
            edge_index, edge_weight, n, self.improved, loops, self.flow, x.dtype
        )
        return Normalized(index, weight)

    def _hop(self, x: Tensor, adj: Normalized) -> Tensor:
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        return self.propagate(adj.edges, x=x, edge_weight=adj.weight, size=None)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass

    def __prepare_scriptable__(self) -> 'Scriptable':
        cls = type(self)
        if '_jinja_propagate' in vars(cls):
            return self
        home = cls.forward.__module__
        ours = home.startswith('pyg_dagnn.')
        prepares = any(
            'self.prepare(' in inspect.getsource(method)
            for method in own_methods(self).values()
        )
        has_loop = home in LOOPS and cls.propagate is MessagePassing.propagate
        if prepares or (ours and not has_loop):
            raise NotImplementedError(
                f"TorchScript cannot compile {cls.__name__}'s own forward or "
                'propagate. Use torch.export or torch.jit.trace.'
            )
        if not ours:  # the user's forward calls `propagate` by name: leave it to PyG
            _generate_propagate(self)
            return self
        # PyG writes on the class, so it gets one that no layer has.
        subclass = type(cls.__name__, (cls,), {'__module__': cls.__module__})
        scratch: Scriptable = object.__new__(subclass)
        scratch.__dict__.update(self.__dict__)
        _generate_propagate(scratch)
        indexed = 'index' in inspect.signature(cls.forward).parameters
        methods: dict[str, Callable[..., object]] = {
            'forward': indexed_forward if indexed else forward,
            '_loop': jit.export(LOOPS[home]),
            '_scripted_propagate': jit.export(subclass.propagate),
            'collect': jit.export(subclass.collect),
        }
        for name, function in methods.items():
            function.__name__ = name  # TorchScript compiles it under that
            self.__dict__[name] = MethodType(function, self)
        self.__dict__['__overloads__'] = {'propagate': ['_scripted_propagate']}
        return self

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__()
        if '_loop' in state:
            for name in 'forward', '_loop', '_scripted_propagate', 'collect':
                del state[name]
        state.pop('__overloads__', None)
        return state


def _generate_propagate(layer: Scriptable) -> None:
    fuse, layer.fuse = layer.fuse, True  # other instances may want the fused branch
    try:
        MessagePassing._set_jittable_templates(layer, raise_on_error=True)
    finally:
        layer.fuse = fuse


def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
    if not jit.is_scripting():  # scripting leaves this function on the eager layer too
        return type(self).forward(self, x, edge_index, edge_weight)
    return self._loop(x, self._adjacency(x, edge_index, edge_weight))


def indexed_forward(
    self,
    x: Tensor,
    edge_index: Adj,
    edge_weight: OptTensor = None,
    index: OptTensor = None,
) -> Tensor:
    if not jit.is_scripting():
        return type(self).forward(self, x, edge_index, edge_weight, index)
    out, dim = self._loop(x, self._adjacency(x, edge_index, edge_weight)), self.node_dim
    return out if index is None else out.movedim(dim, 0)[index].movedim(0, dim)


def gcn_conv(self, x: Tensor, A: Normalized) -> Tensor:
    out = self._hop(self.lin(x), A)
    return out if self.bias is None else out + self.bias


def dagnn_prop(self, x: Tensor, A: Normalized) -> Tensor:
    out = self.proj(x).sigmoid() * x
    for _ in range(self.K):
        x = self._hop(x, A)
        out = out + self.proj(x).sigmoid() * x
    return out


def appnp(self, x: Tensor, A: Normalized) -> Tensor:
    out, weight = x, A.weight
    for _ in range(self.K):
        if self.training and self.dropout > 0:
            assert weight is not None, 'Scripted edge dropout needs an edge_index.'
            A = Normalized(A.edges, torch.dropout(weight, float(self.dropout), True))
        out = (1 - self.alpha) * self._hop(out, A) + self.alpha * x
    return out


def gpr_prop(self, x: Tensor, A: Normalized) -> Tensor:
    out = self.coefficients[0] * x
    for c in self.coefficients[1:]:
        x = self._hop(x, A)
        out = out + c * x
    return out


def sg_conv(self, x: Tensor, A: Normalized) -> Tensor:
    for _ in range(self.K):
        x = self._hop(x, A)
    return self.lin(x)


def ssg_conv(self, x: Tensor, A: Normalized) -> Tensor:
    out = self.alpha * x
    for _ in range(self.K):
        x = self._hop(x, A)
        out = out + (1 - self.alpha) / self.K * x
    return self.lin(out)


def tag_conv(self, x: Tensor, A: Normalized) -> Tensor:
    out = self.lins[0](x)
    for lin in self.lins[1:]:
        x = self._hop(x, A)
        out = out + lin.forward(x)
    return out if self.bias is None else out + self.bias


def lg_conv(self, x: Tensor, A: Normalized) -> Tensor:
    return self._hop(x, A)


LOOPS = {
    f'pyg_dagnn.nn.{loop.__name__}': loop
    for loop in (
        gcn_conv,
        dagnn_prop,
        appnp,
        gpr_prop,
        sg_conv,
        ssg_conv,
        tag_conv,
        lg_conv,
    )
}
