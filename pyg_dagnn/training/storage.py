"""Versioned files of tensors and plain values: models, shards and checkpoints."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from pyg_dagnn.data.output import File, atomic


def save_file(path: File, kind: str, version: int, content: dict[str, Any]) -> None:
    with atomic(path) as draft:
        write_file(draft, kind, version, content)


def write_file(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch's writer would hide a full disk, and Ctrl-C
    torch.save({'format': f'pyg_dagnn {kind}', 'version': version, **content}, buffer)
    buffer.seek(0)
    if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise ValueError(
            f'A {kind} file holds only tensors and plain Python values, but this one '
            f'would hold {", ".join(sorted(foreign))}.'
        )
    path.write_bytes(buffer.getbuffer())


def load_file(path: File, kind: str, version: int) -> dict[str, Any]:
    """The content of a file of this kind, whose version is `version` at most."""
    problem = f'{path} is not a pyg_dagnn {kind}'
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not read the checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        saved = torch.load(path, map_location='cpu', weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError, MemoryError):
        raise
    except Exception as error:  # zipfile and pickle have a dozen ways to say it
        raise ValueError(f'{problem}, or it is cut short or damaged.') from error
    if not isinstance(saved, dict) or saved.pop('format', None) != f'pyg_dagnn {kind}':
        raise ValueError(f'{problem}.')
    if (found := saved.pop('version', None)) not in range(1, version + 1):
        raise ValueError(
            f'{path} has format version {found}, but this release reads up to version '
            f'{version}. Upgrade pyg_dagnn.'
        )
    return saved
