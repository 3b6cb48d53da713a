import pytest

from pyg_dagnn.acceleration import features, layers, messages
from pyg_dagnn.ops import nonzeros


@pytest.fixture(autouse=True)
def any_size_gains(monkeypatch):
    """The tests' graphs are small enough to be left to PyG."""
    monkeypatch.setattr(messages, 'MIN_WORK', 0)
    monkeypatch.setattr(layers, 'MIN_SIZE', 0)
    for module in features, nonzeros:
        monkeypatch.setattr(module, 'MIN_SCANNED_SIZE', 1)
