"""Independent runs side by side, one on each core."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import torch
from torch_geometric.data import Data
from tqdm import tqdm

Job = TypeVar('Job')
Result = TypeVar('Result')

MAX_SMALL = 250_000  # nodes and edges. Up to here, a second thread gains a run little
_run: Any = None  # in a worker


class Meter(tqdm):
    """One progress bar for the epochs of all runs, whichever process makes them."""

    def __init__(self, name: str, epochs: int) -> None:
        super().__init__(
            desc=name, total=epochs, unit='epoch', disable=None, leave=False
        )
        self._done, self._parent = multiprocessing.RawValue('q'), os.getpid()

    def advance(self, count: int) -> None:
        self._done.value += count  # without a lock: a lost count only slows the bar
        if os.getpid() == self._parent:
            self.show()

    def show(self) -> None:
        self.update(self._done.value - self.n)


def is_small(data: Data) -> bool:
    """Whether each run on this graph should get one thread, and not all of them.

    torch's sums can change with the number of threads. So this looks at the graph
    alone, and a seed's result is the same however many runs keep it company.
    """
    return data.num_nodes + data.num_edges <= MAX_SMALL


def side_by_side(
    run: Callable[[Job], Result],
    jobs: Sequence[Job],
    while_waiting: Callable[[], object] = lambda: None,
) -> Iterator[Result]:
    """`map(run, jobs)` on one thread each, in a process for each thread of torch."""
    threads = torch.get_num_threads()
    workers = min(threads, len(jobs)) if sys.platform == 'linux' else 1
    torch.set_num_threads(1)
    try:
        if workers > 1:
            yield from _forked(run, jobs, workers, while_waiting)
        else:
            yield from map(run, jobs)
    finally:
        torch.set_num_threads(threads)


def _forked(run: Any, jobs: Any, workers: int, while_waiting: Any) -> Iterator[Any]:
    """A forked worker has the data and the imports already, so it starts at once."""
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context('fork')
    pool = ProcessPoolExecutor(workers, context, _start, (run,))
    try:
        waiting: list[Any] = []
        ahead = 4 * workers  # so that one long run leaves no worker idle
        for n in range(len(jobs)):
            waiting += [
                pool.submit(_call, job) for job in jobs[n + len(waiting) : n + ahead]
            ]
            while wait(waiting[:1], timeout=0.1).not_done:
                while_waiting()
            yield pickle.loads(waiting.pop(0).result())
    except BrokenProcessPool as error:
        raise OSError(
            'A process that made a run was killed, perhaps for lack of memory. '
            'Set OMP_NUM_THREADS=1 to make one run at a time.'
        ) from error
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _start(run: Any) -> None:
    global _run
    _run = run
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to report
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(job: Any) -> bytes:
    return pickle.dumps(_run(job))  # as bytes, or torch would use shared memory
