"""GraphSAGE on sampled neighbourhoods. Each layer computes only the rows it must."""

import argparse

import pyg_dagnn

pyg_dagnn.extras.install()  # for NeighborLoader, and ahead of PyG

import torch
import torch.nn.functional as F
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv

from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--epochs', type=int, default=30)
args = parser.parse_args()


class SAGE(torch.nn.Module):
    def __init__(self, *widths):
        super().__init__()
        self.convs = torch.nn.ModuleList(map(SAGEConv, widths, widths[1:]))

    def forward(self, batch):
        x = batch.x
        for conv, (edge_index, size) in zip(self.convs, pyg_dagnn.hops(batch)):
            x = conv((x, x[: size[1]]), edge_index)
            if conv is not self.convs[-1]:
                x = F.dropout(x.relu(), 0.5, self.training)
        return x  # a row for each seed


torch.manual_seed(0)
data = load_dataset(args.dataset)
train = NeighborLoader(data, [10] * 3, data.train_mask, batch_size=32, shuffle=True)
model = SAGE(data.num_features, 64, 64, int(data.y.max()) + 1)
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)


@torch.no_grad()
def accuracy(mask):
    batches = NeighborLoader(data, [-1] * 3, mask, batch_size=1024)
    guess = torch.cat([model.eval()(batch).argmax(1) for batch in batches])
    return (guess == data.y[mask]).float().mean()


best_val = test = 0
for epoch in range(1, args.epochs + 1):
    for batch in train:
        optimizer.zero_grad()
        F.cross_entropy(model.train()(batch), batch.y[: batch.batch_size]).backward()
        optimizer.step()
    if (val := accuracy(data.val_mask)) > best_val:
        best_val, test = val, accuracy(data.test_mask)
    print(f'Epoch: {epoch:03d}, Val: {val:.4f}, Test: {test:.4f}')
