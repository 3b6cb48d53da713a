"""Our extras beside the real ones, which need the older torch of `PYG_DAGNN_ORACLE`."""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from subprocess import PIPE, Popen

import torch

from benchmarks import extras_work
from benchmarks.harness import Row

ROUNDS = 9
REST = 0.25  # seconds, for the other process's threads to stop spinning


def turn(runner: 'Popen[str]') -> float:
    time.sleep(REST)
    print(file=runner.stdin, flush=True)
    return float(runner.stdout.readline())


def race(name: str, device: str) -> Iterator[Row]:
    pythons = {'ours': sys.executable, 'no extras': sys.executable}
    if name in extras_work.AGAINST_REAL:
        if not (oracle := os.environ.get('PYG_DAGNN_ORACLE')):
            raise SystemExit('Set PYG_DAGNN_ORACLE, as CONTRIBUTING.md describes.')
        pythons = {'ours': sys.executable, 'the real one': oracle}
    command = ['-m', extras_work.__name__, name, str(torch.get_num_threads())]
    turns: dict[str, list[float]] = {label: [] for label in pythons}
    with ExitStack() as stack:
        start = partial(Popen, stdin=PIPE, stdout=PIPE, text=True)
        runners = {}
        for label, python in pythons.items():  # one by one, as PyG may write data sets
            runners[label] = stack.enter_context(start([python, *command, label]))
            turn(runners[label])
        for _ in range(ROUNDS):
            for label, runner in runners.items():
                turns[label].append(turn(runner))
    for label, times in turns.items():
        yield {'contender': label, 'ms': statistics.median(times), 'MiB': ''}


WORK = {
    name: partial(race, name)
    for name in extras_work.AGAINST_REAL | extras_work.AGAINST_NONE
}
