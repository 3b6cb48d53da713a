"""DAGNN on sampled neighbourhoods."""

import argparse

import pyg_dagnn

pyg_dagnn.extras.install()  # for NeighborLoader, and ahead of PyG

import torch
import torch.nn.functional as F
from torch_geometric.loader import NeighborLoader

from pyg_dagnn import DAGNN
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--K', type=int, default=4)
parser.add_argument('--epochs', type=int, default=50)
args = parser.parse_args()

data = load_dataset(args.dataset)
loader = NeighborLoader(
    data,
    num_neighbors=[10] * args.K,
    input_nodes=data.train_mask,
    subgraph_type='bidirectional',  # keeps the degrees closer to the whole graph's
    batch_size=32,
    shuffle=True,
)

# Each batch is another graph, so nothing may be cached.
model = DAGNN(data.num_features, 64, int(data.y.max()) + 1, args.K, cached=False)
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)

for epoch in range(1, args.epochs + 1):
    model.train()
    for batch in loader:
        optimizer.zero_grad()
        seeds = slice(batch.batch_size)  # the batch's own nodes come first
        F.cross_entropy(
            model(batch.x, batch.edge_index)[seeds], batch.y[seeds]
        ).backward()
        optimizer.step()

    with torch.no_grad():
        right = model.eval()(data.x, data.edge_index).argmax(1) == data.y
    val, test = (right[mask].float().mean() for mask in (data.val_mask, data.test_mask))
    print(f'Epoch: {epoch:03d}, Val: {val:.4f}, Test: {test:.4f}')
