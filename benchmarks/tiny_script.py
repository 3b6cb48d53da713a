"""Scripts with nothing to gain: the karate club, whole or as a loader's only graph."""

import sys

import torch
import torch.nn.functional as F
from torch_geometric import nn
from torch_geometric.datasets import KarateClub
from torch_geometric.loader import DataLoader

torch.manual_seed(0)
dataset = KarateClub()
model = getattr(nn, sys.argv[1])(34, 16, 2, 4, dropout=0.1)
batches = DataLoader(dataset) if sys.argv[2] == 'loader' else [dataset[0]]
optimizer = torch.optim.Adam(model.parameters())

for epoch in range(1, 41):
    for _ in range(50):
        for data in batches:
            optimizer.zero_grad()
            out = model(data.x, data.edge_index)
            F.cross_entropy(out, data.y).backward()
            optimizer.step()
    print(f'Epoch: {epoch}, Test: {(out.argmax(1) == data.y).float().mean():.4f}')
