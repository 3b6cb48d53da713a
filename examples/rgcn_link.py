"""Link prediction on FB15k-237: an R-GCN encoder, and DistMult to score triples."""

import argparse
import os

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.datasets import FB15k_237
from torch_geometric.nn import RGCNConv

import pyg_dagnn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    '--triples',
    help='an .npz with `train` and `valid` as rows of head, relation and tail '
    '(default: PyG downloads FB15k-237 to data/)',
)
parser.add_argument('--epochs', type=int, default=200)
parser.add_argument('--plain', action='store_true', help='leave the one line out')
args = parser.parse_args()


def load(part):
    if args.triples:
        return torch.from_numpy(np.load(args.triples)[part]).long().t()
    data = FB15k_237(os.path.join('data', 'FB15k-237'), part.replace('valid', 'val'))[0]
    return torch.stack([data.edge_index[0], data.edge_type, data.edge_index[1]])


torch.manual_seed(0)
train, valid = load('train'), load('valid')
nodes = int(max(train[::2].max(), valid[::2].max())) + 1
relations = int(train[1].max()) + 1
edge_index = torch.cat([train[::2], train[::2].flip(0)], dim=1)
edge_type = torch.cat([train[1], train[1] + relations])  # with the inverse relations


class Model(torch.nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.embedding = torch.nn.Parameter(torch.randn(nodes, width) / 10)
        self.conv = RGCNConv(width, width, 2 * relations, num_bases=30)
        self.relation = torch.nn.Parameter(torch.randn(relations, width) / 2)

    def forward(self, edge_index, edge_type):
        return self.embedding + self.conv(self.embedding, edge_index, edge_type)


model = Model()
if not args.plain:
    model = pyg_dagnn.accelerate(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, args.epochs + 1):
    optimizer.zero_grad()
    z = model(edge_index, edge_type)
    head, kind, tail = train[:, torch.randint(train.size(1), (8192,))]
    query, others = z[head] * model.relation[kind], z[torch.randint(nodes, (256,))]
    scores = torch.cat([(query * z[tail]).sum(1, True), query @ others.t()], dim=1)
    loss = F.cross_entropy(scores, torch.zeros_like(head))
    loss.backward()
    optimizer.step()
    print(f'Epoch: {epoch:03d}, Loss: {loss:.4f}')

with torch.no_grad():  # each true tail among all the entities, unfiltered
    z, ranks = model(edge_index, edge_type), []
    for head, kind, tail in valid.split(2048, dim=1):
        scores = (z[head] * model.relation[kind]) @ z.t()
        ranks.append((scores >= scores.gather(1, tail[:, None])).sum(1))
print(f'Validation MRR: {torch.cat(ranks).float().reciprocal().mean():.4f}')
print(pyg_dagnn.routes(model))
