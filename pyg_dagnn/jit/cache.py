"""Compiled kernels on disk. Whatever goes wrong here costs a compile, and no more.

Numba's own cache numbers its files through a shared index, so processes that start
together can pair one signature with the code of another. It also watches only the
kernel's own file. Here a file's name says all that went into it.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r'^from (pyg_dagnn[\w.]*) import (\([^)]*|.*)', re.MULTILINE)


class KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name = f'{function.__module__}.{function.__name__}'
        self._cache_file = _Files(
            Path(self.cache_path), name, stamp(function.__module__)
        )

    def has_files(self) -> bool:
        files = self._cache_file
        return any(files.folder.glob(f'{files.name}-{files.stamp}-*.nbc'))

    def load_overload(self, *args: Any) -> Any:
        with contextlib.suppress(Exception):
            return super().load_overload(*args)

    def save_overload(self, *args: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(*args)


class _Files:
    """One file for each signature and processor, which begins with its checksum."""

    def __init__(self, folder: Path, name: str, stamp: str) -> None:
        self.folder, self.name, self.stamp = folder, name, stamp

    def load(self, key: Any) -> Any:
        content = self._path(key).read_bytes()
        checksum, data = content[:16], content[16:]
        return pickle.loads(data) if checksum == _digest(data).encode() else None

    def save(self, key: Any, compiled: Any) -> None:
        for old in self.folder.glob(f'{self.name}-*.nbc'):
            if not old.name.startswith(f'{self.name}-{self.stamp}'):
                old.unlink(missing_ok=True)
        data, draft = dumps(compiled), self.folder / f'{uuid.uuid4().hex}.tmp'
        try:
            draft.write_bytes(_digest(data).encode() + data)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def flush(self) -> None:
        for file in self.folder.glob(f'{self.name}-*.nbc'):
            file.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        versions = (sys.version, numba.__version__, llvmlite.__version__)
        variant = _digest(repr((key, versions)).encode())
        return self.folder / f'{self.name}-{self.stamp}-{variant}.nbc'


@functools.cache
def stamp(module: str) -> str:
    """A checksum of a module, and of all that it imports from this package."""
    seen, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            for parent, names in _IMPORT.findall(_source(name)):
                waiting += [
                    parent,
                    *(f'{parent}.{n}' for n in re.findall(r'\w+', names)),
                ]
    return _digest(''.join(map(_source, sorted(seen))).encode())


@functools.cache
def _source(module: str) -> str:
    """Empty for a name that is no module."""
    path = _ROOT.joinpath(*module.split('.'))
    files = (path.with_suffix('.py'), path / '__init__.py')
    return ''.join(file.read_text('utf-8') for file in files if file.is_file())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
