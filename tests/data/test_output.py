import pytest

from pyg_dagnn.data.output import atomic, escape, unescape


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / 'out.csv'
    path.write_text('old')
    with pytest.raises(KeyboardInterrupt), atomic(path) as draft:
        draft.write_text('half')
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ('old', [path])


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
