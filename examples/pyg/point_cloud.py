"""Tells a sphere, a cube, a cylinder and a torus apart, from noisy points on them.

Two EdgeConv layers on each point's nearest neighbours. Plain PyG needs pyg-lib for it.
"""

import argparse

import torch
import torch.nn.functional as F
from torch.nn import Linear, ReLU, Sequential
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import EdgeConv, global_mean_pool, knn_graph

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--epochs', type=int, default=10)
parser.add_argument('--seed', type=int, default=0)
args = parser.parse_args()


def cloud(shape, points=256):
    p = torch.randn(points, 3)
    ring = F.normalize(p * torch.tensor([1, 1, 0]))
    if shape == 0:
        pos = F.normalize(p)
    elif shape == 1:
        pos = F.normalize(p, torch.inf) * 0.8
    elif shape == 2:
        pos = p / torch.maximum(p[:, :2].norm(dim=1), p[:, 2].abs())[:, None] * 0.87
    else:
        pos = 0.9 * ring + 0.3 * F.normalize(p - ring)
    rotation = torch.linalg.qr(torch.randn(3, 3)).Q
    pos = pos @ rotation * (0.9 + 0.2 * torch.rand(())) + 0.02 * torch.randn(points, 3)
    return Data(pos=pos, y=torch.tensor([shape]))


def edge_conv(inputs, width):
    return EdgeConv(Sequential(Linear(2 * inputs, width), ReLU(), Linear(width, width)))


class Net(torch.nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.first, self.second = edge_conv(4, width), edge_conv(width, width)
        self.last = Linear(width, 4)

    def forward(self, batch):
        edge_index = knn_graph(batch.pos, 16, batch.batch)
        x = torch.cat([batch.pos, 5 * (batch.pos.norm(dim=1, keepdim=True) - 1)], dim=1)
        x = self.first(x, edge_index).relu()
        x = self.second(x, edge_index).relu()
        return self.last(global_mean_pool(x, batch.batch))


torch.manual_seed(args.seed)
train = DataLoader([cloud(n % 4) for n in range(512)], batch_size=32, shuffle=True)
test = DataLoader([cloud(n % 4) for n in range(256)], batch_size=32)
model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

for epoch in range(1, args.epochs + 1):
    for batch in train:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), batch.y)
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        right = torch.cat([model(batch).argmax(1) == batch.y for batch in test])
    print(f'Epoch: {epoch:03d}, Loss: {loss:.4f}, Test: {right.float().mean():.4f}')
