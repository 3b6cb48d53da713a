"""The DAGNN paper's graphs, and a built-in one that needs no download."""

import os
import pickle
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Data
from torch_geometric.datasets import Amazon, Coauthor, Planetoid
from torch_geometric.transforms import NormalizeFeatures
from torch_geometric.utils import to_scipy_sparse_matrix, to_undirected

from pyg_dagnn.data.splits import per_class_split, random_split

PLANETOID = ('Cora', 'CiteSeer', 'PubMed')
# These four have no public split.
LARGER = {'CS': Coauthor, 'Physics': Coauthor, 'Computers': Amazon, 'Photo': Amazon}
DATASETS = ('digits', *PLANETOID, *LARGER)
DIGITS_NEIGHBOURS = 8


def load_dataset(name: str, root: str | os.PathLike[str] | None = None) -> Data:
    """A graph from `DATASETS`, with its public split, or else that of seed 0.

    Features are normalised by row. The files live under `root`, by default
    `$PYG_DAGNN_DATA` or else the user's cache folder, and are downloaded if missing.
    """
    name = canonical_name(name)
    data = _digits() if name == 'digits' else _from_pyg(name, Path(root or _home()))
    return data if name in PLANETOID else draw_split(name, data, seed=0)


def draw_split(name: str, data: Data, seed: int) -> Data:
    """A random split, by the protocol of this data set."""
    if name == 'digits':
        return random_split(data, seed, per_class=3, val=200, test=1500)
    if name in PLANETOID:
        return random_split(data, seed)
    if LARGER[name] is Coauthor:
        return per_class_split(data, seed, torch.ones_like(data.y, dtype=torch.bool))
    A = to_scipy_sparse_matrix(data.edge_index, num_nodes=data.num_nodes)
    part = connected_components(A)[1]
    largest = torch.from_numpy(part == np.bincount(part).argmax())
    return per_class_split(data, seed, largest)


def canonical_name(name: str) -> str:
    for known in DATASETS:
        if known.lower() == name.lower():
            return known
    raise ValueError(f'Unknown data set {name!r}. Choose from {", ".join(DATASETS)}.')


def _home() -> str:
    if home := os.environ.get('PYG_DAGNN_DATA'):
        return home
    from platformdirs import user_cache_dir

    return user_cache_dir('pyg_dagnn')


def _from_pyg(name: str, root: Path) -> Data:
    from aiohttp import ClientError
    from filelock import FileLock

    kind, folder = LARGER.get(name, Planetoid), 'gnn-benchmark'
    files = f'{"amazon_electronics" if kind is Amazon else "ms_academic"}_'
    files += f'{"phy" if name == "Physics" else name.lower()}.npz'
    if kind is Planetoid:
        folder = 'planetoid'
        files = f'ind.{name.lower()}.{{x,tx,allx,y,ty,ally,graph,test.index}}'
    root = root.expanduser()
    if (root / folder / name).is_dir():  # a folder that holds other data too
        root /= folder
    raw = root / name / 'raw'
    advice = f'Put {files} from {kind.url} in {raw}'
    try:
        # PyG writes its files in place on first use. So processes that start together
        # take turns, and a copy that an interruption cut short is made again.
        raw.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(raw.parent / '.lock', mode=0o666)  # users may share the folder
        with lock if os.access(raw.parent, os.W_OK) else nullcontext():
            whole = zipfile.is_zipfile(raw.parent / 'processed' / 'data.pt')
            return NormalizeFeatures()(kind(str(root), name, force_reload=not whole)[0])
    except (pickle.UnpicklingError, zipfile.BadZipFile, EOFError, ValueError) as error:
        raise ValueError(f'A file of {name} is damaged. {advice}') from error
    except (OSError, ClientError) as error:
        if not os.access(raw.parent, os.W_OK):
            raise OSError(
                f'Cannot write to {raw.parent}, where PyG keeps {name}. '
                'Choose a root folder that is writable.'
            ) from error
        raise OSError(f'Could not download {name}. {advice}') from error


def _digits() -> Data:
    """scikit-learn's 8 x 8 digits, each joined to the images nearest to it."""
    from sklearn.datasets import load_digits

    pixels, labels = map(torch.from_numpy, load_digits(return_X_y=True))
    # Distances between whole numbers are exact and the sort is stable, so every
    # machine breaks ties alike.
    squares = pixels.square().sum(1)
    distance = (squares[:, None] + squares - 2 * pixels @ pixels.t()).fill_diagonal_(-1)
    nearest = distance.argsort(dim=1, stable=True)[:, 1 : DIGITS_NEIGHBOURS + 1]
    nodes = torch.arange(len(labels)).repeat_interleave(DIGITS_NEIGHBOURS)
    edge_index = to_undirected(torch.stack([nearest.flatten(), nodes]))
    return Data(x=pixels.float() / 16, edge_index=edge_index, y=labels.long())
