"""Which molecules are mutagenic? Four GINE layers, on batches of small graphs."""

import argparse

import torch
import torch.nn.functional as F
from torch.nn import Linear, ReLU, Sequential
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, global_add_pool

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data', help='PyG keeps tu/Mutagenicity there')
parser.add_argument('--epochs', type=int, default=30)
parser.add_argument('--seed', type=int, default=0)
args = parser.parse_args()


class Net(torch.nn.Module):
    def __init__(self, atoms, bonds, width=64):
        super().__init__()
        self.first, self.last = Linear(atoms, width), Linear(width, 2)
        self.convs = torch.nn.ModuleList()
        for _ in range(4):
            mlp = Sequential(Linear(width, width), ReLU(), Linear(width, width))
            self.convs.append(GINEConv(mlp, edge_dim=bonds))

    def forward(self, batch):
        x = self.first(batch.x)
        for conv in self.convs:
            x = conv(x, batch.edge_index, batch.edge_attr).relu()
            x = F.dropout(x, 0.1, self.training)
        return self.last(global_add_pool(x, batch.batch))


torch.manual_seed(args.seed)
dataset = TUDataset(f'{args.root}/tu', 'Mutagenicity').shuffle()
train = DataLoader(dataset[:0.8], batch_size=64, shuffle=True)
test = DataLoader(dataset[0.8:], batch_size=256)
model = Net(dataset.num_features, dataset.num_edge_features)
optimizer = torch.optim.Adam(model.parameters(), lr=0.002)

for epoch in range(1, args.epochs + 1):
    model.train()
    for batch in train:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), batch.y)
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        right = torch.cat([model(batch).argmax(1) == batch.y for batch in test])
    print(f'Epoch: {epoch:03d}, Loss: {loss:.4f}, Test: {right.float().mean():.4f}')
