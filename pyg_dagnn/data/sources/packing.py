"""A file's bytes, unpacked and within the limit."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pyg_dagnn.data.messages import brief

MAX_BYTES = 2 << 30  # unpacked: some 150 million edges
CHUNK = 1 << 20  # bytes; one read of the limit would reserve that much memory
_PACKED: dict[str, Callable[..., io.BufferedIOBase]] = {
    '.gz': gzip.GzipFile,
    '.bz2': bz2.BZ2File,
    '.xz': lzma.LZMAFile,
}


def unpacked(path: Path) -> tuple[str, bytes]:
    """The suffix of what the file holds, and its bytes."""
    if path.exists() and not path.is_file():
        raise ValueError(f'{path}: not a regular file. A pipe may never end.')
    suffix = path.suffix.lower()
    with path.open('rb') as file, naming(str(path), suffix):
        if suffix in _PACKED:
            with _PACKED[suffix](path) as stream:
                return Path(path.stem).suffix.lower(), _up_to_the_limit(stream)
        if suffix == '.zip':
            archive = zipfile.ZipFile(file)
            names = [n for n in archive.namelist() if not re.search('^__MACOSX|/$', n)]
            if len(names) != 1:
                raise ValueError(f'it must hold one file, but has {brief(names) or 0}')
            content = _up_to_the_limit(archive.open(names[0]))
            return Path(names[0]).suffix.lower(), content
        check_size(path.stat().st_size)
        return suffix, file.read()


def archive(content: bytes) -> io.BytesIO:
    """A format that is a zip inside, once its size is checked."""
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    check_size(sum(member.file_size for member in members))
    return io.BytesIO(content)


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f'over the limit of {MAX_BYTES / 2**30:g} GiB when unpacked')


@contextmanager
def naming(name: str, suffix: str) -> Iterator[None]:
    """Libraries raise all kinds of errors at a damaged file. This names the file."""
    try:
        yield
    except (MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:
        cause = str(error).partition('\n')[0][:200].rstrip('.') or type(error).__name__
        raise ValueError(f'{name}: cannot read this {suffix} file: {cause}.') from error


def _up_to_the_limit(stream: IO[bytes] | io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(CHUNK):
        content.write(chunk)
        check_size(content.tell())
    return content.getvalue()
