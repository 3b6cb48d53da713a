"""What `importlib.metadata` and pip are told of the supplied packages."""

import atexit
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution
from os import PathLike
from pathlib import Path

from pyg_dagnn.extras.finder import VERSIONS

_NESTED = re.compile(r'^(?:-r|-c|--requirement|--constraint)[\s=]*(\S+)', re.MULTILINE)


class _Supplied(Distribution):
    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        texts = {
            'METADATA': _metadata(self._package, VERSIONS[self._package]),
            'top_level.txt': f'{self._package}\n',
        }
        return texts.get(filename)

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(__file__).parent / path


def distributions(packages: Iterable[str], wanted: str | None) -> list[Distribution]:
    name = wanted and re.sub(r'[-.]', '_', wanted.lower())
    return [_Supplied(package) for package in packages if name in (None, package)]


def show_to_pip(packages: Iterable[str]) -> None:
    """pip reads metadata only from folders on the path. It finds each at its pin."""
    folder = Path(tempfile.mkdtemp(prefix='pyg-dagnn-'))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    arguments = re.sub(r'(?m)^(-[rc]|--\w+)\n', r'\1 ', '\n'.join(sys.argv[1:]))
    asked = '\n'.join(_with_files(arguments, Path(), set()))
    for package in packages:
        version = _pin(package, asked) or VERSIONS[package]
        info = folder / f'{package}-{version}.dist-info'
        info.mkdir()
        (info / 'METADATA').write_text(_metadata(package, version))
    sys.path.append(str(folder))


def _with_files(text: str, folder: Path, seen: set[Path]) -> Iterator[str]:
    """Requirements, and those of the files that they name."""
    yield text
    for name in _NESTED.findall(text):
        path = (folder / name).resolve()
        if path.is_file() and path not in seen:
            seen.add(path)
            content = path.read_bytes().replace(b'\0', b'')  # PowerShell saves UTF-16
            yield from _with_files(content.decode('ascii', 'ignore'), path.parent, seen)


def _pin(package: str, requirements: str) -> str | None:
    """A version that the package's requirement allows, if it has an upper bound."""
    name = package.replace('_', '[-_.]')
    line = re.search(rf'(?im)^\s*{name}\s*([=~<>!][^;#\n]*)', requirements)
    bounds = dict(
        re.findall(r'([=~<>]=?)=?\s*(\d[\w.+]*\w|\d)', line[1] if line else '')
    )
    for relation in '==', '~=', '<=':
        if relation in bounds:
            return bounds[relation]
    return bounds.get('>=', '0') if '<' in bounds else None


def _metadata(package: str, version: str) -> str:
    return f'Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n'
