"""The kernels on disk. Compiling a function anew stands in for a new process."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

from pyg_dagnn.jit import cache
from pyg_dagnn.jit.compiler import kernel

TYPES = (np.float32, np.float64, np.int32, np.int64)


def last(x):
    return x[-1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, 'CACHE_DIR', str(tmp_path))
    return tmp_path


def start(dtype=np.float32):
    """Whether a new copy of the kernel came from the cache."""
    compiled = kernel(last)
    assert compiled(np.arange(5).astype(dtype)) == 4
    return bool(compiled.stats.cache_hits)


def test_a_second_start_compiles_nothing():
    assert [start(), start(), start(np.int64)] == [False, True, False]


def test_starts_that_race_share_no_file(folder):
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(start, TYPES))
    assert len([path for path in folder.rglob('*') if path.is_file()]) == len(TYPES)
    assert all(map(start, TYPES))


@pytest.mark.parametrize(
    'damage',
    [
        lambda _: b'',
        lambda old: old[:-99],
        lambda old: old[:999] + bytes(99) + old[1098:],
    ],
)
def test_a_damaged_file_costs_one_compile(folder, damage):
    start()
    (path,) = folder.rglob('*.nbc')
    path.write_bytes(damage(path.read_bytes()))
    assert [start(), start()] == [False, True]


def test_a_full_folder(folder, monkeypatch):
    def full(path, _):
        path.touch()
        raise OSError(28, 'No space left on device')

    monkeypatch.setattr(Path, 'write_bytes', full)
    assert [start(), start()] == [False, False]
    assert not [path for path in folder.rglob('*') if path.is_file()]


@pytest.mark.parametrize('changed', ['ops.cpu.schedule', 'jit.simd', 'jit.compiler'])
def test_a_change_to_an_imported_file_changes_the_stamp(changed, monkeypatch):
    module, source = 'pyg_dagnn.ops.cpu.hop_kernels', cache._source
    before = cache.stamp.__wrapped__(module)
    monkeypatch.setattr(
        cache, '_source', lambda m: source(m) + '#' * m.endswith(changed)
    )
    assert cache.stamp.__wrapped__(module) != before


def test_a_new_stamp_replaces_the_old_files(folder, monkeypatch):
    start()
    monkeypatch.setattr(cache, 'stamp', lambda _: 'new')
    assert [start(), start()] == [False, True]
    assert len(list(folder.rglob('*.nbc'))) == 1


def test_a_flush_empties_it():
    assert not start()
    kernel(last)._cache.flush()
    assert [start(), start()] == [False, True]
