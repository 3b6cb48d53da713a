import gc
import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from pyg_dagnn import DAGNNProp, GCNConv, GPRProp
from tests import SUPPLIED
from tests.oracle import EQUATIONS

settings.register_profile(
    'seeded',
    derandomize=True,
    deadline=None,
    max_examples=15,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile('seeded')


def pytest_configure():
    if os.environ.get('PYG_DAGNN_REQUIRE_SPARSE') and 'torch_sparse' in SUPPLIED:
        raise pytest.UsageError('the real torch-sparse is required here')


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of torch, and all of the tests


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=EQUATIONS)
def cls(request):
    """Each layer in turn."""
    return request.param


@pytest.fixture(params=[GCNConv, GPRProp, DAGNNProp])
def kind(request):
    """One layer for each operator, for slow tests of what the layers share."""
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def data_root():
    if not os.environ.get('PYG_DAGNN_DATA'):
        pytest.skip('needs real data: set PYG_DAGNN_DATA (see CONTRIBUTING.md)')
    return Path(os.environ['PYG_DAGNN_DATA'])


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, and return its JSON or else its text."""
    from pyg_dagnn.cli import main

    monkeypatch.chdir(tmp_path)

    def run(command):
        try:
            code = main(command.split())
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        if code:
            assert len(err.splitlines()) == 1
            return f'exit {code}: {err}'
        return json.loads(out) if '--json' in command else out

    return run
