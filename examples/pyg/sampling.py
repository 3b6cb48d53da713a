"""GraphSAGE on PubMed's sampled neighbourhoods. In plain PyG, this needs pyg-lib."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data', help='PyG keeps planetoid/PubMed there')
parser.add_argument('--epochs', type=int, default=10)
parser.add_argument('--seed', type=int, default=0)
args = parser.parse_args()

torch.manual_seed(args.seed)
dataset = Planetoid(f'{args.root}/planetoid', 'PubMed', split='full')
data = dataset[0]
loader = NeighborLoader(data, [15, 10], data.train_mask, batch_size=1024, shuffle=True)
model = GraphSAGE(data.num_features, 128, 2, dataset.num_classes, dropout=0.5)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, args.epochs + 1):
    model.train()
    for batch in loader:
        optimizer.zero_grad()
        seeds = slice(batch.batch_size)  # the batch's own nodes come first
        loss = F.cross_entropy(model(batch.x, batch.edge_index)[seeds], batch.y[seeds])
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        right = (model(data.x, data.edge_index).argmax(1) == data.y)[data.test_mask]
    print(f'Epoch: {epoch:03d}, Loss: {loss:.4f}, Test: {right.float().mean():.4f}')
