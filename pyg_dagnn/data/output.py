"""Writing files so that an interruption damages nothing, and text stays text."""

import contextlib
import csv
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pandas as pd

from pyg_dagnn.data.messages import UsageError

File = str | os.PathLike[str]

PARQUET = ('.parquet', '.pq')
PICKLES = ('.pkl', '.pickle', '.gpickle', '.pt', '.pth', '.joblib')
UNREAD = """
    .7z .arrow .avro .cyjs .db .dimacs .dl .dot .dta .feather .g6 .gdf .gv .gw .h5 .hdf5
    .html .json .jsonl .leda .lgl .metis .ndjson .npy .ods .orc .pdf .rar .rdata .rds
    .s6 .sav .sqlite .tar .tgf .tgz .tlp .vna .xgmml .xls .xlsb .xml .yaml .yml .zst
""".split()
_ONLY_READ = ('.xlsx', '.graphml', '.gexf', '.gml', '.npz', '.mtx', '.mat')
_PACKED = ('.gz', '.bz2', '.xz', '.zip')
_FORMULA_STARTS = ('=', '+', '-', '@', '\t', '\r')
_SIGNED_NUMBER = re.compile(r'[-+]\d+(\.\d+)?')


@contextlib.contextmanager
def atomic(path: File) -> Iterator[Path]:
    """A path to write to, which replaces `path` in one step if all goes well."""
    with together() as draft_of:
        yield draft_of(path)


@contextlib.contextmanager
def together() -> Iterator[Callable[[File], Path]]:
    """`atomic` for a set of files: none is replaced until all have been written."""
    drafts: dict[Path, Path] = {}
    current: File | None = None

    def draft_of(path: File) -> Path:
        nonlocal current
        current = path
        if Path(path).exists() and not Path(path).is_file():
            return Path(path)  # a pipe or a device cannot be replaced
        target = Path(path).resolve()
        draft = target.with_name(f'.{uuid.uuid4().hex[:12]}{Path(path).suffix}')
        drafts[draft] = target
        return draft

    try:
        yield draft_of
        for draft, target in drafts.items():
            with draft.open('rb+') as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
        for draft, target in drafts.items():
            draft.replace(target)
    except OSError as error:
        if current is not None and error.errno is not None:
            error.filename = os.fspath(current)
        raise
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def check_writable(path: File, inputs: Iterable[File | None] = ()) -> None:
    """Fail now rather than after the work."""
    path = Path(path)
    if path.is_dir():
        raise OSError(f'Cannot write {path}: it is a folder.')
    if any(other and Path(other).resolve() == path.resolve() for other in inputs):
        raise OSError(
            f'Will not write {path}: the command also uses it for something else.'
        )
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(f'Cannot write {path}: it is read-only.')
    try:
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(f'Cannot write {path}: {error.strerror}.') from None


def check_table_format(path: File) -> None:
    """Refuse a suffix that promises a format which we do not write."""
    suffix = _inner_suffix(path)
    packed = suffix != Path(path).suffix.lower()
    if suffix in (*PICKLES, *UNREAD, *_ONLY_READ) or (packed and suffix in PARQUET):
        raise UsageError(f'We do not write {path}. Name a .csv, .tsv or .parquet file.')


def _inner_suffix(path: File) -> str:
    path = Path(str(path).lower())
    return (path.with_suffix('') if path.suffix in _PACKED else path).suffix


def write_table(path: File, frame: pd.DataFrame, numbers: str) -> None:
    """Parquet or tabs if the suffix asks for it, else CSV, with this float format."""
    with atomic(path) as draft:
        if Path(path).suffix.lower() in PARQUET:
            return frame.to_parquet(draft, index=False)
        texts = frame.select_dtypes(exclude='number')
        frame = frame.assign(**{name: texts[name].map(escape) for name in texts})
        # Or a reader would take the row for a comment.
        quote = frame.iloc[:, 0].str.startswith(('#', '%')).any()
        frame.to_csv(
            draft,
            sep='\t' if _inner_suffix(path) in ('.tsv', '.tab') else ',',
            index=False,
            float_format=numbers,
            lineterminator='\n',
            quoting=csv.QUOTE_ALL if quote else csv.QUOTE_MINIMAL,
        )


def escape(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    formula = text.startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if formula else text


def unescape(text: str) -> str:
    return text[1:] if text[:1] == "'" and escape(text[1:]) == text else text
