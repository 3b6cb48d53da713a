"""What a user would write without this package, each in its best form."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Module
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.harness import replayed
from pyg_dagnn import DAGNNProp, DropoutLinear
from pyg_dagnn.training.presets import Recipe

Product = Callable[[Tensor], Tensor]


def blend(hops: list[Tensor], proj: Module) -> Tensor:
    stack = torch.stack(hops, dim=1)
    return (proj(stack).sigmoid().transpose(1, 2) @ stack).squeeze(1)


class TextbookProp(MessagePassing):
    """`gcn_norm`, `propagate` on `edge_index`, `stack`, gate."""

    def __init__(self, proj: Module, K: int, cached: bool = False) -> None:
        super().__init__()
        self.proj, self.K, self.cached, self.norm = proj, K, cached, None

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        norm = self.norm or gcn_norm(edge_index, num_nodes=x.size(0))
        if self.cached:
            self.norm = norm
        hops = [x]
        for _ in range(self.K):
            hops.append(self.propagate(norm[0], x=hops[-1], weight=norm[1]))
        return blend(hops, self.proj)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight.view(-1, 1) * x_j


class _Prepared(torch.autograd.Function):
    """A sparse product whose backward pass is given the transpose."""

    @staticmethod
    def forward(ctx, matrix: Tensor, transpose: Tensor, x: Tensor) -> Tensor:
        ctx.transpose = transpose
        return matrix @ x

    @staticmethod
    def backward(ctx, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transpose @ grad


def _csr(index: Tensor, value: Tensor, size: tuple[int, int]) -> Tensor:
    """With the int32 indices that MKL and cuSPARSE use, so no call converts them."""
    csr = to_torch_csr_tensor(index, value, size)
    pointers, columns = csr.crow_indices().int(), csr.col_indices().int()
    return torch.sparse_csr_tensor(pointers, columns, csr.values(), size)


def _normalized(edge_index: Tensor, n: int, loops: bool) -> tuple[Tensor, Tensor]:
    """Â and its transpose."""
    index, weight = gcn_norm(edge_index, num_nodes=n, add_self_loops=loops)
    return _csr(index.flip(0), weight, (n, n)), _csr(index, weight, (n, n))


def sparse_products(
    edge_index: Tensor, n: int, loops: bool = True
) -> dict[str, Product]:
    """The peers' products with the normalised adjacency."""
    matrix, transpose = _normalized(edge_index, n, loops)
    products: dict[str, Product] = {
        'torch CSR': lambda x: matrix @ x,
        'torch CSR, transpose prepared': lambda x: _Prepared.apply(
            matrix, transpose, x
        ),
    }
    if WITH_TORCH_SPARSE:
        index, weight = gcn_norm(edge_index, num_nodes=n, add_self_loops=loops)
        adj_t = SparseTensor(index[1], None, index[0], weight, (n, n)).fill_cache_()
        products['torch-sparse'] = lambda x: adj_t @ x
    return products


def horner(matrix: Tensor, x: Tensor, c: list[float]) -> Tensor:
    out = c[-1] * x
    for weight in reversed(c[:-1]):
        out = torch.addmm(x, matrix, out, beta=weight)
    return out


class _Series(torch.autograd.Function):
    """Horner's rule in both directions, with one library call a hop."""

    @staticmethod
    def forward(ctx, matrix: Tensor, transpose: Tensor, x: Tensor, c: list[float]):
        ctx.transpose, ctx.c = transpose, c
        return horner(matrix, x, c)

    @staticmethod
    def backward(ctx, grad: Tensor):
        return None, None, horner(ctx.transpose, grad, ctx.c), None


def sparse_series(edge_index: Tensor, n: int, c: list[float]) -> dict[str, Product]:
    """The peers' ways to the sum of c[k] Â^k x."""

    def loop(product: Product, x: Tensor) -> Tensor:
        out = c[-1] * x
        for weight in reversed(c[:-1]):
            out = torch.add(product(out), x, alpha=weight)
        return out

    matrices = _normalized(edge_index, n, True)
    products = sparse_products(edge_index, n)
    return {name: partial(loop, product) for name, product in products.items()} | {
        'torch CSR, own backward': lambda x: _Series.apply(*matrices, x, c)
    }


def gated_hops(
    product: Product,
    x: Tensor,
    proj: Module,
    K: int,
    stacked: bool,
    index: Tensor | None = None,
) -> Tensor:
    """Stacking makes fewer calls and summing moves less memory; either can win."""
    hops = [x]
    for _ in range(K):
        hops.append(product(hops[-1]))
    if index is not None:  # only the wanted rows get gates
        hops = (
            torch.stack(hops).index_select(1, index)
            if stacked
            else [hop.index_select(0, index) for hop in hops]
        )
        x = hops[0]
    if stacked:
        stack = torch.stack(hops) if index is None else hops
        return (proj(stack).sigmoid() * stack).sum(0)
    out = proj(x).sigmoid() * x
    for hop in hops[1:]:
        out = torch.addcmul(out, proj(hop).sigmoid(), hop)
    return out


def checkpointed_hops(product: Product, x: Tensor, proj: Module, K: int) -> Tensor:
    """Gated hops in about sqrt(K) pieces, each computed again for its gradient."""

    def piece(x: Tensor, out: Tensor, hops: int) -> tuple[Tensor, Tensor]:
        for _ in range(hops):
            x = product(x)
            out = torch.addcmul(out, proj(x).sigmoid(), x)
        return x, out

    out, size = proj(x).sigmoid() * x, math.isqrt(K)
    for done in range(0, K, size):
        x, out = checkpoint(piece, x, out, min(size, K - done), use_reentrant=False)
    return out


class Textbook(Module):
    """DAGNN on dense features."""

    def __init__(self, data: Data, recipe: Recipe) -> None:
        super().__init__()
        classes = int(data.y.max()) + 1
        self.data, self.p, self.K = data, recipe.dropout, recipe.K
        self.lin1 = Linear(data.num_features, recipe.hidden)
        self.lin2 = Linear(recipe.hidden, classes)
        self.prop = TextbookProp(Linear(classes, 1), recipe.K)

    def forward(self) -> Tensor:
        x = self.lin1(F.dropout(self.data.x, self.p, self.training)).relu()
        x = self.lin2(F.dropout(x, self.p, self.training))
        return self.prop(x, self.data.edge_index)

    def rows(self, index: Tensor) -> Tensor:
        return self()[index]


class Expert(Textbook):
    """DAGNN on sparse features and a cached matrix, with both transposes prepared."""

    def __init__(
        self, data: Data, recipe: Recipe, product: Product, stacked: bool
    ) -> None:
        super().__init__(data, recipe)
        self.product, self.stacked = product, stacked
        x = data.x.to_sparse()
        self.x = _csr(x.indices(), x.values(), x.shape)
        self.x_t = _csr(x.indices().flip(0), x.values(), x.shape[::-1])
        self.by_column = x.indices()[1].argsort(stable=True)

    def rows(self, index: Tensor) -> Tensor:
        return self(index)

    def forward(self, index: Tensor | None = None) -> Tensor:
        x, x_t = self.x, self.x_t
        if self.training:
            kept = self._dropout(x.values())
            kept_t = kept.index_select(0, self.by_column)
            x, x_t = (
                torch.sparse_csr_tensor(m.crow_indices(), m.col_indices(), v, m.shape)
                for m, v in ((x, kept), (x_t, kept_t))
            )
        x = _Prepared.apply(x, x_t, self.lin1.weight.t().contiguous()) + self.lin1.bias
        x = self.lin2(self._dropout(x.relu()))
        return gated_hops(self.product, x, self.prop.proj, self.K, self.stacked, index)

    def _dropout(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.p, self.training)


class LayerAlone(Textbook):
    """The textbook with our layer in place of its propagation, and nothing else."""

    def __init__(self, data: Data, recipe: Recipe) -> None:
        super().__init__(data, recipe)
        self.prop = DAGNNProp(self.lin2.out_features, recipe.K, cached=True)


class ThreeLines(LayerAlone):
    """And with sparse features, `DropoutLinear` and `index=`."""

    def __init__(self, data: Data, recipe: Recipe) -> None:
        super().__init__(data, recipe)
        self.x = data.x.to_sparse_csr()
        self.lin1 = DropoutLinear(data.num_features, recipe.hidden, self.p)
        self.lin2 = DropoutLinear(recipe.hidden, self.lin2.out_features, self.p)

    def forward(self, index: Tensor | None = None) -> Tensor:
        x = self.lin2(self.lin1(self.x).relu())
        return self.prop(x, self.data.edge_index, index=index)

    def rows(self, index: Tensor) -> Tensor:
        return self(index)


def epoch_of(
    model: Textbook, recipe: Recipe, replay: bool = False
) -> Callable[[], object]:
    """One training step and one evaluation pass, in a user's own loop."""
    data, config = model.data, recipe.config
    train, val, test = (
        mask.nonzero().squeeze(1)
        for mask in (data.train_mask, data.val_mask, data.test_mask)
    )
    scored, count = torch.cat([val, test]), len(val)
    optimizer = torch.optim.Adam(
        model.parameters(),
        lr=config.lr,
        weight_decay=config.weight_decay,
        fused=isinstance(model, Expert) or None,
        capturable=replay,
    )

    def epoch() -> Tensor:
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(model.rows(train), data.y[train]).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            logits, y = model.rows(scored), data.y[scored]
            right = logits.argmax(1) == y
            loss = F.cross_entropy(logits[:count], y[:count])
            return torch.stack([loss, right[:count].sum(), right[count:].sum()])

    run = replayed(epoch) if replay else epoch
    return lambda: run().tolist()
