"""What other machines run, timed on this CPU: blocks of points, and Intel's entry."""

import argparse
import ctypes
import os
from functools import partial

import llvmlite.binding
import torch
from threadpoolctl import threadpool_info

from benchmarks.graphs import matrix_of
from benchmarks.harness import Row, measure, publish, race
from pyg_dagnn import ops
from pyg_dagnn.extras.torch_cluster import knn_graph
from pyg_dagnn.internals import OPENMP
from pyg_dagnn.jit import openmp, threads


def by_hand(x: torch.Tensor, clouds: int, k: int) -> torch.Tensor:
    x = x.view(clouds, -1, x.size(1))
    near = torch.cdist(x, x).topk(k + 1, largest=False).indices[..., 1:]
    source = near + x.size(1) * torch.arange(clouds)[:, None, None]
    target = torch.arange(clouds * x.size(1)).repeat_interleave(k)
    return torch.stack([source.flatten(), target])


def points() -> list[Row]:
    os.environ['PYG_DAGNN_PORTABLE'] = '1'
    x, batch = torch.randn(32 * 1024, 64), torch.arange(32).repeat_interleave(1024)
    ms = race(
        {'ours': partial(knn_graph, x, 20, batch), 'hand': partial(by_hand, x, 32, 20)}
    )
    _, peak = measure(partial(knn_graph, torch.randn(100_000, 64), 20))
    del os.environ['PYG_DAGNN_PORTABLE']
    return [
        {
            'Work': '`knn_graph`, 32 clouds of 1,024: time over `cdist` and `topk`',
            'Measured': ms['ours'] / ms['hand'],
        },
        {'Work': 'One cloud of 100,000: MiB added', 'Measured': peak},
    ]


def entries() -> list[Row]:
    """Kernels call an entry that jumps to one of the two, so both run the same code."""
    runtime = ctypes.CDLL(OPENMP)
    if not hasattr(runtime, '__kmpc_fork_call'):
        found = [each['prefix'] for each in threadpool_info()]
        raise SystemExit(f"It needs LLVM's OpenMP, as conda-forge has, not {found}.")
    kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int] * 2)
    chosen = []
    switch = kind(lambda *args: chosen[0](*args))
    llvmlite.binding.add_symbol(
        threads._SYMBOL, ctypes.cast(switch, ctypes.c_void_p).value
    )
    A = matrix_of(torch.randint(100_000, (2, 2_000_000)), 100_000)
    x = torch.randn(100_000, 64)

    def hop(entry: int) -> None:
        chosen[:] = [kind(entry)]
        ops.hop(A, x)

    both = {'kmpc': openmp.by_kmpc(runtime), 'GOMP': openmp.entry(runtime)}
    ms = race({name: partial(hop, entry) for name, entry in both.items()}, rounds=41)
    work = 'A hop on 2 million edges: time by `__kmpc_fork_call` over `GOMP_parallel`'
    return [{'Work': work, 'Measured': ms['kmpc'] / ms['GOMP']}]


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    torch.set_num_threads(2)
    publish('platforms', entries() + points())
