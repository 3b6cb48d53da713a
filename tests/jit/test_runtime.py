"""The kernels beside threads, forks, old processors and read-only installs."""

import ctypes.util
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from torch.testing import assert_close

from pyg_dagnn import ops
from pyg_dagnn.graph import CSR
from pyg_dagnn.internals import OPENMP
from pyg_dagnn.jit.compiler import kernel
from pyg_dagnn.jit.threads import thread_count
from tests.oracle import build

needs_fork = pytest.mark.skipif(not hasattr(os, 'fork'), reason='needs fork')


@pytest.fixture
def call(kind, set_threads):
    """A call that is large enough to run on several threads."""
    set_threads(2)
    layer, x, index = (
        build(kind, 40).float(),
        torch.randn(2000, 40),
        torch.randint(2000, (2, 20_000)),
    )
    return lambda *_: layer(x, index).detach()


def run_python(code, **env):
    command = [sys.executable, '-c', code]
    subprocess.run(command, env={**os.environ, **env}, check=True, timeout=300)


def test_large_work_follows_torchs_thread_count(set_threads):
    for threads in 1, 3:
        set_threads(threads)
        assert (thread_count(10**9), thread_count(10)) == (threads, 1)


def test_kernels_run_through_intels_entry():
    """In its own process, and on LLVM's runtime if torch has GNU's."""
    runtime = OPENMP
    if not hasattr(ctypes.CDLL(runtime), '__kmpc_fork_call'):
        runtime = ctypes.util.find_library('omp') or pytest.skip('needs libomp')
    run_python(f"""
import ctypes, threading, llvmlite.binding, torch
from pyg_dagnn.jit import openmp, threads
entry = openmp.by_kmpc(ctypes.CDLL({runtime!r}))
work, team = ctypes.CFUNCTYPE(None, ctypes.c_void_p), []
parallel = ctypes.CFUNCTYPE(None, work, ctypes.c_void_p, ctypes.c_int, ctypes.c_int)
parallel(entry)(work(lambda data: team.append((threading.get_ident(), data))), 7, 3, 0)
assert len(set(team)) == 3 and all(data == 7 for _, data in team)

llvmlite.binding.add_symbol(threads._SYMBOL, entry)
from pyg_dagnn import graph, ops
torch.set_num_threads(2)
A, x = torch.randint(9, (500, 500)).float(), torch.randint(9, (500, 40)).float()
assert ops.hop(graph.CSR.from_tensor(A, A.dtype), x).equal(A @ x)
""")


def test_two_python_threads(call):
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(call, range(8))), [call()] * 8)


@needs_fork
def test_a_forked_data_loader_worker(call):
    want = call()
    loader = torch.utils.data.DataLoader(
        range(2),
        collate_fn=call,
        num_workers=1,
        multiprocessing_context='fork',
        timeout=60,
    )
    assert_close(list(loader), [want] * 2)


@needs_fork
def test_a_plain_fork_after_a_parallel_kernel(set_threads):
    set_threads(2)
    matrix = CSR.from_entries(
        *torch.randint(500, (2, 20_000)), None, (500, 500), torch.float32
    )
    x = torch.randn(500, 40)
    want = ops.hop(matrix, x).numpy()
    child = multiprocessing.get_context('fork').Process(
        target=lambda: os._exit(int((ops.hop(matrix, x).numpy() != want).any())),
        daemon=True,
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@needs_fork
def test_a_light_first_import_in_a_forked_child():
    run_python("""
import os, signal, sys, torch, torch_geometric
torch.set_num_threads(2)
torch.ones(10**6).sum()  # starts OpenMP's threads
if pid := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
signal.alarm(100)
before = set(sys.modules)
from pyg_dagnn import GCNConv
from pyg_dagnn.jit.threads import thread_count
from pyg_dagnn.ops.cpu.hop_kernels import product
assert not {'pandas', 'matplotlib', 'sklearn', 'triton'} & (set(sys.modules) - before)
assert not product.signatures and thread_count(10**9) == 1
""")


@needs_fork
def test_a_worker_knows_without_proc_that_it_was_forked():
    run_python("""
import multiprocessing, os, pathlib, sys, torch
torch.set_num_threads(2)
def without_proc(path, read=pathlib.Path.read_bytes):
    return read(path / 'missing' if 'proc' in path.parts else path)
pathlib.Path.read_bytes = without_proc
def count():
    from pyg_dagnn.jit.threads import thread_count
    os._exit(10 + thread_count(10**9))
worker = multiprocessing.get_context('fork').Process(target=count)
worker.start(), worker.join()
assert worker.exitcode == 11
import pyg_dagnn.internals
assert os.waitstatus_to_exitcode(os.waitpid(os.fork() or count(), 0)[1]) == 11
""")


def test_without_the_compiler_a_kernel_says_so(monkeypatch):
    monkeypatch.setattr(numba.config, 'DISABLE_JIT', 1)
    with pytest.raises(ValueError, match='Unset NUMBA_DISABLE_JIT'):
        kernel(lambda: None)()


def test_no_writable_folder_and_no_vector_extensions(pytestconfig):
    code = f"""
import sys, numba.core.caching, torch
def refuse(self): raise PermissionError  # file modes would not stop root
numba.core.caching._CacheLocator.ensure_cache_path = refuse
sys.path.insert(0, {str(pytestconfig.rootpath)!r})
from tests.ops import test_dropout, test_hops
torch.manual_seed(0)
test_hops.test_gated_hops_in_float32('cpu', 40)
test_hops.test_float32_gate_is_accurate_over_its_whole_range('cpu')
test_dropout.test_fused_mlp_drops_what_its_steps_drop()
from pyg_dagnn.ops.cpu.hop_kernels import blend
assert blend.signatures and blend.stats.cache_path is None
"""
    run_python(code, NUMBA_CPU_NAME='generic')
