"""Places in a batch for the nodes of one type, in the order in which they turn up.

A key is a node, and above it the number of its seed if each seed has its own copy.
"""

import numpy as np

from pyg_dagnn.jit.buffers import array
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.simd import pointer

NODE_BITS = 32
NODE = (1 << NODE_BITS) - 1
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class Numbering:
    """A hash table. `space` bounds the number of distinct keys."""

    def __init__(self, space: int) -> None:
        self._space = space
        self._keys = np.empty(0, np.int64)
        self.slots = np.full(1, -1, np.int32)
        self.size = 0

    @property
    def keys(self) -> Array:
        return self._keys[: self.size]

    def extend(self, keys: Array) -> None:
        """Give each key a new place. One that comes twice is found at its first."""
        self._make_room(len(keys))
        self._keys[self.size : self.size + len(keys)] = keys
        _enter(self.slots, self._keys, self.size, self.size + len(keys))
        self.size += len(keys)

    def add(self, keys: Array) -> Array:
        """Replace each key by its place, which is new if the key is."""
        self._make_room(min(len(keys), self._space))
        self.size = _add(self.slots, self._keys, self.size, keys)
        return keys

    def find(self, keys: Array) -> Array:
        """Replace each key by its place, or by -1."""
        _find(self.slots, self._keys, keys)
        return keys

    def _make_room(self, more: int) -> None:
        most = self.size + more
        if most > len(self._keys):
            self._keys, old = array(most, dtype=np.int64), self.keys
            self._keys[: self.size] = old
        # With a slot for every key there are no collisions, so it need not be larger.
        slots = 1 << min(3 * most // 2, self._space).bit_length()
        if slots > len(self.slots):
            self.slots = array(slots, dtype=np.int32)
            self.slots.fill(-1)
            _enter(self.slots, self._keys, 0, self.size)


@helper
def slot_of(slots: Array, keys: Array, key: int) -> np.int64:
    """The key's slot, or the free one where it belongs.

    Nodes with nearby numbers get nearby slots, as they are often sampled together.
    """
    table, known, mask = pointer(slots), pointer(keys), slots.size - 1
    slot = (key + np.int64(np.uint64(key & ~mask) * _SPREAD >> np.uint64(33))) & mask
    while table[slot] >= 0 and known[table[slot]] != key:
        slot = (slot + (np.int64(np.uint64(key) * _SPREAD >> np.uint64(33)) | 1)) & mask
    return slot


@kernel
def _enter(slots: Array, keys: Array, start: int, stop: int) -> None:
    for place in range(start, stop):
        slot = slot_of(slots, keys, keys[place])
        if slots[slot] < 0:
            slots[slot] = place


@kernel
def _add(slots: Array, keys: Array, size: int, new: Array) -> int:
    table, known = pointer(slots), pointer(keys)
    for n in range(new.size):
        slot = slot_of(slots, keys, new[n])
        if table[slot] < 0:
            table[slot], known[size] = size, new[n]
            size += 1
        new[n] = table[slot]
    return size


@kernel
def _find(slots: Array, keys: Array, wanted: Array) -> None:
    for n in range(wanted.size):
        wanted[n] = slots[slot_of(slots, keys, wanted[n])]
