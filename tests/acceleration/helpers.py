"""Inputs for accelerated models, and the comparison with the plain ones."""

import copy

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from pyg_dagnn import accelerate, routes

N, E, C = 12, 40, 6


def edges(sources=N, targets=N, seed=0):
    """Directed, with loops and repeats. The last node on each side is isolated."""
    generator = torch.Generator().manual_seed(seed)
    ends = [torch.randint(n - 1, (E,), generator=generator) for n in (sources, targets)]
    index = torch.stack(ends)
    index[:, :3] = torch.tensor([2, 2, 3])
    index[:, 3] = index[:, 4]
    return index


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def bag_of_words(rows=N, words=40):
    x = torch.rand(rows, words, dtype=torch.float64)
    return x * (torch.rand(rows, words) < 0.06)


def results(model, args, kwargs):
    """The outputs, and every gradient along one direction."""
    torch.manual_seed(1)
    outs = [t for t in tree_leaves(model(*args, **kwargs)) if t is not None]
    assert all(type(out) is torch.Tensor for out in outs)
    state = torch.get_rng_state()
    inputs = filter(torch.is_tensor, tree_leaves((args, kwargs)))
    loss = sum((out * torch.randn_like(out)).sum() for out in outs if out.requires_grad)
    if not torch.is_tensor(loss):
        return outs, state
    leaves = [t for t in (*inputs, *model.parameters()) if t.requires_grad]
    return outs, state, torch.autograd.grad(loss, leaves, materialize_grads=True)


def compare(model, *args, dropout=True, calls=2, **kwargs):
    """Check an accelerated copy against the model, and return its routes."""
    model = model.double()
    fast = accelerate(copy.deepcopy(model), dropout=dropout)
    for _ in range(calls):  # the second call finds what the first one kept
        got, want = results(fast, args, kwargs), results(model, args, kwargs)
        assert_close(got, want, equal_nan=True)
    assert_close(fast.state_dict(), model.state_dict(), equal_nan=True)
    return routes(fast)


def both(plain):
    return accelerate(copy.deepcopy(plain.double())), plain


def names(found):
    """Of the layers' routes."""
    return {route.name for route in found.values()} - {'sparse', 'dense'}


class Net(torch.nn.Module):
    def __init__(self, conv=pyg.SAGEConv, p=0.0):
        super().__init__()
        self.first, self.second, self.p = conv(40, 8), conv(8, 3), p
        self.double()

    def forward(self, x, edge_index):
        x = F.dropout(x, self.p, self.training)
        return self.second(self.first(x, edge_index).tanh(), edge_index)


class Custom(pyg.MessagePassing):
    """A user's layer, whose message is `send` and whose last step is `finish`."""

    def __init__(self, send=None, finish=None, **kwargs):
        super().__init__(**kwargs)
        self.send, self.finish = send, finish
        self.lin = torch.nn.Linear(C, 2)
        self.norm = torch.nn.BatchNorm1d(C)

    def forward(self, x, edge_index, w=None):
        x = x * 1
        out = self.propagate(edge_index, x=x, w=w)
        return self.finish(self, out, x) if self.finish else out

    def message(self, x_i, x_j, w):
        return self.send(self, x_i, x_j, w) if self.send else x_j
