"""Independent runs side by side, one on each core."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

import joblib
import torch
from joblib.externals.loky.process_executor import TerminatedWorkerError
from torch_geometric.data import Data

Job = TypeVar('Job')
Result = TypeVar('Result')

MAX_SMALL = 250_000  # nodes and edges. Up to here, a second thread gains a run little
_TORCH = threading.RLock()  # its seed and its thread count belong to the whole process
# The command sets this, since joblib cannot take a Ctrl-C at that moment.
WHILE_WORKERS_START: ContextVar[Callable[[], AbstractContextManager[object]]] = (
    ContextVar('WHILE_WORKERS_START', default=nullcontext)
)


def is_small(data: Data) -> bool:
    """Whether each run on this graph should get one thread, and not all of them.

    torch's sums can change with the number of threads. So this looks at the graph
    alone, and a seed's result is the same however many runs keep it company.
    """
    return data.num_nodes + data.num_edges <= MAX_SMALL


def side_by_side(
    run: Callable[[Job], Result], jobs: Sequence[Job], n_jobs: int | None = None
) -> Iterator[Result]:
    """`map(run, jobs)` on one thread each, in joblib's `n_jobs` processes.

    By default there are as many as torch has threads.
    """
    workers = worker_count(n_jobs) if len(jobs) > 1 else 1
    if workers == 1:
        yield from (_on_one_thread(run, job) for job in jobs)
        return
    calls = (joblib.delayed(_on_one_thread)(run, job) for job in jobs)
    try:
        with joblib.Parallel(
            workers, _backend(), return_as='generator', max_nbytes=None
        ) as parallel:
            with WHILE_WORKERS_START.get()():
                results = parallel(calls)
            yield from results
    except TerminatedWorkerError as error:
        raise OSError(
            'A process that made a run was killed, perhaps for lack of memory. '
            'Set OMP_NUM_THREADS=1 to make one run at a time.'
        ) from error


def worker_count(n_jobs: int | None) -> int:
    with warnings.catch_warnings():  # that a daemon may have no children is no news
        warnings.filterwarnings('ignore', '.*-backed parallel loops cannot')
        return joblib.effective_n_jobs(
            torch.get_num_threads() if n_jobs is None else n_jobs
        )


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """The caller's random state comes back, and other devices' is never touched."""
    on_cpu = device.type == 'cpu'
    with _TORCH, torch.random.fork_rng([] if on_cpu else None):
        if on_cpu:
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)
        yield


def _backend() -> str | None:
    """joblib's active one, unless it forks: torch's threads do not survive that."""
    active, _ = joblib.parallel.get_active_backend()
    return None if active.supports_return_generator else 'loky'


def _on_one_thread(run: Callable[[Job], Result], job: Job) -> Result:
    with _TORCH:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return run(job)
        finally:
            torch.set_num_threads(threads)
