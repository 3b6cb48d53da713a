import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
import torch

from pyg_dagnn import GCN, TrainConfig, fit
from pyg_dagnn.training.runs import seeded, side_by_side
from tests.oracle import communities


def run(seed):
    with seeded(seed, torch.device('cpu')):
        model = GCN(60, 16, 2, 3, 0.5)
        return fit(model, communities(3000), TrainConfig(epochs=5)).history, os.getpid()


def histories(n_jobs):
    return [history for history, _ in side_by_side(run, range(3), n_jobs)]


def test_a_result_does_not_depend_on_its_company(set_threads):
    torch.ones(1, requires_grad=True).sum().backward()  # after which forks may fail
    bystander = multiprocessing.get_context('spawn').Process(
        target=time.sleep, args=[99]
    )
    state, results = torch.get_rng_state(), []
    for threads in 1, 2:
        set_threads(threads)
        runs = side_by_side(run, range(6))
        first = next(runs)
        if threads == 2:
            bystander.start()
        found, processes = zip(first, *runs)
        assert (os.getpid() in processes) == (threads == 1)
        assert torch.get_num_threads() == threads
        results.append(found)
    assert bystander.is_alive()
    bystander.kill()
    assert results[0] == results[1] and results[0][0] != results[0][1]
    assert torch.equal(torch.get_rng_state(), state)
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(histories, [1, 1, 2, 2])] == [list(results[0][:3])] * 4


@pytest.mark.filterwarnings('ignore:This process .* is multi-threaded')
@pytest.mark.skipif(not hasattr(os, 'fork'), reason='forks')
def test_inside_a_worker_of_a_pool():
    def in_a_daemon():
        os._exit(int([*side_by_side(abs, [-1, -2], 2)] != [1, 2]))

    worker = multiprocessing.get_context('fork').Process(
        target=in_a_daemon, daemon=True
    )
    worker.start()
    worker.join()
    assert worker.exitcode == 0


@pytest.mark.parametrize('backend', ['multiprocessing', 'threading'])
def test_under_joblibs_other_backends(backend):
    with joblib.parallel_config(backend):
        assert [*side_by_side(abs, [-1, -2], 2)] == [1, 2]


def test_an_error_or_a_lost_worker_reaches_the_caller(set_threads):
    set_threads(2)
    with pytest.raises(ValueError, match='invalid literal'):
        list(side_by_side(int, ['1', 'x']))
    with pytest.raises(OSError, match='was killed'):
        list(side_by_side(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(2)))
