"""The edges among a batch's nodes. A hub's row is long, and little of it is inside."""

import numpy as np

from pyg_dagnn.graph.rows import (
    STRAY_NODE,
    as_indices,
    entries_of,
    no_fault,
    note,
    report,
)
from pyg_dagnn.graph.sampling.draws import Edges, Relation
from pyg_dagnn.graph.sampling.numbering import NODE, Numbering, slot_of
from pyg_dagnn.jit.compiler import Array, helper, kernel
from pyg_dagnn.jit.simd import pointer

MARKS = 16  # for each key, so that few other keys share a mark with one
USUAL_DEGREE = 16  # within a batch; with more, the rows are read twice


def induced(relation: Relation, keys: Array, sources: Numbering, size: int) -> Edges:
    """Into these keys, from the numbered ones, which are among `size` nodes."""
    rows, room = (
        (as_indices(relation.rowptr), as_indices(relation.col)),
        USUAL_DEGREE * len(keys),
    )
    marks = np.zeros(1 << (MARKS * sources.size).bit_length(), np.uint8)
    while True:
        out, fault = np.empty((3, room), np.int64), no_fault()
        count = _search(
            *rows, size, keys, sources.slots, sources.keys, marks, out, fault
        )
        report(fault, size)
        if count <= room:
            return Edges(*out[:, :count])
        room = count


@helper
def _mark_of(key: int, marks: Array) -> int:
    """One seed's nodes have theirs close together, and so in the cache."""
    return (key + (key >> 32) * 40503) & (marks.size - 1)


@kernel
def _search(
    rowptr: Array,
    col: Array,
    size: int,
    keys: Array,
    slots: Array,
    known: Array,
    marks: Array,
    out: Array,
    fault: Array,
) -> int:
    """Counts the edges, and writes as many as `out` holds."""
    marked, nodes, count = pointer(marks), pointer(col), 0
    for key in known:
        marked[_mark_of(key, marks)] = 1
    for n in range(keys.size):
        start, stop = entries_of(rowptr, col, keys[n] & NODE, fault)
        for e in range(start, stop):
            if not 0 <= nodes[e] < size:
                note(fault, STRAY_NODE, nodes[e])
                return 0
            key = keys[n] & ~NODE | nodes[e]
            if marked[_mark_of(key, marks)]:
                place = slots[slot_of(slots, known, key)]
                if place >= 0 and count < out.shape[1]:
                    out[0, count], out[1, count], out[2, count] = place, n, e
                count += place >= 0
    return count
