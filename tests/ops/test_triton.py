import importlib.util
import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(not importlib.util.find_spec('triton'), reason='needs Triton')
@pytest.mark.parametrize('check', ['interpret', 'compile_for_sm90'])
def test_kernels_without_a_gpu(check, pytestconfig):
    env = {**os.environ, 'TRITON_INTERPRET': str(int(check == 'interpret'))}
    command = [sys.executable, '-m', 'tests.ops.triton_checks', check]
    subprocess.run(command, env=env, cwd=pytestconfig.rootpath, check=True)


@pytest.mark.skipif(not importlib.util.find_spec('triton'), reason='needs Triton')
def test_a_toolchain_that_cannot_build_costs_one_warning(monkeypatch):
    from pyg_dagnn.ops import backend, gpu

    def fail(*_):
        raise subprocess.CalledProcessError(1, 'gcc')

    monkeypatch.setattr('torch.cuda.get_device_capability', lambda _: (9, 0))
    monkeypatch.setattr(gpu, 'product', fail)
    with pytest.warns(UserWarning, match='Python.h') as warnings:
        assert not any(backend.can_run_triton('cpu') for _ in range(2))
    assert len(warnings) == 1
