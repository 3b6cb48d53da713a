"""One hop against the bare sparse products of other libraries, on real graphs.

MKL and GraphBLAS need `pip install sparse-dot-mkl mkl python-graphblas`. Each rival
gets the normalised matrix, and x, in its own form ahead of time.
"""

import argparse
import importlib.util
import os
from itertools import groupby, product
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from benchmarks import graphs, layers
from benchmarks.harness import Row, Work, publish, race, resume
from pyg_dagnn import ops

GRAPHS = ('Cora', 'PubMed', 'Physics', 'Computers', 'cnr-2000', 'cnr-2000, shuffled')
WIDTHS = (3, 7, 16, 64, 256)
RIVALS = ('SciPy', 'torch CSR', 'MKL', 'GraphBLAS')


def real_graph(name: str) -> tuple[Tensor, int]:
    root = Path(os.environ['PYG_DAGNN_DATA'])
    if name.startswith('cnr-2000'):
        A = scipy.sparse.load_npz(root / 'cnr-2000' / 'adjacency.npz').tocoo()
        index, n = torch.from_numpy(np.stack([A.row, A.col])).long(), A.shape[0]
        order = torch.randperm(n, generator=torch.Generator().manual_seed(0))
        return order[index] if 'shuffled' in name else index, n
    return layers.graph(name, 'cpu')


def contenders(name: str, channels: int) -> dict[str, Work]:
    index, n = real_graph(name)
    ours, x = graphs.matrix_of(index, n), torch.randn(n, channels)
    arrays = (ours.value.numpy(), ours.col.numpy(), ours.rowptr.int().numpy())
    A, numbers = scipy.sparse.csr_matrix(arrays, (n, n)).sorted_indices(), x.numpy()
    csr = torch.sparse_csr_tensor(*map(torch.from_numpy, (A.indptr, A.indices, A.data)))
    works = {
        'ours': lambda: ops.hop(ours, x),
        'SciPy': lambda: A @ numbers,
        'torch CSR': lambda: csr @ x,
    }
    if importlib.util.find_spec('sparse_dot_mkl'):
        from sparse_dot_mkl import dot_product_mkl

        works['MKL'] = lambda: dot_product_mkl(A, numbers)
    want = works['ours']().numpy()
    for label, work in works.items():
        assert np.allclose(np.asarray(work()), want, atol=1e-3), f'{label} disagrees'
    if importlib.util.find_spec('graphblas'):
        import graphblas as gb

        gb.ss.config['nthreads'] = torch.get_num_threads()
        G, X = gb.io.from_scipy_sparse(A), gb.Matrix.from_dense(numbers)

        def graphblas():  # adding into a full matrix takes its quickest method
            out = gb.Matrix.from_scalar(0, n, channels, dtype='FP32')
            out(gb.binary.plus) << G @ X
            return out.wait()

        works['GraphBLAS'] = graphblas
        assert np.allclose(graphblas().to_dense(), want, atol=1e-3)
    return works


def run(graph: str, channels: int) -> Row:
    ms = race(contenders(graph, channels), rounds=5, turn=0.05)
    return {name: ms.get(name, '') for name in ('ours', *RIVALS)}


def against_the_best(row: Row) -> str:
    ms, name = min((float(row[name]), name) for name in RIVALS if row[name])
    return f'{ms / float(row["ours"]):.2f}× {name}'


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    torch.set_num_threads(2)
    jobs = [{'graph': g, 'channels': c} for g, c in product(GRAPHS, WIDTHS)]
    table = [
        {'Graph': name} | {f'C = {r["channels"]}': against_the_best(r) for r in rows}
        for name, rows in groupby(
            resume('bare-products', jobs, run), lambda r: r['graph']
        )
    ]
    publish('bare-products', table)
