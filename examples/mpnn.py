"""Your own message-passing layer, with an MLP on both ends and on each edge."""

import argparse

import torch
import torch.nn.functional as F
from torch.nn import Linear, ReLU, Sequential
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree

import pyg_dagnn
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--epochs', type=int, default=100)
parser.add_argument('--plain', action='store_true', help='leave the one line out')
args = parser.parse_args()

torch.manual_seed(0)
data = load_dataset(args.dataset)
degrees = degree(data.edge_index[1], data.num_nodes)
edge_attr = degrees[data.edge_index].log1p().t()  # of each edge's two ends


class MPNN(MessagePassing):
    def __init__(self, channels, edge_dim):
        super().__init__(aggr='mean')
        first = Linear(2 * channels + edge_dim, channels)
        self.mlp = Sequential(first, ReLU(), Linear(channels, channels))

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i, x_j, edge_attr):
        return x_j + self.mlp(torch.cat([x_i, x_j, edge_attr], dim=-1)).tanh() / 10


class Net(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.first, self.last = Linear(features, 64), Linear(64, classes)
        self.convs = torch.nn.ModuleList(MPNN(64, 2) for _ in range(3))

    def forward(self, x, edge_index, edge_attr):
        x = F.dropout(self.first(x).relu(), 0.5, self.training)
        for conv in self.convs:
            x = conv(x, edge_index, edge_attr)
        return self.last(x)


model = Net(data.num_features, int(data.y.max()) + 1)
if not args.plain:
    model = pyg_dagnn.accelerate(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

best_val = test = 0
for epoch in range(1, args.epochs + 1):
    optimizer.zero_grad()
    out = model.train()(data.x, data.edge_index, edge_attr)
    loss = F.cross_entropy(out[data.train_mask], data.y[data.train_mask])
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        right = model.eval()(data.x, data.edge_index, edge_attr).argmax(1) == data.y
    if (val := right[data.val_mask].float().mean()) > best_val:
        best_val, test = val, right[data.test_mask].float().mean()
    print(f'Epoch: {epoch:03d}, Loss: {loss:.4f}, Val: {val:.4f}, Test: {test:.4f}')
print(pyg_dagnn.routes(model))
