"""The gradient of a square matrix inside a generated kernel: a sum of outer products.

Adding one for each edge would push the matrix itself out of the first cache. So rows
are held back, and added some at a time. In `room`, each block has its sum [C, C], then
`HELD` inputs, and then as many gradients.
"""

from pyg_dagnn.jit.compiler import Array, helper
from pyg_dagnn.jit.simd import Lanes, Row, load, pointer, store

HELD = 16


@helper
def hold(room: Array, block: int, count: int, x: Row, grad: Row, lanes: Lanes) -> int:
    """Returns how many are held now."""
    inputs = (block + 1) * (room.shape[1] + 2 * HELD) - 2 * HELD
    store(room, inputs + count, 0, x)
    store(room, inputs + HELD + count, 0, grad)
    if count + 1 < HELD:
        return count + 1
    release(room, block, HELD, lanes)
    return 0


@helper
def release(room: Array, block: int, count: int, lanes: Lanes) -> None:
    size = room.shape[1]
    first = block * (size + 2 * HELD)
    inputs, grads = pointer(room[first + size]), first + size + HELD
    for k in range(0, size, 2):  # two rows, so that neither sum waits
        other = min(k + 1, size - 1)
        even, odd = load(room, first + k, 0, lanes), load(room, first + other, 0, lanes)
        for n in range(count):
            grad = load(room, grads + n, 0, lanes)
            even += inputs[n * size + k] * grad
            odd += inputs[n * size + other] * grad
        store(room, first + k, 0, even)
        store(room, first + other, 0, odd)
