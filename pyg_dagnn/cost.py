"""When a route is faster than PyG's: every threshold, and the function that decides.

Work is counted and never timed, so a call takes the same route in every run.
"""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor


@dataclass
class Threshold:
    """A route pays for so many of `unit`. `routes` shows `otherwise` if it does not."""

    unit: str
    otherwise: str = ''
    least: float = 0
    most: float = math.inf


class Declined(Exception):
    """PyG's own code has to run this. It holds the reason, for `routes`."""


def pays(route: Threshold, amount: float) -> bool:
    return route.least <= amount <= route.most


def require(route: Threshold, amount: float) -> None:
    if not pays(route, amount):
        raise Declined(route.otherwise)


_TOO_SMALL = 'the graph is too small to gain'
_NEW = 'the graph is too small to sort anew at each call'

# A call

# A closer look at a smaller call costs more than it could save.
CALL = Threshold("its arguments' `size_of`", _TOO_SMALL, least=2000)
# torch has drawn fewer before our kernel has begun.
DRAWS = Threshold('random numbers', least=8192)
# The same for a sample of negative edges.
SAMPLE = Threshold('draws', least=256)
# The same for indexing by a mask.
MASK = Threshold('flags', least=8192)

# torch's sparse products

# For COO and CSC, torch is done with less before we have found our copy.
COO_PRODUCT = Threshold('entries × (channels + `EDGE`)', least=200_000)
# torch multiplies CSR well, so only wide rows repay comparing it with our copy.
CSR_PRODUCT = Threshold('entries × (channels - `EDGE`)', least=10_000_000)

# A gradient's rows of zeros

# A smaller product is done before they have been found.
ZERO_ROWS = Threshold('multiply-adds', least=30_000_000)
ZERO_ROWS_HOP = Threshold('entries × channels', least=2_000_000)
# With more, copying them out and back takes what the dense product saves.
USED_ROWS = Threshold('the share of rows that are not zero', most=0.4)
# From more, a hop that writes all over its result is no faster than the usual one.
USED_ROWS_HOP = Threshold('the share of rows that are not zero', most=0.15)

# Sparse features

# Fewer are multiplied before a scan has begun.
SCAN = Threshold('numbers', least=1 << 17)
# Above this, a dense product is as fast.
SPARSE = Threshold(
    'the share of non-zeros', 'over 40% of the features are not zero', most=0.4
)
# The same, if one product without dropout has to pay for the scan.
SPARSE_ONCE = Threshold(
    'the share of non-zeros', 'over 12% of the features are not zero', most=0.12
)

# A layer's messages

# PyG is done with less before we have a plan.
PLAN = Threshold('`message_work`', _TOO_SMALL, least=700_000)
# With fewer, work on nodes is no saving.
SOURCES = Threshold('edges a source', 'there are too few edges for so many sources', 2)
TARGETS = Threshold('edges a target', 'there are too few edges for so many targets', 1)
# One call repays the sort of a graph that never comes again.
SORT = Threshold('edges × channels', _NEW, least=2_000_000)
# On a GPU, the launches of a sort outlast a smaller tensor of messages.
GPU_SORT = Threshold(
    'edges', 'on a GPU, so small a graph is faster unsorted', 1_000_000
)
# A kernel on unsorted edges repays a recording whose plan saves nothing else.
UNSORTED = Threshold('edges × channels', _NEW, least=1_500_000)
# The same, if the plan also moves work from the edges to the nodes, or has no kernel.
UNSORTED_REWRITTEN = Threshold('edges × channels', _NEW)
NO_KERNEL = Threshold('edges × channels', _NEW, least=math.inf)
# The same for GIN, which needs no recording.
UNSORTED_GIN = Threshold('edges × channels', _TOO_SMALL, least=100_000)
# Attention on edge features sorts and sweeps a second graph.
EDGE_ATTENTION = Threshold('edges × channels', _TOO_SMALL, least=500_000)
# torch takes about a second for so many, and so does a kernel to compile.
COMPILE = Threshold("numbers that a layer's steps have written", least=500_000_000)

# A plan

# A longer expression takes longer to plan and to compile than it saves.
EXPRESSION = Threshold('operations', most=200)
# Each linear layer that goes ahead of a sum repeats them, on narrower rows.
NARROWING = Threshold('operations', most=40)
# Work on so few for each edge is as cheap as on nodes, and fits a kernel's registers.
NARROW_ROW = Threshold('channels', most=32)
# A record copies an operand on the edges. A wide one costs more than x_j would.
EDGE_OPERAND = Threshold("its width over the stand-in's", most=4)
# W a - W b then loses at most 6 of the 24 bits that W (a - b) has in float32.
SPLIT = Threshold('the largest term over the typical difference', most=64)
# Fewer are in some cache anyway, and not worth computing twice.
BLOCKS = Threshold("numbers in the messages' widest step", least=(1 << 22) + 1)
# Blocks multiply again in the backward pass, which staying in the cache has to repay.
BLOCK_PRODUCTS = Threshold('multiply-adds for each number written', most=100)
# A result for each edge is worth blocks only if it is much narrower than its steps.
BLOCK_RESULT = Threshold('the widest step over what is read and written', least=4)
# Our kernels for a BatchNorm ahead of a linear layer keep its row in registers.
FOLDED_NORM = Threshold('outputs', most=64)

# What PyG's steps cost, in channels for each edge

EDGE = 32  # finding an edge's rows
STEP = 8  # one of torch's operations, beside its width
NORMALISING = 600  # the many small steps of `gcn_norm`
ATTENTION = 3  # as a multiple of a plain sum's
RELATION = 50_000  # one pass of `RGCNConv`'s loop, for all edges together
GATHERING = 8  # multiply-adds of a dense product that take as long as one number's hop


def message_work(edges: int, channels: int) -> int:
    """torch scatters fewer than 16 channels on a path that is as slow as 32."""
    return edges * ((channels if channels >= 16 else 32) + EDGE)


def narrows(
    weight: Tensor, targets: int = 1, sources: float = 1, edges: int = 1
) -> bool:
    """Whether hops are cheaper after this weight [outputs, inputs] than before it."""
    outputs, inputs = weight.shape
    first = sources * inputs * outputs + GATHERING * edges * outputs
    return first < targets * inputs * outputs + GATHERING * edges * inputs


def size_of(values: Iterable[object]) -> float:
    """The largest one, in numbers of an index or in sixteens of other numbers."""
    size = 0.0
    for value in values:
        if isinstance(value, Tensor):
            own = value.numel() / (16 if value.is_floating_point() else 1)
        elif value is None or isinstance(value, (int, float, str)):
            continue
        elif isinstance(value, tuple):
            own = size_of(value)
        elif isinstance(value, dict):
            own = size_of(value.values())
        elif _is_data(value):
            own = size_of(vars(value)['_store']._mapping.values())
        else:
            return math.inf
        if own > size:
            size = own
    return size


def _is_data(value: object) -> bool:
    """Without importing PyG, which a script may never do."""
    pyg = sys.modules.get('torch_geometric.data.data')
    return isinstance(value, getattr(pyg, 'Data', ()))
