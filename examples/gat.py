"""The graph attention network of Veličković et al. (2018), with their settings."""

import argparse
import statistics

import torch
import torch.nn.functional as F
from torch_geometric.nn import GATConv

import pyg_dagnn
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--epochs', type=int, default=1000)
parser.add_argument('--runs', type=int, default=1)
args = parser.parse_args()

data = load_dataset(args.dataset)


class GAT(torch.nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = GATConv(in_channels, 8, heads=8, dropout=0.6)
        self.conv2 = GATConv(64, out_channels, dropout=0.6)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = F.dropout(x, 0.6, self.training)
        x = F.elu(self.conv1(x, edge_index))
        x = F.dropout(x, 0.6, self.training)
        return self.conv2(x, edge_index)


def run() -> float:
    """The test accuracy at the lowest validation loss."""
    model = pyg_dagnn.accelerate(GAT(data.num_features, int(data.y.max()) + 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.005, weight_decay=5e-4)
    best_loss, best_epoch, test_acc = float('inf'), 0, 0.0
    for epoch in range(args.epochs):
        model.train()
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)
        F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()

        model.eval()
        with torch.no_grad():
            out = model(data.x, data.edge_index)
        val_loss = F.cross_entropy(out[data.val_mask], data.y[data.val_mask]).item()
        if val_loss < best_loss:
            best_loss, best_epoch = val_loss, epoch
            test_acc = (out.argmax(1) == data.y)[data.test_mask].float().mean().item()
        if epoch - best_epoch >= 100:
            break
    return test_acc


accuracies = []
for seed in range(args.runs):
    torch.manual_seed(seed)
    accuracies.append(run())
    print(f'Run {seed + 1}: {accuracies[-1]:.4f}')
print(f'Test: {statistics.fmean(accuracies):.4f} ± {statistics.pstdev(accuracies):.4f}')
