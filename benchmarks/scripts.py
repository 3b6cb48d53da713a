"""Unchanged scripts, under `python` and under `pyg-dagnn run`."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from itertools import groupby, product

from benchmarks.harness import ROOT, Row, publish, resume

# Plain PyG cannot run two of them at all, so there it gets our extras too.
WITH_EXTRAS = (
    'import runpy, sys, pyg_dagnn; pyg_dagnn.extras.install(); del sys.argv[0]; '
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
SCRIPTS = {
    'molecules.py': 'examples/pyg/molecules.py --seed {seed} --root {data}',
    'sampling.py': 'examples/pyg/sampling.py --seed {seed} --root {data}',
    'point_cloud.py': 'examples/pyg/point_cloud.py --seed {seed}',
    'knowledge_graph.py': 'examples/pyg/knowledge_graph.py --seed {seed} --root {data}',
    'GCN on 34 nodes': 'benchmarks/tiny_script.py GCN whole',
    'GIN on 34 nodes, from a loader': 'benchmarks/tiny_script.py GIN loader',
}
SEEDS = 3


def one_run(script: str, seed: int, way: str) -> Row:
    """Start-up ends with the first epoch."""
    start = ['-m', 'pyg_dagnn', 'run'] if way == 'run' else []
    if way == 'python' and script in ('sampling.py', 'point_cloud.py'):
        start = ['-c', WITH_EXTRAS]
    values = {'seed': seed, 'data': os.environ['PYG_DAGNN_DATA']}
    words = [word.format(**values) for word in SCRIPTS[script].split()]
    command, env = (
        [sys.executable, *start, *words],
        os.environ | {'PYTHONUNBUFFERED': '1'},
    )
    began = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, cwd=ROOT, env=env
    ) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout]
    if process.returncode:
        raise SystemExit(f'{script} failed.')
    (first, _), (last, line) = lines[0], lines[-1]
    return {
        'first': first - began,
        'rest': last - first,
        'score': float(line.split()[-1]),
    }


def summary(script: str, rows: list[Row]) -> Row:
    def both(column: str, average=statistics.median) -> list[float]:
        ways = ('python', 'run')
        return [average(float(r[column]) for r in rows if r['way'] == w) for w in ways]

    plain, ours = both('rest')
    return {
        'Script': script,
        'Speed': f'{plain / ours:.2f}×',
        'Later epochs, s': f'{plain:.1f} / {ours:.1f}',
        'To the end of the first, s': '{:.1f} / {:.1f}'.format(*both('first')),
        'Accuracy': '{:.1%} / {:.1%}'.format(*both('score', statistics.fmean)),
    }


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    runs = product(SCRIPTS, range(SEEDS), ('python', 'run'))
    jobs = [dict(zip(('script', 'seed', 'way'), run)) for run in runs]
    groups = groupby(resume('scripts', jobs, one_run), lambda row: row['script'])
    publish('scripts', [summary(script, list(rows)) for script, rows in groups])
