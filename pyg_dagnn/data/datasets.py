"""The Planetoid citation graphs, and a built-in graph that needs no download."""

import os
import pickle
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.transforms import NormalizeFeatures
from torch_geometric.utils import to_undirected

from pyg_dagnn.data.splits import random_split

DATASETS = ('digits', 'Cora', 'CiteSeer', 'PubMed')
DIGITS_SPLIT = {'per_class': 3, 'val': 200, 'test': 1500}
DIGITS_NEIGHBOURS = 8


def load_dataset(name: str, root: str | os.PathLike[str] | None = None) -> Data:
    """A graph from `DATASETS`, with its public split.

    Planetoid features are normalised by row. Its files live under `root`, by default
    `$PYG_DAGNN_DATA` or else the user's cache folder, and are downloaded if missing.
    """
    name = canonical_name(name)
    return _digits() if name == 'digits' else _planetoid(name, Path(root or _home()))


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


def _planetoid(name: str, root: Path) -> Data:
    from aiohttp import ClientError

    root = root.expanduser()
    if (root / 'planetoid' / name).is_dir():  # a folder that holds other data too
        root /= 'planetoid'
    raw = root / name / 'raw'
    files = f'ind.{name.lower()}.{{x,tx,allx,y,ty,ally,graph,test.index}}'
    advice = f'Put {files} from {Planetoid.url} in {raw}'
    try:
        return Planetoid(str(root), name, transform=NormalizeFeatures())[0]
    except (pickle.UnpicklingError, EOFError) as error:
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
    data = Data(x=pixels.float() / 16, edge_index=edge_index, y=labels.long())
    return random_split(data, seed=0, **DIGITS_SPLIT)
