"""Timing, memory, and the results' way into CSV files and the docs."""

import csv
import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from pyg_dagnn.training.replay import Replay
from pyg_dagnn.training.runs import side_by_side

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / 'benchmarks' / 'results'
SLOW = 4

Row = dict[str, Any]
Work = Callable[[], object]


def seconds(work: Work) -> float:
    on_gpu = torch.cuda.is_initialized()
    if on_gpu:
        torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    if on_gpu:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(
    contenders: dict[str, Work], rounds: int = 7, turn: float = 0.1, warm: bool = False
) -> dict[str, float]:
    """Median milliseconds a call, after warm-up, from turns taken in rotation.

    Rotation spreads a noisy machine's slow spells over all contenders. A turn lasts
    `turn` seconds or one call, so that short calls run warm, as they do in training.
    Contenders that are `warm` have run before, and one of them whose call takes over
    `SLOW` seconds gets a single turn.
    """
    for work in () if warm else contenders.values():
        work()
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            if warm and turns[name] and turns[name][0] > SLOW:
                continue
            times = [seconds(work)]
            while sum(times) < turn:
                times.append(seconds(work))
            turns[name].append(statistics.median(times))
    return {name: 1e3 * statistics.median(times) for name, times in turns.items()}


def resident_mib() -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or a call could reuse freed memory unseen
    return _status_mib('VmRSS')


def _status_mib(field: str) -> float:
    status = Path('/proc/self/status').read_text()
    return int(re.search(rf'{field}:\s*(\d+)', status)[1]) / 1024


def measure(work: Work) -> tuple[float, float]:
    """A call's seconds, and how many MiB it adds to resident memory. Needs Linux."""
    before = resident_mib()
    Path('/proc/self/clear_refs').write_text('5')  # resets the high-water mark
    return seconds(work), max(_status_mib('VmHWM') - before, 0.0)


def peak_mib(work: Work, device: str) -> float:
    if device == 'cpu':
        return measure(work)[1]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def read(name: str) -> list[Row]:
    path = RESULTS / f'{name}.csv'
    if not path.exists():
        return []
    with path.open(newline='') as file:
        return list(csv.DictReader(file))


def write(name: str, rows: list[Row]) -> None:
    """Replace a results file in one step, so an interruption loses nothing."""
    RESULTS.mkdir(exist_ok=True)
    partial = RESULTS / f'{name}.partial'
    with partial.open('w', newline='') as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator='\n')
        writer.writeheader()
        writer.writerows(
            {key: _short(value) for key, value in row.items()} for row in rows
        )
    partial.replace(RESULTS / f'{name}.csv')


def resume(
    name: str, jobs: Iterable[Row], run: Callable[..., Row], together: bool = False
) -> list[Row]:
    """Each job's row: read back if it was saved, or else run and saved at once.

    Jobs that time nothing may run `together`, one on each core.
    """

    def find(job: Row) -> Row | None:
        return next((row for row in saved if _texts(job).items() <= row.items()), None)

    saved, jobs = read(name), list(jobs)
    missing = [job for job in jobs if find(job) is None]
    results = (side_by_side if together else map)(lambda job: run(**job), missing)
    for job, result in zip(missing, results, strict=True):
        saved.append(_texts(job | result))
        print(*saved[-1].values(), flush=True)
        write(name, saved)
    return [find(job) for job in jobs]


def _texts(row: Row) -> Row:
    return {column: str(_short(value)) for column, value in row.items()}


def replayed(work: Work) -> Work:
    """`work` as a CUDA graph. It must not read anything back from the GPU."""
    return Replay(work, torch.device('cuda'))


def publish(name: str, rows: list[Row]) -> None:
    """Print a table, and put it between its two markers in the docs."""
    lines = [list(rows[0]), ['---'] * len(rows[0]), *(row.values() for row in rows)]
    table = '\n'.join(f'| {" | ".join(map(_cell, line))} |' for line in lines)
    print(f'\n{table}\n', flush=True)
    start, end = f'<!-- {name} -->', f'<!-- /{name} -->'
    for page in (ROOT / 'docs').glob('*.md'):
        before, found, rest = page.read_text().partition(start)
        if found:
            page.write_text(f'{before}{start}\n{table}\n{end}{rest.partition(end)[2]}')


def _short(value: Any) -> Any:
    return f'{value:.5g}' if isinstance(value, float) else value


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f'{value:,.0f}' if value >= 100 else f'{value:.3g}'
