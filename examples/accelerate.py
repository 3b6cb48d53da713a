"""An ordinary PyG script, and one line that makes it faster."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv

import pyg_dagnn
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--epochs', type=int, default=200)
args = parser.parse_args()

data = load_dataset(args.dataset)


class Net(torch.nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = GCNConv(in_channels, 16)
        self.conv2 = GCNConv(16, out_channels)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = F.dropout(x, 0.5, self.training)
        x = self.conv1(x, edge_index).relu()
        x = F.dropout(x, 0.5, self.training)
        return self.conv2(x, edge_index)


model = Net(data.num_features, int(data.y.max()) + 1)
model = pyg_dagnn.accelerate(model)  # the one line
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)

best_loss, test_acc = float('inf'), 0.0
for epoch in range(1, args.epochs + 1):
    model.train()
    optimizer.zero_grad()
    out = model(data.x, data.edge_index)
    F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
    optimizer.step()

    model.eval()
    with torch.no_grad():
        out = model(data.x, data.edge_index)
    val_loss = F.cross_entropy(out[data.val_mask], data.y[data.val_mask])
    if val_loss < best_loss:
        best_loss = val_loss
        test_acc = (out.argmax(1) == data.y)[data.test_mask].float().mean()
    print(f'Epoch: {epoch:03d}, Val loss: {val_loss:.4f}, Test: {test_acc:.4f}')

print(pyg_dagnn.routes(model))
