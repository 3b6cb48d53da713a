import pytest
import torch

from pyg_dagnn import cost
from pyg_dagnn.acceleration import overrides
from pyg_dagnn.ops import messages
from pyg_dagnn.ops.cpu import elementwise

# The real torch-sparse is tested on a torch below our bound, which takes no overrides.
if not hasattr(torch.library, 'get_kernel'):
    overrides.OVERRIDES.clear()

ANY_SIZE = (cost.CALL, cost.DRAWS, cost.SCAN, cost.PLAN, cost.SORT, cost.BLOCKS)
ANY_SIZE += (cost.EDGE_ATTENTION,)


@pytest.fixture(autouse=True)
def any_size_gains(request, monkeypatch):
    """The tests' graphs are small enough to be left to PyG, but for `real_sizes`."""
    if not request.node.get_closest_marker('real_sizes'):
        for route in ANY_SIZE:
            monkeypatch.setattr(route, 'least', 0)
        monkeypatch.setattr(messages, 'BLOCK_SIZE', 100)


@pytest.fixture(autouse=True)
def empty_disk(monkeypatch):
    """No route may depend on what other tests have compiled."""
    monkeypatch.setattr(elementwise, 'is_on_disk', lambda *_: False)


@pytest.fixture
def kernels(monkeypatch):
    """Layers compile at their first call."""
    monkeypatch.setattr(cost.COMPILE, 'least', 0)
