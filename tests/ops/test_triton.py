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
