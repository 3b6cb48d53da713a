"""Models as a PyG user writes them. Nothing here knows of this package."""

import torch
import torch.nn.functional as F
from torch.nn import Linear, Module, ModuleList, ReLU, Sequential
from torch_geometric import nn
from torch_geometric.utils import add_self_loops, degree


class UsersGCN(nn.MessagePassing):
    """The graph convolution, written with `message` and `norm`."""

    def __init__(self, in_channels, out_channels):
        super().__init__(aggr='add')
        self.lin = Linear(in_channels, out_channels, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(out_channels))

    def forward(self, x, edge_index):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        source, target = edge_index
        scale = degree(target, x.size(0), x.dtype).rsqrt()
        norm = scale[source] * scale[target]
        return self.propagate(edge_index, x=self.lin(x), norm=norm) + self.bias

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


class MPNN(nn.MessagePassing):
    """An MLP on both ends of an edge and on its features, summed."""

    def __init__(self, channels, edge_dim):
        super().__init__(aggr='add')
        first = Linear(2 * channels + edge_dim, channels)
        self.mlp = Sequential(first, ReLU(), Linear(channels, channels))

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i, x_j, edge_attr):
        return self.mlp(torch.cat([x_i, x_j, edge_attr], dim=-1))


class UsersDAGNN(nn.MessagePassing):
    """K hops over a graph that is normalised already, and a gate for each."""

    def __init__(self, channels, K):
        super().__init__(aggr='add')
        self.K = K
        self.gate = Linear(channels, 1)

    def forward(self, x, edge_index, norm):
        hops = [x]
        for _ in range(self.K):
            hops.append(self.propagate(edge_index, x=hops[-1], norm=norm))
        stacked = torch.stack(hops, dim=1)
        return (self.gate(stacked).sigmoid() * stacked).sum(dim=1)

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


def gin(inputs, outputs):
    return nn.GINConv(Sequential(Linear(inputs, 64), ReLU(), Linear(64, outputs)))


class TwoLayers(Module):
    def __init__(self, first, second, dropout=0.5):
        super().__init__()
        self.first = first
        self.second = second
        self.dropout = dropout

    def forward(self, x, edge_index):
        x = F.dropout(x, self.dropout, self.training)
        x = self.first(x, edge_index).relu()
        x = F.dropout(x, self.dropout, self.training)
        return self.second(x, edge_index)


def two_layers(layer, hidden=64, **kwargs):
    def make(features, classes):
        first = layer(features, hidden, **kwargs)
        return TwoLayers(first, layer(hidden, classes, **kwargs))

    return make


def gat(features, classes):
    first = nn.GATConv(features, 8, heads=8, dropout=0.6)
    return TwoLayers(first, nn.GATConv(64, classes, dropout=0.6), 0.6)


def edge_conv(inputs, outputs):
    """Its message takes both ends of an edge."""
    return nn.EdgeConv(Linear(2 * inputs, outputs), aggr='mean')


class GCNII(Module):
    def __init__(self, features, classes, layers=64):
        super().__init__()
        self.first = Linear(features, 64)
        self.convs = ModuleList(
            nn.GCN2Conv(64, 0.1, 0.5, k + 1, cached=True) for k in range(layers)
        )
        self.last = Linear(64, classes)

    def forward(self, x, edge_index):
        x = x_0 = self.first(F.dropout(x, 0.6, self.training)).relu()
        for conv in self.convs:
            x = conv(F.dropout(x, 0.6, self.training), x_0, edge_index).relu()
        return self.last(F.dropout(x, 0.6, self.training))


class SAGE(Module):
    def __init__(self, *widths):
        super().__init__()
        self.convs = ModuleList(map(nn.SAGEConv, widths, widths[1:]))

    def forward(self, x, edge_index):
        for conv in self.convs[:-1]:
            x = conv(x, edge_index).relu()
        return self.convs[-1](x, edge_index)


class Molecules(Module):
    """Four layers of width 64, and a sum over each graph. GINE also takes the bonds."""

    def __init__(self, conv, atoms, bonds):
        super().__init__()
        self.atoms = Linear(atoms, 64)
        self.bonds = Linear(bonds, 64) if conv == 'GINEConv' else None
        self.convs = ModuleList(
            nn.GINEConv(Sequential(Linear(64, 64), ReLU(), Linear(64, 64)))
            if self.bonds
            else nn.GCNConv(64, 64)
            for _ in range(4)
        )
        self.last = Linear(64, 2)

    def forward(self, batch):
        x = self.atoms(batch.x)
        bonds = self.bonds(batch.edge_attr) if self.bonds else None
        for conv in self.convs:
            x = conv(x, batch.edge_index, bonds).relu()
        return self.last(nn.global_add_pool(x, batch.batch))


MODELS = {
    'GCNConv': two_layers(nn.GCNConv),
    "A user's GCN": two_layers(UsersGCN),
    'SAGEConv': two_layers(nn.SAGEConv),
    'GINConv': two_layers(gin),
    'ChebConv': two_layers(nn.ChebConv, 16, K=2),
}
