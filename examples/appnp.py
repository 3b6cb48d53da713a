"""APPNP on a Planetoid graph. Only the import differs from PyG."""

import argparse

import torch
import torch.nn.functional as F

from pyg_dagnn import APPNP, TrainConfig, fit
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--K', type=int, default=10)
parser.add_argument('--alpha', type=float, default=0.1)
parser.add_argument('--epochs', type=int, default=200)
args = parser.parse_args()

data = load_dataset(args.dataset)


class Net(torch.nn.Module):
    """Predict from each node's own features, then propagate the predictions."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin1 = torch.nn.Linear(in_channels, 64)
        self.lin2 = torch.nn.Linear(64, out_channels)
        self.prop = APPNP(args.K, args.alpha, cached=True)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = self.lin1(F.dropout(x, 0.5, self.training)).relu()
        x = self.lin2(F.dropout(x, 0.5, self.training))
        return self.prop(x, edge_index)


model = Net(data.num_features, int(data.y.max()) + 1)
config = TrainConfig(weight_decay=5e-4, epochs=args.epochs, early_stopping=10)
result = fit(model, data, config)
print(f'Val: {result.val_accuracy:.4f}, Test: {result.test_accuracy:.4f}')
