"""DAGNN on a graph without features: node2vec makes them from the edges."""

import argparse

import torch.nn.functional as F

from pyg_dagnn import DAGNN, TrainConfig, fit
from pyg_dagnn.data import load_dataset
from pyg_dagnn.embedding import Node2Vec

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--epochs', type=int, default=300)
args = parser.parse_args()

data = load_dataset(args.dataset)
data.x = F.normalize(Node2Vec(dim=64).fit(data).vectors)  # in place of the real ones

model = DAGNN(64, 64, int(data.y.max()) + 1, cached=True)
result = fit(model, data, TrainConfig(epochs=args.epochs))
print(f'Val: {result.val_accuracy:.4f}, Test: {result.test_accuracy:.4f}')
