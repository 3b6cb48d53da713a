"""The models of Table 2 with their usual settings. GAT is on PyG's own layers."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import GATConv

from pyg_dagnn import TrainConfig, ops
from pyg_dagnn.graph import CSR
from pyg_dagnn.training.presets import preset


class SparseInput(Module):
    """Dropout and a linear layer on constant sparse features, only to save time."""

    def __init__(self, lin: Module, p: float) -> None:
        super().__init__()
        self.lin, self.p, self.matrix = lin, p, None

    def forward(self, x: Tensor) -> Tensor:
        self.matrix = self.matrix or CSR.from_tensor(x, x.dtype)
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


def setup(model: str, dataset: str) -> tuple[Callable[[int, int], Module], TrainConfig]:
    pubmed = dataset == 'PubMed'
    if model == 'gat':
        config = TrainConfig(0.01, 1e-3) if pubmed else TrainConfig(0.005, 5e-4)
        return partial(GATNet, output_heads=8 if pubmed else 1), config
    recipe = preset(dataset, model)
    return recipe.build, recipe.config
