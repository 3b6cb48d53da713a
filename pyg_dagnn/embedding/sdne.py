"""SDNE: a deep autoencoder of adjacency rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import Linear, Module, Parameter

from pyg_dagnn import ops
from pyg_dagnn.embedding.base import Embedding, from_scipy, setting, to_scipy
from pyg_dagnn.graph import CSR

MAX_STEPS = 12  # in an epoch; each updates a row of two tables for every node


@dataclass(kw_only=True)
class SDNE(Embedding):
    """SDNE (Wang, Cui and Zhu 2016).

    The loss is ‖(X̂ − X) ⊙ B‖² + α Σ s_ij ‖y_i − y_j‖², plus weight decay, where B is β
    on edges and 1 elsewhere. Weights are first divided by their mean. No step builds
    a dense row, so a step's time and memory are linear in nodes and edges. By default
    an epoch has at most twelve steps, and is then linear too.
    """

    hidden: int = setting(256, 'the width of the layer on each side of the code')
    alpha: float = setting(0.1, 'the weight of the first-order term', zero=True)
    beta: float = setting(5.0, 'how much more an edge counts than a non-edge')
    weight_decay: float = setting(1e-4, 'the L2 penalty', zero=True)
    epochs: int = setting(40, 'passes over the nodes')
    batch_size: int = setting(
        0, 'rows in a step; 0 is 1,024, or a twelfth of a larger graph', zero=True
    )
    lr: float = setting(0.003, "Adam's learning rate")

    def _fit(self, graph: CSR, random: np.random.Generator) -> Tensor:
        n, X = graph.shape[0], to_scipy(graph)
        X = X / X.data.mean()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            net = Autoencoder(n, self.hidden, self.dim).float()
        optimizer = torch.optim.Adam(
            net.parameters(), self.lr, weight_decay=self.weight_decay, fused=True
        )
        batches = math.ceil(
            n / (self.batch_size or max(1024, math.ceil(n / MAX_STEPS)))
        )
        with self._progress(self.epochs * n, 'row') as bar, torch.enable_grad():
            for _ in range(self.epochs):
                for batch in np.array_split(random.permutation(n), batches):
                    optimizer.zero_grad()
                    (net.loss(X, batch, self.alpha, self.beta) / len(batch)).backward()
                    optimizer.step()
                    bar.update(len(batch))
        with torch.no_grad():
            return net.encode(from_scipy(X))


class Autoencoder(Module):
    def __init__(self, nodes: int, hidden: int, dim: int) -> None:
        super().__init__()
        self.first = Parameter(torch.randn(nodes, hidden) / math.sqrt(hidden))
        self.first_bias = Parameter(torch.zeros(hidden))
        self.to_code, self.from_code = Linear(hidden, dim), Linear(dim, hidden)
        self.last = Parameter(torch.zeros(nodes, hidden + 1))  # ends with the bias

    def encode(self, rows: CSR) -> Tensor:
        return self.to_code((ops.hop(rows, self.first) + self.first_bias).tanh()).tanh()

    def expand(self, code: Tensor) -> Tensor:
        """h, such that the rebuilt rows are h @ last.T."""
        return torch.nn.functional.pad(self.from_code(code).tanh(), (0, 1), value=1)

    def loss(
        self, X: csr_array, batch: np.ndarray, alpha: float, beta: float
    ) -> Tensor:
        """The terms of the loss that belong to these rows, with all of their edges."""
        rows = X[batch]
        nodes, place = np.unique(np.r_[batch, rows.indices], return_inverse=True)
        codes = self.encode(from_scipy(X[nodes]))
        own, ends = torch.from_numpy(place).split([len(batch), rows.nnz])
        code, edges = codes[own], from_scipy(rows)

        # Σ s_ij ‖y_i − y_j‖², multiplied out so that it is one sparse product.
        links = CSR(edges.rowptr, ends.int(), edges.value, len(nodes))
        squares = codes.square().sum(1)
        first_order = edges.value @ (squares[own][edges.row()] + squares[ends])
        first_order = first_order - 2 * (code * ops.hop(links, codes)).sum()

        # Every cell as if it were a non-edge, by ‖h Wᵀ‖² = ⟨hᵀh, WᵀW⟩; then put the
        # edges right.
        h = self.expand(code)
        everywhere = ((h.t() @ h) * (self.last.t() @ self.last)).sum()
        rebuilt = _AtEntries.apply(edges, h, self.last)
        on_edges = (beta * (rebuilt - edges.value)).square() - rebuilt.square()
        return everywhere + on_edges.sum() + alpha * first_order


class _AtEntries(torch.autograd.Function):
    """(a bᵀ)[i, j] at a matrix's entries."""

    @staticmethod
    def forward(ctx: Any, pattern: CSR, a: Tensor, b: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(a, b)
        parts = zip(pattern.row().split(1024), pattern.col.split(1024))  # stay in cache
        return torch.cat(
            [(a.index_select(0, i) * b.index_select(0, j)).sum(1) for i, j in parts]
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        (a, b), pattern = ctx.saved_tensors, ctx.pattern
        matrix = CSR(pattern.rowptr, pattern.col, grad.contiguous(), pattern.shape[1])
        return None, ops.hop(matrix, b), ops.hop(matrix.t(), a)
