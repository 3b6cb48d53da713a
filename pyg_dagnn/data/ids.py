"""From the text of a node's id to its number."""

from functools import cached_property
from unicodedata import normalize

import numpy as np
import pandas as pd

from pyg_dagnn.data.table import trimmed


def id_order(ids: np.ndarray) -> np.ndarray:
    """Shorter ids first, then by text, so that numbers come in their own order."""
    texts = ids.tolist()
    order = np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64)
    return order[np.array([*map(len, texts)])[order].argsort(kind='stable')]


class Numbering:
    """Finds the node that a cell names. Without `ids`, each new name is a new node."""

    def __init__(self, ids: pd.Index | None) -> None:
        self.grows = ids is None
        names = [] if ids is None else ids.tolist()
        self.nodes: dict[str, int] = dict(zip(names, range(len(names))))
        self._index()

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        """Each cell's node, or -1.

        A large dict waits for memory at every cell, so it only gets those that a
        search by hash, in bulk, has missed.
        """
        flat = cells.ravel()
        found = self._node[self._hashes.get_indexer(_hashes(flat))]
        missed = self._names[found] != flat
        found[missed] = [self._number(trimmed(cell)) for cell in flat[missed]]
        self._misses += missed.sum()
        has_grown = len(self.nodes) >= len(self._names)
        if has_grown and self._misses > len(self._names) / 2:  # it will repay its cost
            self._index()
        return found.reshape(cells.shape)

    def _index(self) -> None:
        self._names = np.array([*self.nodes, None], object)  # the last stands for -1
        hashes = pd.Index(_hashes(self._names[:-1]))
        usable = ~hashes.duplicated()
        self._hashes = hashes[usable]
        self._node = np.append(np.flatnonzero(usable), -1).astype(np.int32)
        self._misses = 0

    def _number(self, name: str) -> int:
        if self.grows and name:
            return self.nodes.setdefault(name, len(self.nodes))
        if name in self.nodes:
            return self.nodes[name]
        return self._composed.get(normalize('NFC', name), -1)

    @cached_property
    def _composed(self) -> dict[str, int]:
        """An accent may be one character with its letter, or two."""
        return {normalize('NFC', name): n for name, n in self.nodes.items()}


def _hashes(texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(hash, texts.tolist()), np.int64, len(texts))
