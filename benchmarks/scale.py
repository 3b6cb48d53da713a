"""Growth with size, a hub, bandwidth, start-up, a huge graph and a large file."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks import graphs, layers
from benchmarks.harness import Row, measure, publish, race, resident_mib, write
from pyg_dagnn import DAGNN, DAGNNProp, TrainConfig, fit, ops
from pyg_dagnn.data import read_graph
from pyg_dagnn.graph import CSR
from pyg_dagnn.ops.cpu.schedule import schedule

_START_UP = """
import json, time, torch, torch_geometric.nn
marks = [time.perf_counter()]
from pyg_dagnn import DAGNNProp, GCNConv, fit
marks.append(time.perf_counter())
for layer in DAGNNProp(7, 10), GCNConv(7, 64):
    x = torch.ones(2, 7, requires_grad=True)
    layer(x, torch.tensor([[0], [1]])).sum().backward()
    marks.append(time.perf_counter())
print(json.dumps([b - a for a, b in zip(marks, marks[1:])]))
"""


def growth() -> Iterator[Row]:
    def cost(size: int = 1, channels: int = 40, K: int = 16, **how: bool) -> str:
        n, edges = (size * count for count in graphs.ARXIV)
        index, x = graphs.heavy_tailed(n, edges), torch.randn(n, channels)
        prop = DAGNNProp(
            channels, K, cached=True, recompute=how.get('recompute', False)
        )

        def work() -> None:
            with torch.set_grad_enabled(how.get('grad', True)):
                out = prop(x, index)
            if out.requires_grad:
                torch.autograd.grad(out, [x, *prop.parameters()], out)

        x.requires_grad_()
        prop.K = 1
        work()  # compiles, and prepares the graph
        prop.K = K
        return '{:.2f} s, {:,.0f} MiB'.format(*measure(work))

    costs = {
        'Nodes and edges': lambda times: cost(size=times),
        'Channels': lambda times: cost(channels=40 * times),
        'K': lambda times: cost(K=16 * times),
        'K, recompute': lambda times: cost(K=16 * times, recompute=True),
        'K, no_grad': lambda times: cost(K=16 * times, grad=False),
    }
    for name, at in costs.items():
        yield {'What grows': name} | {f'{times}×': at(times) for times in (1, 3, 10)}


def hub() -> Iterator[Row]:
    n = 1_000_001
    row, col = torch.zeros(n - 1, dtype=torch.long), torch.randperm(n - 1) + 1
    work = partial(
        ops.hop,
        CSR.from_entries(row, col, None, (1, n), torch.float32),
        torch.randn(n, 40),
    )
    ms = race({t: lambda t=t: (torch.set_num_threads(t), work()) for t in (1, 2)})
    yield {'1 thread, ms': ms[1], '2 threads, ms': ms[2], 'Speed-up': ms[1] / ms[2]}


def bandwidth() -> Iterator[Row]:
    index, n = layers.graph('large', 'cpu')
    matrix, x = graphs.matrix_of(index, n), torch.randn(n, 40)
    source, target = torch.rand(2, 1 << 27)
    ms = race(
        {'hop': partial(ops.hop, matrix, x), 'copy': partial(target.copy_, source)}
    )
    # Each entry reads a column, a value and a row of x; each row is written once.
    moved = {
        'hop': len(matrix.col) * (8 + 160) + n * (12 + 160),
        'copy': 2 * source.nbytes,
    }
    for name, label in ('hop', 'One hop'), ('copy', 'A copy of 512 MiB'):
        yield {'Work': label, 'ms': ms[name], 'GB/s': moved[name] / ms[name] / 1e6}


def preparation() -> Iterator[Row]:
    def ours(index: torch.Tensor, n: int) -> None:
        matrix = graphs.matrix_of(index, n)
        schedule(matrix), schedule(matrix.t())

    def peer(index: torch.Tensor, n: int) -> None:
        index, weight = gcn_norm(index, num_nodes=n)
        for ends in index, index.flip(0):
            to_torch_csr_tensor(ends, weight, n)

    for name in 'Cora', 'PubMed', 'large':
        works = {
            'Ours, ms': ours,
            'gcn_norm and two torch CSR, ms': peer,
            'gcn_norm alone, ms': lambda i, n: gcn_norm(i, num_nodes=n),
        }
        graph = layers.graph(name, 'cpu')
        yield {'Graph': name} | race(
            {k: partial(f, *graph) for k, f in works.items()}, 3
        )


def start_up() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for state in 'cold', 'warm':
            env = os.environ | {'NUMBA_CACHE_DIR': cache}
            times = json.loads(
                subprocess.check_output([sys.executable, '-c', _START_UP], env=env)
            )
            steps = ('Import after PyG, s', 'First DAGNNProp, s', 'Then GCNConv, s')
            yield {'Cache': state} | dict(zip(steps, times))


def products() -> Iterator[Row]:
    n, before = graphs.PRODUCTS[0], resident_mib()
    marks = []

    def work() -> None:
        part = torch.rand(n)
        data = Data(
            torch.randn(n, 100),
            graphs.heavy_tailed(*graphs.PRODUCTS),
            y=torch.randint(47, (n,)),
        )
        data.train_mask, data.val_mask, data.test_mask = (
            part < 0.08,
            part > 0.98,
            (part - 0.5).abs() < 0.4,
        )
        model = DAGNN(100, 64, 47, K=10, cached=True, recompute=True)
        fit(
            model,
            data,
            TrainConfig(epochs=3),
            on_epoch=lambda _: marks.append(time.perf_counter()),
        )

    total, peak = measure(work)
    yield {
        'Whole run, s': total,
        'Last epoch, s': marks[-1] - marks[-2],
        'Peak of the process, GiB': (before + peak) / 1024,
    }


def large_file() -> Iterator[Row]:
    random, n = np.random.default_rng(0), 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        edges, nodes = Path(folder, 'edges.csv'), Path(folder, 'nodes.csv')
        nodes.write_text(
            'id,x,label\n' + ''.join(f'n{i},{i % 97},c{i % 7}\n' for i in range(n))
        )
        with edges.open('w') as file:
            file.write('source,target,weight\n')
            for _ in range(100):
                rows = random.integers(n, size=(100_000, 2)).tolist()
                file.writelines(f'n{u},n{v},{(u + v) % 9}.5\n' for u, v in rows)

        def bare(*paths: Path) -> None:
            table, *_ = (pyarrow.csv.read_csv(path) for path in paths)
            pa.chunked_array(table[0].chunks + table[1].chunks).dictionary_encode()

        cases = {'With a node table': (edges, nodes), 'Edges alone': (edges,)}
        for name, paths in cases.items():
            pa.default_memory_pool().release_unused()
            before, ours = resident_mib(), partial(read_graph, *paths)
            peak = measure(ours)[1]
            ms = race({'ours': ours, 'bare': partial(bare, *paths)}, 3)
            yield {
                'Files': name,
                's': ms['ours'] / 1e3,
                "Times pyarrow's": ms['ours'] / ms['bare'],
                'Peak of the process, GiB': (before + peak) / 1024,
            }


PARTS = {
    f.__name__: f
    for f in (start_up, preparation, bandwidth, hub, growth, large_file, products)
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', nargs='+', choices=PARTS, default=PARTS)
    for name in parser.parse_args(arguments).only:
        torch.set_num_threads(2)
        rows = list(PARTS[name]())
        write(f'scale-{name}', rows)
        publish(name, rows)
