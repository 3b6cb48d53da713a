import os
import signal
import sys

import pytest
import torch

from pyg_dagnn import GCN, TrainConfig, fit
from pyg_dagnn.training.runs import side_by_side
from tests.oracle import communities

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='forks only on Linux')


def test_a_result_does_not_depend_on_its_company(set_threads):
    data, results = communities(3000), []

    def run(seed):
        torch.manual_seed(seed)
        history = fit(GCN(60, 16, 2, 3, 0.5), data, TrainConfig(epochs=5)).history
        return history, os.getpid()

    for threads in 1, 3:
        set_threads(threads)
        histories, processes = zip(*side_by_side(run, range(14)))
        assert (os.getpid() in processes) == (threads == 1)
        assert torch.get_num_threads() == threads
        results.append(histories)
    assert results[0] == results[1] and results[0][0] != results[0][1]


def test_an_error_or_a_lost_worker_reaches_the_caller(set_threads):
    set_threads(2)
    with pytest.raises(ValueError, match='invalid literal'):
        list(side_by_side(int, ['1', 'x']))
    with pytest.raises(OSError, match='was killed'):
        list(side_by_side(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(2)))
