"""Node vectors as word2vec text, CSV, Parquet or NumPy arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pyg_dagnn.data.output import PARQUET, File, atomic, write_table

WORD2VEC = ('.txt', '.vec', '.emb', '.w2v')
SUFFIXES = ('.csv', *PARQUET, '.npz', *WORD2VEC)
_DIGITS = '%.9g'  # enough to restore each float32


def check_format(path: File, ids: Sequence[str] = ()) -> str:
    """The path's suffix, if it names a format that can hold these ids."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f'{path} must end in one of {", ".join(SUFFIXES)}.')
    for name in ids if suffix in WORD2VEC else ():
        if len(name.split()) != 1:
            raise ValueError(
                f'word2vec text cannot hold the id {name!r}, which has a space. '
                'Write .csv or .npz instead.'
            )
    return suffix


def write_vectors(path: File, ids: Sequence[str], vectors: np.ndarray) -> None:
    suffix, dim = check_format(path, ids), vectors.shape[1]
    if suffix in ('.csv', *PARQUET):
        frame = pd.DataFrame(vectors).add_prefix('x')
        frame.insert(0, 'id', ids)
        return write_table(path, frame, _DIGITS)
    template = ' '.join([_DIGITS] * dim)
    texts = (template % tuple(row.tolist()) for row in vectors)
    with atomic(path) as draft, draft.open('wb') as file:
        if suffix == '.npz':
            np.savez(file, ids=np.array(ids), vectors=vectors)
        else:
            file.write(f'{len(ids)} {dim}\n'.encode())
            file.writelines(
                f'{name} {text}\n'.encode() for name, text in zip(ids, texts)
            )
