"""Which of FB15k-237's relations joins two entities? An R-GCN, and an MLP on both."""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.datasets import FB15k_237
from torch_geometric.nn import MLP, RGCNConv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data', help='PyG keeps fb15k-237 there')
parser.add_argument('--epochs', type=int, default=40)
parser.add_argument('--seed', type=int, default=0)
args = parser.parse_args()


def triples(split):
    """[3, count] of heads, relations and tails, from `triples.npz` if it is there."""
    folder = Path(args.root) / 'fb15k-237'
    if (folder / 'triples.npz').exists():
        return torch.from_numpy(np.load(folder / 'triples.npz')[split]).long().t()
    data = FB15k_237(str(folder), split)[0]
    return torch.stack([data.edge_index[0], data.edge_type, data.edge_index[1]])


class Net(torch.nn.Module):
    def __init__(self, entities, relations, width=32):
        super().__init__()
        self.embedding = torch.nn.Embedding(entities, width)
        self.conv = RGCNConv(width, width, relations)
        self.mlp = MLP([2 * width, 128, relations], norm=None)

    def forward(self, known, asked):
        x = self.conv(self.embedding.weight, known[::2], known[1]).relu()
        return self.mlp(torch.cat([x[asked[0]], x[asked[2]]], dim=1))


torch.manual_seed(args.seed)
train, test = triples('train'), triples('test')
known, asked = train[:, torch.randperm(train.size(1))].chunk(2, dim=1)
model = Net(14_541, 237)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

for epoch in range(1, args.epochs + 1):
    optimizer.zero_grad()
    some = asked[:, torch.randint(asked.size(1), (8192,))]
    loss = F.cross_entropy(model(known, some), some[1])
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        right = model(known, test).argmax(1) == test[1]
    print(f'Epoch: {epoch:03d}, Loss: {loss:.4f}, Test: {right.float().mean():.4f}')
