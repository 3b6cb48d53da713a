"""GPR-GNN on a Planetoid graph, and the weight that it learns for each hop."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.nn import MLP

from pyg_dagnn import GPRProp
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--K', type=int, default=10)
parser.add_argument('--alpha', type=float, default=0.1)
parser.add_argument('--epochs', type=int, default=200)
args = parser.parse_args()

data = load_dataset(args.dataset)
mlp = MLP([data.num_features, 64, int(data.y.max()) + 1], dropout=0.5, norm=None)
prop = GPRProp(args.K, args.alpha, cached=True)

# Weight decay would pull the hops' weights towards zero, so they get none.
groups = [
    {'params': mlp.parameters(), 'weight_decay': 5e-4},
    {'params': prop.parameters()},
]
optimizer = torch.optim.Adam(groups, lr=0.01)


def predict(training: bool) -> torch.Tensor:
    x = mlp.train(training)(F.dropout(data.x, 0.5, training))
    return prop(F.dropout(x, 0.5, training), data.edge_index)


best_loss, test_acc = float('inf'), 0.0
for epoch in range(1, args.epochs + 1):
    optimizer.zero_grad()
    F.cross_entropy(predict(True)[data.train_mask], data.y[data.train_mask]).backward()
    optimizer.step()

    with torch.no_grad():
        out = predict(False)
    val_loss = F.cross_entropy(out[data.val_mask], data.y[data.val_mask])
    if val_loss < best_loss:
        best_loss = val_loss
        test_acc = (out.argmax(1) == data.y)[data.test_mask].float().mean()
    print(f'Epoch: {epoch:03d}, Val loss: {val_loss:.4f}, Test: {test_acc:.4f}')

print('Weight by hop:', ' '.join(f'{c:.2f}' for c in prop.coefficients.tolist()))
