"""Which edges, and which hops, led DAGNN to its answer for one node."""

import argparse

from torch_geometric.explain import Explainer, GNNExplainer

from pyg_dagnn import DAGNN, TrainConfig, fit
from pyg_dagnn.data import load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--dataset', default='Cora')
parser.add_argument('--node', type=int, default=10)
parser.add_argument('--epochs', type=int, default=100)
args = parser.parse_args()

data = load_dataset(args.dataset)
model = DAGNN(data.num_features, 64, int(data.y.max()) + 1, K=5)
result = fit(model, data, TrainConfig(epochs=args.epochs))
print(f'Test: {result.test_accuracy:.4f}')

explainer = Explainer(
    model,
    GNNExplainer(epochs=args.epochs),
    explanation_type='model',
    edge_mask_type='object',
    model_config={
        'mode': 'multiclass_classification',
        'task_level': 'node',
        'return_type': 'raw',
    },
)
mask = explainer(data.x, data.edge_index, index=args.node).edge_mask
for weight, edge in zip(*mask.topk(5)):
    source, target = data.edge_index[:, edge].tolist()
    print(f'Edge {source} -> {target}: {weight:.3f}')

gates = model.prop.hop_weights(model.transform(data.x), data.edge_index)
print('Gate by hop:', ' '.join(f'{gate:.2f}' for gate in gates[args.node].tolist()))
