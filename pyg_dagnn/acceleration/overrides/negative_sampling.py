"""The two slow steps of PyG's `negative_sampling`, with the same draws and results."""

import functools
import random

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch_geometric.utils import _negative_sampling as pygs

from pyg_dagnn import cost

Numbers = NDArray[np.int64]
_SAMPLE, _PYTHONS = pygs.sample, random.sample


def register() -> None:
    vars(pygs).update(sample=sample, np=_NumPy())


def sample(population: int, k: int, device: torch.device | str | None = None) -> Tensor:
    is_plain = type(population) is type(k) is int and random.sample is _PYTHONS
    # With a smaller population, Python draws from a list.
    fits = is_plain and 16 * k < population < 2**63 and cost.pays(cost.SAMPLE, k)
    if fits and _agrees_with_python():
        drawn = _distinct(_PYTHONS.__self__, population, k)  # type: ignore[attr-defined]
        if drawn is not None:
            return torch.tensor(drawn, device=device)
    return _SAMPLE(population, k, device)


def _distinct(generator: random.Random, population: int, k: int) -> Numbers | None:
    """Python takes a word's top bits, or two's, until they are in range and new."""
    state, bits = generator.getstate(), population.bit_length()
    size, count = (4 if bits <= 32 else 8), int(1.1 * k * 2**bits / population) + 200
    data = generator.getrandbits(8 * size * count).to_bytes(size * count, 'little')
    generator.setstate(state)
    words = np.frombuffer(data, '<u4').astype(np.int64)
    if bits <= 32:
        drawn = words >> (32 - bits)
    else:
        drawn = words[::2] | words[1::2] >> (64 - bits) << 32
    places = np.flatnonzero(drawn < population)
    places = places[drawn[places].argsort()]
    starts = np.flatnonzero(np.diff(drawn[places], prepend=-1))
    firsts = np.minimum.reduceat(places, starts)  # of each number
    if len(firsts) < k:
        return None
    places = np.sort(firsts)[:k]
    generator.getrandbits(8 * size * (int(places[-1]) + 1))
    return drawn[places]


@functools.cache
def _agrees_with_python() -> bool:
    ours, pythons = random.Random(0), random.Random(0)
    for population in 2000, 3 << 40:
        drawn = _distinct(ours, population, 100)
        if drawn is None or drawn.tolist() != pythons.sample(range(population), 100):
            return False
    return ours.getstate() == pythons.getstate()


class _NumPy:
    """NumPy, with an `isin` that does not first make both sides unique."""

    def __getattr__(self, name: str) -> object:
        return getattr(np, name)

    @staticmethod
    def isin(wanted: ArrayLike, among: ArrayLike) -> NDArray[np.bool_]:
        wanted, among = np.asarray(wanted), np.sort(among, axis=None)
        if not len(among):
            return np.isin(wanted, among)
        order, found = wanted.argsort(), np.empty(len(wanted), np.bool_)
        rising = wanted[order]  # for which a search is several times as fast
        found[order] = among.take(among.searchsorted(rising), mode='clip') == rising
        return found
