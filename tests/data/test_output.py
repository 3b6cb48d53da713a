import os
import signal

import pytest

from pyg_dagnn.data.output import atomic, escape, unescape


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / 'out.csv'
    path.write_text('old')
    with pytest.raises(KeyboardInterrupt), atomic(path) as draft:
        draft.write_text('half')
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ('old', [path])


@pytest.mark.parametrize('name', ['SIGTERM', 'SIGHUP'])
def test_a_signal_during_a_write_leaves_nothing(tmp_path, name):
    kind = getattr(signal, name, signal.SIGTERM)
    before = signal.signal(kind, signal.SIG_DFL)
    with (
        pytest.raises(SystemExit, match=str(128 + kind)),
        atomic(tmp_path / 'out.csv') as draft,
    ):
        draft.write_text('half')
        os.kill(os.getpid(), kind)
    assert signal.signal(kind, before) == signal.SIG_DFL
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    'text, written',
    [
        ('=1+1', "'=1+1"),
        ('@ann', "'@ann"),
        ('-x', "'-x"),
        ('-1', '-1'),
        ('007', '007'),
        ("'tis", "'tis"),
    ],
)
def test_only_formulas_are_escaped(text, written):
    assert (escape(text), unescape(written)) == (written, text)
