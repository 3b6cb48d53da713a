"""DAGNN on a Planetoid graph, with the paper's settings for Cora."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_dagnn import DAGNNProp, DropoutLinear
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
x = data.x.to_sparse_csr()  # bags of words are mostly zeros


class Net(torch.nn.Module):
    """What `pyg_dagnn.DAGNN` computes, written out."""

    def __init__(
        self, in_channels: int, hidden_channels: int, out_channels: int
    ) -> None:
        super().__init__()
        self.lin1 = DropoutLinear(in_channels, hidden_channels, args.dropout)
        self.lin2 = DropoutLinear(hidden_channels, out_channels, args.dropout)
        self.prop = DAGNNProp(out_channels, args.K, cached=True)

    def forward(self, x: Tensor, edge_index: Tensor, index: Tensor) -> Tensor:
        x = self.lin2(self.lin1(x).relu())
        return self.prop(x, edge_index, index=index)  # only the rows that are read


model = Net(data.num_features, args.hidden_channels, int(data.y.max()) + 1).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=args.weight_decay)

scored = data.val_mask | data.test_mask
y, is_val = data.y[scored], data.val_mask[scored]
best_loss, test_acc = float('inf'), 0.0
for epoch in range(1, args.epochs + 1):
    model.train()
    optimizer.zero_grad()
    out = model(x, data.edge_index, data.train_mask)
    F.cross_entropy(out, data.y[data.train_mask]).backward()
    optimizer.step()

    with torch.no_grad():
        out = model.eval()(x, data.edge_index, scored)
    val_loss = F.cross_entropy(out[is_val], y[is_val])
    if val_loss < best_loss:
        best_loss = val_loss
        test_acc = (out.argmax(1) == y)[~is_val].float().mean()
    print(f'Epoch: {epoch:03d}, Val loss: {val_loss:.4f}, Test: {test_acc:.4f}')
