"""Node vectors as word2vec text, CSV or NumPy arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyg_dagnn.data.output import File, atomic, escape, write_csv

WORD2VEC = ('.txt', '.vec', '.emb', '.w2v')
SUFFIXES = ('.csv', '.npz', *WORD2VEC)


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
    template = ' '.join(['%.9g'] * dim)  # enough digits to restore each float32
    texts = (template % tuple(row.tolist()) for row in vectors)
    if suffix == '.csv':
        rows = ([escape(name), *text.split()] for name, text in zip(ids, texts))
        header = ['id', *(f'x{n}' for n in range(dim))]
        return write_csv(path, header, rows, quote=any(name[0] in '#%' for name in ids))
    with atomic(path) as draft, draft.open('wb') as file:
        if suffix == '.npz':
            np.savez(file, ids=np.array(ids), vectors=vectors)
        else:
            file.write(f'{len(ids)} {dim}\n'.encode())
            file.writelines(
                f'{name} {text}\n'.encode() for name, text in zip(ids, texts)
            )
