"""Alias tables, which draw from a discrete distribution in constant time."""

from typing import NamedTuple

import numpy as np

from pyg_dagnn.jit.compiler import Array, kernel


class Alias(NamedTuple):
    """Slot i stands with probability `keep[i]`, or else gives way to `alias[i]`."""

    keep: Array
    alias: Array  # counted from the start of the slot's own row


UNIFORM = Alias(np.empty(0, np.float32), np.empty(0, np.int32))


def alias_tables(weight: Array, rowptr: Array | None = None) -> Alias:
    """A table for each row, or one for all the weights. Memory is 8 bytes a weight."""
    rowptr = np.array([0, len(weight)]) if rowptr is None else rowptr
    tables = Alias(np.ones(len(weight), np.float32), np.zeros(len(weight), np.int32))
    longest = int(np.diff(rowptr).max(initial=0))
    scratch = np.empty(longest), np.empty(longest, np.int64)
    _pair_up(rowptr, weight.astype(np.float64), *tables, *scratch)
    return tables


@kernel
def _pair_up(
    rowptr: Array, weight: Array, keep: Array, alias: Array, mass: Array, stack: Array
) -> None:
    """Fill each light slot from a heavy one. Light ones stack up from the left."""
    for row in range(rowptr.size - 1):
        start, size, total = rowptr[row], rowptr[row + 1] - rowptr[row], 0.0
        for i in range(size):
            total += weight[start + i]
        light, heavy = 0, size
        for i in range(size):
            mass[i] = weight[start + i] * size / total
            if mass[i] < 1:
                stack[light] = i
                light += 1
            else:
                heavy -= 1
                stack[heavy] = i
        while light and heavy < size:
            taker, giver = stack[light - 1], stack[heavy]
            keep[start + taker], alias[start + taker] = mass[taker], giver
            mass[giver] -= 1 - mass[taker]
            if mass[giver] < 1:
                stack[light - 1] = giver
                heavy += 1
            else:
                light -= 1
