"""Against the real packages, which need an older torch, and so another interpreter."""

import os
import subprocess
import sys
from importlib import import_module

import pytest
import torch
from torch.testing import assert_close

from tests.extras import cases

ORACLE = os.environ.get('PYG_DAGNN_ORACLE')
pytestmark = pytest.mark.skipif(
    not ORACLE,
    reason='needs the real extras: set PYG_DAGNN_ORACLE (see CONTRIBUTING.md)',
)


@pytest.fixture(scope='module')
def real(tmp_path_factory):
    path = tmp_path_factory.mktemp('oracle') / 'answers.pt'
    subprocess.run([ORACLE, cases.__file__, path], check=True)
    return torch.load(path, weights_only=False)


def assert_same(got, want):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, str):
        assert got == want
    else:
        assert_close(got, want)


@pytest.mark.parametrize('name', cases.CASES)
def test_the_answer_is_the_real_one(name, real):
    want = real['answers'][name]
    assert not isinstance(want, Exception), want
    assert_same(cases.answer(name), want)


def test_every_module_and_name_imports(real):
    assert len(real['names']) > 55
    missing = []
    for path, names in real['names'].items():
        module, _, cls = path.partition(':')
        owner = getattr(import_module(module), cls) if cls else import_module(module)
        missing += [f'{path} {name}' for name in names if not hasattr(owner, name)]
    assert not missing


@pytest.mark.parametrize('package', cases.PACKAGES)
def test_a_star_imports_the_same_names(package, real):
    assert sorted(sys.modules[package].__all__) == sorted(real['stars'][package])


def test_each_loads_the_others_pickle(real, tmp_path):
    A, x = real['pickle'], torch.randn(6, 2, dtype=torch.float64)
    assert_close(A.t() @ x, A.to_dense().t() @ x)
    torch.save((A.t(), x, A.t() @ x), tmp_path / 'ours.pt')
    code = 'A, x, y = torch.load("ours.pt", weights_only=False)'
    code += '; assert (A @ x).allclose(y)'
    subprocess.run([ORACLE, '-c', f'import torch; {code}'], check=True, cwd=tmp_path)
