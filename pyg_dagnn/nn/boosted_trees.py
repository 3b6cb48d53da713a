"""Boosted trees on a node's columns and on its neighbourhood, held as tensors.

`prediction.trees` grows them. `labels` is as in `residual`.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.typing import OptTensor

from pyg_dagnn.jit.buffers import view
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.threads import parallel_for, thread_count
from pyg_dagnn.nn.base.features import dense
from pyg_dagnn.nn.propagation import Propagation

MAX_AVERAGED = 64  # columns, of those that the trees use, whose neighbours' means count
BLOCK_ROWS = 256
# A fork's column of the features, its children, and its child for a NaN. A leaf has -1.
FEATURE, LEFT, RIGHT, MISSING = range(4)


class BoostedTrees(Module):
    """The logits, or the value, are `bias` plus a leaf of each tree. For a CPU."""

    columns: Tensor  # of x
    links: Tensor  # [forks and leaves, 4]
    numbers: Tensor  # a fork's greatest value for its left child, or a leaf's value
    roots: Tensor  # [trees, 2]: each one's first fork, and the output that it adds to
    bias: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, K: int, takes_labels: bool
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.K = K
        self.takes_labels = takes_labels
        self.prop = Propagation(normalize=False)
        self.register_buffer('columns', torch.zeros(0, dtype=torch.long))
        self.register_buffer('links', torch.zeros(0, 4, dtype=torch.int32))
        self.register_buffer('numbers', torch.zeros(0, dtype=torch.float64))
        self.register_buffer('roots', torch.zeros(0, 2, dtype=torch.int32))
        self.register_buffer('bias', torch.zeros(out_channels, dtype=torch.float64))

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: OptTensor = None,
        labels: OptTensor = None,
    ) -> Tensor:
        features = self.features(x, edge_index, edge_weight)
        if labels is not None:
            near = self.label_features(labels, edge_index, edge_weight)
            features = torch.cat([features, near], 1)
        self._check(features.size(1))
        out = self.bias.repeat(len(features), 1)
        arrays = map(view, (features, self.links, self.numbers, self.roots, out))
        _add_leaves(thread_count(16 * len(out) * len(self.roots)), *arrays)
        return out.float()

    def features(self, x: Tensor, edge_index: Tensor, edge_weight: OptTensor) -> Tensor:
        """The columns, their means at 1..K hops, and the degree."""
        parts = [dense(x.index_select(1, self.columns))]
        if self.K > 0:
            rows = parts[0][:, :MAX_AVERAGED]
            parts += self._means(rows, edge_index, edge_weight, self.K)
            parts.append(edge_index[1].bincount(minlength=len(x))[:, None])
        return torch.cat(parts, 1)

    def label_features(
        self, labels: Tensor, edge_index: Tensor, edge_weight: OptTensor
    ) -> Tensor:
        """The mean of the labels shown at 1..K + 1 hops, or NaN if there are none."""
        means = self._means(labels, edge_index, edge_weight, self.K + 1)
        return torch.cat([mean[:, :-1] / mean[:, -1:] for mean in means], 1)

    def _means(
        self, x: Tensor, edge_index: Tensor, edge_weight: OptTensor, hops: int
    ) -> list[Tensor]:
        A = self.prop.prepare(x, edge_index, edge_weight)
        total = A(x.new_ones(len(x), 1))
        total = total.where(total > 0, 1)
        means = []
        for _ in range(hops):
            x = A(x) / total
            means.append(x)
        return means

    def _check(self, features: int) -> None:
        """The kernel checks no bounds, and these tensors may come from a file."""
        forks = (self.links[:, FEATURE] >= 0).nonzero()
        children = self.links[forks[:, 0], LEFT:]
        limits = self.roots.new_tensor([len(self.links), self.out_channels])
        if not (
            len(self.numbers) == len(self.links)
            and (self.links[:, FEATURE] < features).all()
            and ((children > forks) & (children < len(self.links))).all()
            and ((self.roots >= 0) & (self.roots < limits)).all()
        ):
            raise ValueError("The model's trees are damaged.")

    def _load_from_state_dict(
        self, state: Mapping[str, Tensor], prefix: str, *args: object
    ) -> None:
        for name in 'columns', 'links', 'numbers', 'roots':  # whose lengths are learned
            own = self.get_buffer(name)
            setattr(
                self, name, own.new_empty(len(state[prefix + name]), *own.shape[1:])
            )
        super()._load_from_state_dict(state, prefix, *args)


@helper
def _block(
    block: int, x: Array, links: Array, numbers: Array, roots: Array, out: Array
) -> None:
    for tree in range(len(roots)):
        for i in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(x))):
            at = roots[tree, 0]
            while links[at, FEATURE] >= 0:
                value = x[i, links[at, FEATURE]]
                side = LEFT if value <= numbers[at] else RIGHT
                at = links[at, MISSING if np.isnan(value) else side]
            out[i, roots[tree, 1]] += numbers[at]


@kernel
def _add_leaves(threads: int, x: Array, *args: Array) -> None:
    parallel_for(_block, (len(x) + BLOCK_ROWS - 1) // BLOCK_ROWS, threads, (x, *args))
