"""DAGNN on a Planetoid graph, with the paper's settings for Cora."""

import argparse

import torch
import torch.nn.functional as F

from pyg_dagnn import DAGNNProp
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--hidden_channels', type=int, default=64)
parser.add_argument('--K', type=int, default=10)
parser.add_argument('--dropout', type=float, default=0.8)
parser.add_argument('--weight_decay', type=float, default=0.005)
parser.add_argument('--epochs', type=int, default=500)
args = parser.parse_args()

device = 'cuda' if torch.cuda.is_available() else 'cpu'
data = load_dataset(args.dataset).to(device)


class Net(torch.nn.Module):
    """What `pyg_dagnn.DAGNN` computes, written out."""

    def __init__(
        self, in_channels: int, hidden_channels: int, out_channels: int
    ) -> None:
        super().__init__()
        self.lin1 = torch.nn.Linear(in_channels, hidden_channels)
        self.lin2 = torch.nn.Linear(hidden_channels, out_channels)
        self.prop = DAGNNProp(out_channels, args.K, cached=True)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = self.lin1(F.dropout(x, args.dropout, self.training)).relu()
        x = self.lin2(F.dropout(x, args.dropout, self.training))
        return self.prop(x, edge_index)


model = Net(data.num_features, args.hidden_channels, int(data.y.max()) + 1).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=args.weight_decay)

best_loss, test_acc = float('inf'), 0.0
for epoch in range(1, args.epochs + 1):
    model.train()
    optimizer.zero_grad()
    out = model(data.x, data.edge_index)
    F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
    optimizer.step()

    with torch.no_grad():
        out = model.eval()(data.x, data.edge_index)
    val_loss = F.cross_entropy(out[data.val_mask], data.y[data.val_mask])
    if val_loss < best_loss:
        best_loss = val_loss
        test_acc = (out.argmax(1) == data.y)[data.test_mask].float().mean()
    print(f'Epoch: {epoch:03d}, Val loss: {val_loss:.4f}, Test: {test_acc:.4f}')
