"""When a sum is worth putting off, so that a linear layer may go ahead of it."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.parameter import is_lazy

from pyg_dagnn import internals
from pyg_dagnn.acceleration.record import Record
from pyg_dagnn.acceleration.scope import Scope
from pyg_dagnn.dispatch.modules import is_plain
from pyg_dagnn.dispatch.narrowing import narrows
from pyg_dagnn.modes import Mode

MAX_SIZE = 40  # operations; each linear layer repeats them, on narrower rows
FIRST = 'a linear layer goes first'


def may_follow(scope: Scope, width: int) -> bool:
    """Whether the layer has a weight that could narrow rows of this width.

    One with a single output is a gate, beside which the whole sum is needed too. A
    wrong guess costs only time, so the weights are looked at once.
    """
    layer, memory = scope.module, scope.memory
    if memory.narrowed is None:
        weights = list(layer.parameters())
        shapes = [w.shape for w in weights if is_plain(w) and w.dim() == 2]
        found = {max(shape) for shape in shapes if 1 < min(shape) < max(shape)}
        if any(map(is_lazy, weights)):
            return False
        memory.narrowed = found
    return width in memory.narrowed and not internals.has_compiled_part(layer)


def may_lead_to_it(mode: Mode, op: str, samples: Sequence[object], out: Tensor) -> bool:
    """Whether a linear layer could pass this operation on nodes, or is it."""
    if not mode.may_reorder():
        return False
    shapes = [x.shape if isinstance(x, Tensor) else () for x in samples]
    alike = [
        isinstance(x, Tensor) and (x.shape, x.dtype) == (out.shape, out.dtype)
        for x in samples
    ]
    if op in ('add', 'sub'):
        return all(alike)
    if op in ('mul', 'div'):
        orders = ((0, 1), (1, 0)) if op == 'mul' else ((0, 1),)
        return any(alike[a] and shapes[b][-1:] in ((), (1,)) for a, b in orders)
    return op == 'linear' and len(shapes[1]) == 2


def pays(x: Record, weight: Tensor, scope: Scope) -> bool:
    edges, rows = _beneath(x, set())
    if not narrows(weight, x.rows, rows, edges) or x.size > MAX_SIZE:
        return False
    if edges:
        scope.gains[FIRST] = None
    return True


def _beneath(x: Record, seen: set[int]) -> tuple[int, float]:
    """The edges of its sums, and the dense rows that those start from."""
    if id(x) in seen or x.sample.shape[-1:] in ((), (1,)) or x.on is None:
        return 0, 0
    seen.add(id(x))
    if x.op == 'dense' and x.value is None:
        return 0, len(x.args[0].col) / x.sample.size(1)  # type: ignore[attr-defined]
    if x.value is not None:
        return 0, x.rows
    parts = [_beneath(arg, seen) for arg in x.args if type(arg) is Record]
    edges = sum(part[0] for part in parts) + (x.rows if x.op == 'gather' else 0)
    return edges, sum(part[1] for part in parts)
