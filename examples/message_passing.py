"""The steps of message passing, one at a time, on a graph of three nodes."""

import torch
from torch import Tensor
from torch_geometric.typing import WITH_TORCH_SPARSE, Adj, SparseTensor
from torch_geometric.utils import degree

from pyg_dagnn import GCNConv

x = torch.tensor([[1.0], [10.0], [100.0]])
edge_index = torch.tensor([[0, 0, 1], [1, 2, 2]])  # 0 -> 1, 0 -> 2, 1 -> 2


def plain(cls: type[GCNConv] = GCNConv, **kwargs: str) -> GCNConv:
    """A layer with W = 1 and no normalisation, so that only the hop shows."""
    conv = cls(1, 1, normalize=False, bias=False, **kwargs)
    torch.nn.init.ones_(conv.lin.weight)
    return conv


# 1. Which steps run, and in which order.
class Verbose(GCNConv):
    def message(self, x_j: Tensor) -> Tensor:
        print('message', end=' -> ')
        return x_j

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        print('aggregate', end=' -> ')
        return super().aggregate(inputs, index, dim_size=dim_size)

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        print('message_and_aggregate', end=' -> ')
        return super().message_and_aggregate(adj_t, x)

    def update(self, inputs: Tensor) -> Tensor:
        print('update')
        return inputs


# A sparse adjacency is transposed: it has a row for each target.
if WITH_TORCH_SPARSE:
    adj_t = SparseTensor.from_edge_index(edge_index.flip(0), sparse_sizes=(3, 3))
else:  # torch's own sparse tensors take the same steps
    adj_t = torch.tensor([[0.0, 0, 0], [1, 0, 0], [1, 1, 0]]).to_sparse()
for name, adj in ('edge_index', edge_index), ('sparse adj_t', adj_t):
    print(name, end=': ')
    plain(Verbose)(x, adj)
print('unwatched:', plain().route(x, edge_index))


# 2. A message of your own. `deg_i` is `deg` at each edge's target.
class DegreeWeighted(GCNConv):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        deg = degree(edge_index[1], x.size(0)).view(-1, 1)
        return self.propagate(edge_index, x=self.lin(x), deg=deg)

    def message(self, x_j: Tensor, deg_i: Tensor) -> Tensor:
        return x_j / deg_i


print('degree-weighted:', plain(DegreeWeighted)(x, edge_index).flatten().tolist())

# 3. Flow and aggregation.
for setting in {'aggr': 'add'}, {'aggr': 'max'}, {'flow': 'target_to_source'}:
    print(f'{setting}:', plain(**setting)(x, edge_index).flatten().tolist())

# 4. A bipartite graph: two targets listen to the three sources.
rectangle = torch.tensor([[1.0, 1, 0], [0, 0, 2]]).to_sparse()
print('bipartite:', plain()(x, rectangle).flatten().tolist())
