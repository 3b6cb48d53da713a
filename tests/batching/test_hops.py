import pytest
import torch
from torch.testing import assert_close
from torch_geometric import transforms
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv, SAGEConv

from pyg_dagnn import hops


def sampled(**options):
    data = Data(torch.randn(300, 4), torch.randint(300, (2, 2000)))
    return next(iter(NeighborLoader(data, [4, 3, 2], batch_size=5, **options)))


@pytest.mark.parametrize('options', [{}, {'disjoint': True}, {'replace': True}])
def test_the_seeds_get_what_the_whole_batch_gives_them(options):
    batch, convs = sampled(**options), [SAGEConv(4, 4) for _ in range(3)]
    x = whole = batch.x
    for conv, (edge_index, size) in zip(convs, hops(batch), strict=True):
        assert (
            len(x) == size[0] and edge_index.data_ptr() == batch.edge_index.data_ptr()
        )
        x, whole = conv((x, x[: size[1]]), edge_index), conv(whole, batch.edge_index)
    assert_close(x, whole[:5])


def test_so_do_those_of_a_heterogeneous_batch():
    data = HeteroData(a={'x': torch.randn(90, 4)}, b={'x': torch.randn(50, 4)})
    for source, target in 'ab', 'ba', 'aa':
        data[source, 'to', target].edge_index = torch.randint(50, (2, 200))
    batch = next(iter(NeighborLoader(data, [3, 2, 2], 'a', batch_size=5)))
    x = whole = batch.x_dict
    for edge_index, size in hops(batch):
        conv = HeteroConv({kind: SAGEConv(4, 4) for kind in data.edge_types})
        x = conv({k: (x[k[0]], x[k[2]][: size[k][1]]) for k in size}, edge_index)
        whole = conv(whole, batch.edge_index_dict)
    assert_close(x['a'], whole['a'][:5])


@pytest.mark.parametrize(
    'options',
    [
        {'subgraph_type': 'induced'},
        {'subgraph_type': 'bidirectional'},
        {'transform': transforms.AddSelfLoops()},
        {
            'transform': lambda batch: batch.update(
                {'edge_index': batch.edge_index.flip(1)}
            )
        },
        {'transform': lambda batch: batch.sort()},
    ],
)
def test_edges_in_another_order_are_refused(options):
    with pytest.raises(ValueError, match='order of their hops'):
        hops(sampled(**options))
