"""A caller's `rowptr` and `col`, checked only where a kernel reads them.

Checking all of a graph would take longer than sampling a batch from it. A kernel notes
what it finds wrong in a `fault`, skips it, and its caller raises the error.
"""

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.graph.host import on_cpu
from pyg_dagnn.jit.buffers import view
from pyg_dagnn.jit.compiler import Array, helper

Offset = int | np.int64
STRAY_NODE, BROKEN_ROW, BAD_WEIGHT, UNSORTED_TIME = 1, 2, 3, 4
_PROBLEMS = {
    BROKEN_ROW: 'The offsets of node {} do not lie in order within the edges.',
    BAD_WEIGHT: 'The weights of the edges at node {} must be finite and not negative, '
    'and not all zero.',
    UNSORTED_TIME: 'The edges at node {} are not sorted by time. Pass an edge_index, '
    'and is_sorted=False.',
}


def as_indices(x: Tensor) -> Array:
    if x.dim() != 1 or x.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f'Expected a list of indices, got {x.dtype} of shape {list(x.shape)}.'
        )
    return view(on_cpu(x))


def no_fault() -> Array:
    return np.zeros(2, np.int64)


@helper
def note(fault: Array, kind: int, node: int) -> None:
    fault[0], fault[1] = kind, node


def report(fault: Array, nodes: int) -> None:
    kind, node = fault.tolist()
    if kind == STRAY_NODE:
        raise IndexError(
            f'An index refers to node {node}, but there are {nodes} nodes.'
        )
    if kind:
        raise ValueError(_PROBLEMS[kind].format(node))


@helper
def entries_of(
    rowptr: Array, col: Array, node: int, fault: Array
) -> tuple[Offset, Offset]:
    """Where a node's row starts and stops."""
    if not 0 <= node < rowptr.size - 1:
        note(fault, STRAY_NODE, node)
        return 0, 0
    start, stop = np.int64(rowptr[node]), np.int64(rowptr[node + 1])
    if not 0 <= start <= stop <= col.size:
        note(fault, BROKEN_ROW, node)
        return 0, 0
    return start, stop
