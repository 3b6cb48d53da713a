import pytest

from pyg_dagnn.acceleration import features, layers, record
from pyg_dagnn.acceleration.overrides import bernoulli
from pyg_dagnn.dispatch import routing
from pyg_dagnn.ops import messages, nonzeros


@pytest.fixture(autouse=True)
def any_size_gains(request, monkeypatch):
    """The tests' graphs are small enough to be left to PyG, but for `real_sizes`."""
    if not request.node.get_closest_marker('real_sizes'):
        monkeypatch.setattr(routing, 'MIN_WORK', 0)
        monkeypatch.setattr(layers, 'MIN_SIZE', 0)
        monkeypatch.setattr(features, 'MIN_DRAWS', 1)
        monkeypatch.setattr(bernoulli, 'MIN_DRAWS', 1)
        monkeypatch.setattr(nonzeros, 'MIN_SCANNED_SIZE', 1)
        monkeypatch.setattr(messages, 'BLOCK_SIZE', 100)
        monkeypatch.setattr(messages, 'MIN_SIZE', 0)
        monkeypatch.setattr(routing, 'MIN_NEW_WORK', 0)


@pytest.fixture
def kernels(monkeypatch):
    """Layers compile at their first call."""
    monkeypatch.setattr(record, 'EARNING', 0)
