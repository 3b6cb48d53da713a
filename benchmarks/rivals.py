"""The other models of Table 2, on PyG's own layers and with their usual settings."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Module
from torch_geometric.nn import APPNP, GATConv, SGConv

from pyg_dagnn import TrainConfig, ops
from pyg_dagnn.nn.features import compressed
from pyg_dagnn.training.presets import preset


class SparseInput(Module):
    """Dropout and a linear layer on constant sparse features, only to save time."""

    def __init__(self, lin: Module, p: float) -> None:
        super().__init__()
        self.lin, self.p, self.matrix = lin, p, None

    def forward(self, x: Tensor) -> Tensor:
        self.matrix = self.matrix or compressed(x)._matrix
        p = self.p if self.training else 0
        return ops.sparse_linear(self.matrix, self.lin.weight, self.lin.bias, p)


class GATNet(Module):
    def __init__(self, features: int, classes: int, output_heads: int) -> None:
        super().__init__()
        self.conv1 = GATConv(features, 8, heads=8, dropout=0.6)
        self.conv1.lin = SparseInput(self.conv1.lin, 0.6)
        self.conv2 = GATConv(64, classes, output_heads, concat=False, dropout=0.6)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = F.elu(self.conv1(x, edge_index))
        return self.conv2(ops.dropout(x, 0.6 * self.training), edge_index)


class APPNPNet(Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.lin1, self.lin2 = (
            SparseInput(Linear(features, 64), 0.5),
            Linear(64, classes),
        )
        self.prop = APPNP(K=10, alpha=0.1, cached=True)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.lin2(ops.dropout(self.lin1(x), 0.5 * self.training, relu=True))
        return self.prop(x, edge_index)


def setup(model: str, dataset: str) -> tuple[Callable[[int, int], Module], TrainConfig]:
    pubmed = dataset == 'PubMed'
    if model == 'gat':
        config = TrainConfig(0.01, 1e-3) if pubmed else TrainConfig(0.005, 5e-4)
        return partial(GATNet, output_heads=8 if pubmed else 1), config
    if model == 'appnp':
        return APPNPNet, TrainConfig(0.01, 5e-4, 200, 10)
    if model == 'sgc':
        decay = {'Cora': 1.3e-5, 'CiteSeer': 2.4e-5, 'PubMed': 5.9e-5}[dataset]
        return partial(SGConv, K=2, cached=True), TrainConfig(0.2, decay, 100, 0)
    recipe = preset(dataset, model)
    return recipe.build, recipe.config
