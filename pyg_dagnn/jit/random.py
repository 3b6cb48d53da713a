"""Random numbers inside kernels. The state is a value that the caller passes along."""

from typing import Any

import numpy as np
import torch

from pyg_dagnn.jit.compiler import helper

u64 = np.uint64
_STEP = u64(0x9E3779B97F4A7C15)  # SplitMix64 (Steele, Lea and Flood 2014)


def draw_seed() -> int:
    """From torch's generator, so that `torch.manual_seed` fixes every choice."""
    return int(torch.randint(2**62, (), device='cpu'))


@helper
def _mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))


@helper
def stream(seed: int, item: int) -> Any:
    """The state for one item of work, whichever thread takes it."""
    return _mix(_mix(u64(seed) + _STEP) + u64(item))


@helper
def uniform(state: Any) -> tuple[Any, float]:
    """The next state, and a number in [0, 1)."""
    state += _STEP
    return state, np.int64(_mix(state) >> u64(11)) * 2.0**-53


@helper
def below(state: np.uint64, count: int) -> tuple[np.uint64, int]:
    """The next state, and an integer in [0, count)."""
    state, u = uniform(state)
    return state, min(int(u * count), count - 1)


@helper
def draw(state: Any, start: int, stop: int, keep: Any, alias: Any) -> tuple[Any, int]:
    """An index in [start, stop) from alias tables, or uniformly if they are empty."""
    state, u = uniform(state)
    u *= stop - start
    at = min(start + int(u), stop - 1)
    if keep.size and u - int(u) >= keep[at]:
        at = start + alias[at]
    return state, at
