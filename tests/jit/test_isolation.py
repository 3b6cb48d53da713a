import logging
import os
import signal
import threading
import time

import pytest
from numba import types
from numba.extending import intrinsic

from pyg_dagnn.jit.compiler import kernel


def kernel_that_compiles_with(action):
    @intrinsic
    def one(_):
        action()
        return types.int64(), lambda context, *_: context.get_constant(types.int64, 1)

    space = {'one': one, '__name__': __name__}
    exec('def function(): return one()', space)  # without a file, it has no cache
    return kernel(space['function'])


def test_it_logs_nothing(caplog):
    with caplog.at_level(logging.DEBUG):
        assert kernel_that_compiles_with(int)() == 1
    assert not caplog.records and not logging.getLogger('numba').level


def test_ctrl_c_arrives_once_it_has_compiled():
    def interrupt():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            pytest.fail('a callback of LLVM would have swallowed this')

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        compiled = kernel_that_compiles_with(interrupt)
        with pytest.raises(KeyboardInterrupt):
            compiled()
        assert compiled() == 1
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(not hasattr(os, 'fork'), reason='needs fork')
@pytest.mark.filterwarnings('ignore::DeprecationWarning')
def test_a_child_that_is_forked_meanwhile_can_compile():
    begun = threading.Event()
    slow = kernel_that_compiles_with(lambda: (begun.set(), time.sleep(0.2)))
    thread = threading.Thread(target=slow)
    thread.start()
    begun.wait()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        os._exit(kernel_that_compiles_with(int)() + 2)
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
