"""For `pyg-dagnn run`: spawned workers sample, and kernels run on two threads."""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

import pyg_dagnn
from pyg_dagnn.jit.threads import thread_count

if __name__ == '__main__':
    torch.manual_seed(0)
    torch.set_num_threads(2)
    assert thread_count(10**9) == 2, "torch's OpenMP was not found"

    data = Data(torch.randn(4000, 32), torch.randint(4000, (2, 80_000)))
    options = {'num_workers': 2, 'multiprocessing_context': 'spawn'}
    model, plain = GraphSAGE(32, 64, 2), GraphSAGE(32, 64, 2)
    plain.load_state_dict(model.state_dict())
    pyg_dagnn.accelerate(plain, False)
    for batch in NeighborLoader(data, [20, 20], batch_size=2000, **options):
        outs = [each(batch.x, batch.edge_index) for each in (model, plain)]
        torch.testing.assert_close(*outs)
        for out in outs:
            out.square().mean().backward()
    for ours, theirs in zip(model.parameters(), plain.parameters()):
        torch.testing.assert_close(ours.grad, theirs.grad)
    assert pyg_dagnn.routes(model)['convs.0'].name == 'fused'
