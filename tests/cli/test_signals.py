import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyg_dagnn.data.output import atomic
from pyg_dagnn.training.runs import side_by_side


@pytest.mark.parametrize('name', ['SIGTERM', 'SIGHUP'])
def test_a_signal_during_a_write_leaves_nothing(tmp_path, name, monkeypatch):
    from pyg_dagnn.cli import main

    def write(_):
        with atomic(tmp_path / 'out.csv') as draft:
            draft.write_text('half')
            os.kill(os.getpid(), kind)

    monkeypatch.setattr('pyg_dagnn.cli.train.run', write)
    kind = getattr(signal, name, signal.SIGTERM)
    before = signal.signal(kind, signal.SIG_DFL)
    with pytest.raises(SystemExit, match=str(128 + kind)):
        main(['train'])
    assert signal.signal(kind, before) == signal.SIG_DFL
    assert not list(tmp_path.iterdir())


def test_a_ctrl_c_that_another_thread_takes_waits_for_joblib(run, monkeypatch):
    started = []

    def start(*_):
        other_thread.submit(signal.raise_signal, signal.SIGINT).result()
        started.append(True)

    monkeypatch.setattr('joblib.Parallel.__call__', start)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(int).result()  # so that it does not inherit a block
        assert run('train --runs 2 --n-jobs 2').startswith('exit 130')
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert started


def test_the_library_installs_no_handler(tmp_path, monkeypatch):
    def handlers():
        return [signal.getsignal(kind) for kind in (signal.SIGINT, signal.SIGTERM)]

    monkeypatch.setattr('joblib.Parallel.__call__', lambda *_: [handlers()])
    before = handlers()
    with atomic(tmp_path / 'out.csv') as draft:
        draft.touch()
        assert [*side_by_side(abs, [1, 2], 2)] == [before]
