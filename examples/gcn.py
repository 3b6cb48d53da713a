"""A two-layer GCN on a Planetoid graph. Only the import differs from PyG."""

import argparse

import torch
from torch_geometric.nn import Sequential

from pyg_dagnn import GCNConv, TrainConfig, fit
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--epochs', type=int, default=200)
args = parser.parse_args()

data = load_dataset(args.dataset)
model = Sequential(
    'x, edge_index',
    [
        (GCNConv(data.num_features, 16, cached=True), 'x, edge_index -> x'),
        torch.nn.ReLU(),
        torch.nn.Dropout(0.5),
        (GCNConv(16, int(data.y.max()) + 1, cached=True), 'x, edge_index -> x'),
    ],
)

config = TrainConfig(weight_decay=5e-4, epochs=args.epochs, early_stopping=10)
result = fit(model, data, config)
print(f'Val: {result.val_accuracy:.4f}, Test: {result.test_accuracy:.4f}')
