"""How the rows of a matrix are shared out among a GPU's programs."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_dagnn.graph.csr import CSR

SEGMENT = 256  # longer rows are cut up, so that a launch never waits for one hub


class Schedule(NamedTuple):
    """Tables with a column for each sum to take."""

    # Row, first entry, length, the row again, first segment, segments. Longest first,
    # so that one program's rows are about equally long and slow programs start early.
    rows: Tensor
    # Number, first entry, length, row: what rows hold past their first SEGMENT entries.
    segments: Tensor


def schedule(matrix: CSR) -> Schedule:
    length, row = matrix.rowptr.diff().sort(descending=True, stable=True)
    start = matrix.rowptr[row]
    count = (length - 1).clamp(min=0) // SEGMENT
    first = count.cumsum(0) - count
    rows = torch.stack([row, start, length.clamp(max=SEGMENT), row, first, count])

    hub = torch.repeat_interleave(count)
    if hub.numel() == 0:
        return Schedule(rows, rows.new_empty(4, 0))
    number = torch.arange(hub.numel(), device=hub.device)
    skip = (number - first[hub] + 1) * SEGMENT
    rest = (length[hub] - skip).clamp(max=SEGMENT)
    return Schedule(rows, torch.stack([number, start[hub] + skip, rest, row[hub]]))
