"""The operations that can be recorded, and each way in which torch spells them.

Every one treats each row by itself, draws no random numbers and changes no state. So it
may run on nodes in place of edges, on a block of edges, or twice.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_dagnn.internals import is_view_of

Function = Callable[..., Tensor]
Words = tuple[object, ...]  # an operation's name, and then its arguments
SAME = 'same'  # the name for a call that returns its argument


class Operation(NamedTuple):
    function: Function
    aligned: bool = True  # its tensors broadcast. If not, only the first has rows
    channels: bool = False  # it works along the last dimension
    is_view: bool = False


def _unary(*names: str) -> dict[str, Operation]:
    return {name: Operation(getattr(torch, name)) for name in names}


_PLAIN = (
    'abs cos exp log log1p neg reciprocal rsqrt sigmoid sin sqrt square tanh'.split()
)
OPERATIONS = {
    **_unary(*_PLAIN, 'relu'),
    'add': Operation(torch.add),
    'sub': Operation(torch.sub),
    'mul': Operation(torch.mul),
    'div': Operation(torch.div),
    'pow': Operation(torch.pow),
    'maximum': Operation(torch.maximum),
    'minimum': Operation(torch.minimum),
    'clamp': Operation(torch.clamp),
    'elu': Operation(F.elu),
    'gelu': Operation(lambda x, how: F.gelu(x, approximate=how)),
    'leaky_relu': Operation(F.leaky_relu),
    'silu': Operation(F.silu),
    'softplus': Operation(F.softplus),
    'to': Operation(Tensor.to),
    'cat': Operation(lambda *parts: torch.cat(parts, -1), channels=True),
    'matmul': Operation(torch.matmul, channels=True),
    'linear': Operation(F.linear, aligned=False, channels=True),
    'layer_norm': Operation(F.layer_norm, aligned=False, channels=True),
    'normalize': Operation(lambda x, p, eps: F.normalize(x, p, -1, eps), channels=True),
    'softmax': Operation(lambda x: x.softmax(-1), channels=True),
    'sum': Operation(torch.sum, channels=True),
    'mean': Operation(torch.mean, channels=True),
    'norm': Operation(torch.linalg.vector_norm, channels=True),
    'columns': Operation(lambda x, a, b: x[..., a:b], channels=True, is_view=True),
    'view': Operation(lambda x, *rest: x.reshape(x.size(0), *rest), is_view=True),
}

# A spelling has the signature of torch's function, less the options that we lack. It
# returns None, or does not fit the call, where torch has to do the work.


def _simple(name: str, *args: object) -> Words:
    return name, *args


def _reflected(name: str, x: Tensor, other: Tensor | float) -> Words | None:
    if not isinstance(other, (int, float)):
        return None
    if name == 'div':  # as torch has it
        return name, torch.tensor(other, dtype=x.dtype), x
    return name, other, x


def _power(x: Tensor, exponent: Tensor | float) -> Words:
    is_square = isinstance(exponent, (int, float)) and exponent == 2
    return ('square', x) if is_square else ('pow', x, exponent)


def _matmul(left: Tensor, right: Tensor) -> Words:
    if right.dim() == 2 and type(right) in (Tensor, torch.nn.Parameter):
        return 'linear', left, right.t(), None
    return 'matmul', left, right


def _of_rank(rank: int, left: Tensor, right: Tensor) -> Words | None:
    fits = left.dim() == right.dim() == rank and (rank == 2 or len(left) == len(right))
    return _matmul(left, right) if fits else None


def _is_last(x: Tensor, dim: int) -> bool:
    return dim in (-1, x.dim() - 1)


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Words | None:
    return ('cat', *tensors) if _is_last(tensors[0], dim) else None


def _over(name: str, x: Tensor, dim: int, keepdim: bool = False) -> Words:
    return name, x, tuple(dim) if isinstance(dim, list) else dim, keepdim


def _norm(
    x: Tensor,
    p: float | str = 'fro',
    dim: int | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Words | None:
    fits = isinstance(dim, int) and out is None and dtype is None
    return ('norm', x, 2 if p == 'fro' else p, dim, keepdim) if fits else None


def _normalize(
    x: Tensor, p: float = 2, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Words | None:
    return ('normalize', x, p, eps) if _is_last(x, dim) and out is None else None


def _softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Words | None:
    return ('softmax', x) if _is_last(x, dim) and dtype is None else None


def _layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Words:
    return 'layer_norm', x, tuple(shape), weight, bias, eps


def _dropout(
    x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Words | None:
    return (SAME, x) if p == 0 or (0 <= p <= 1 and not training) else None


def _convert(
    function: Function, x: Tensor, *args: object, **kwargs: object
) -> Words | None:
    sample = torch.empty(0, dtype=x.dtype, device=x.device)
    out = function(sample, *args, **kwargs)
    if out is sample:
        return SAME, x
    is_cast = out.device == x.device and out.dtype != x.dtype
    return ('to', x, out.dtype) if is_cast else None


def meta_like(
    shape: Sequence[int],
    strides: Sequence[int] | None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    if strides is None:
        return torch.empty(shape, dtype=dtype, device='meta')
    return torch.empty_strided(shape, strides, dtype=dtype, device='meta')


def _reshape(
    function: Function, x: Tensor, *args: object, **kwargs: object
) -> Words | None:
    sample = meta_like(x.shape, x.stride(), x.dtype)
    out = function(sample, *args, **kwargs)
    if out is sample:
        return SAME, x
    keeps_rows = out.shape[:1] == x.shape[:1] and out.dtype == x.dtype
    return (
        ('view', x, *out.shape[1:]) if keeps_rows and is_view_of(out, sample) else None
    )


def _columns(x: Tensor, key: object) -> Words | None:
    match key:
        case (first, slice(step=None) as part):
            is_whole = first is ... or (x.dim() == 2 and first == slice(None))
            return ('columns', x, part.start, part.stop) if is_whole is True else None
    return None


def everywhere(name: str) -> list[Function]:
    return [getattr(home, name) for home in (torch, Tensor) if hasattr(home, name)]


def _each(
    names: Sequence[str], spelling: Callable[..., Words | None]
) -> dict[Function, Callable[..., Words | None]]:
    """The spelling, given its name, for the function and the method of each name."""
    return {f: partial(spelling, name) for name in names for f in everywhere(name)}


_ARITHMETIC = ('add', 'sub', 'mul', 'div')
_VIEWS = 'view reshape flatten unflatten squeeze unsqueeze'.split()
SPELLINGS: dict[Function, Callable[..., Words | None]] = {
    **_each([*_PLAIN, 'relu'], _simple),
    **_each([*_ARITHMETIC, 'maximum', 'minimum'], lambda name, a, b: (name, a, b)),
    **_each(['sum', 'mean'], _over),
    **_each(['clamp'], lambda name, x, min=None, max=None: (name, x, min, max)),
    **dict.fromkeys([*everywhere('pow'), Tensor.__pow__], _power),
    **dict.fromkeys([*everywhere('matmul'), Tensor.__matmul__], _matmul),
    **dict.fromkeys(everywhere('mm'), partial(_of_rank, 2)),
    **dict.fromkeys(everywhere('bmm'), partial(_of_rank, 3)),
    **dict.fromkeys([torch.cat, torch.concat], _cat),
    **dict.fromkeys(everywhere('norm'), _norm),
    **dict.fromkeys(everywhere('softmax'), _softmax),
    **{f: partial(_reshape, f) for name in _VIEWS for f in everywhere(name)},
    **{f: partial(_convert, f) for f in (Tensor.to, Tensor.float, Tensor.double)},
    Tensor.__getitem__: _columns,
    Tensor.__rsub__: partial(_reflected, 'sub'),
    Tensor.__rtruediv__: partial(_reflected, 'div'),
    Tensor.contiguous: lambda x: (SAME, x) if x.is_contiguous() else None,
    F.dropout: _dropout,
    F.elu: lambda x, alpha=1.0: ('elu', x, alpha),
    F.gelu: lambda x, approximate='none': ('gelu', x, approximate),
    F.layer_norm: _layer_norm,
    F.leaky_relu: lambda x, negative_slope=0.01: ('leaky_relu', x, negative_slope),
    F.linear: lambda x, weight, bias=None: ('linear', x, weight, bias),
    F.normalize: _normalize,
    F.relu: lambda x: ('relu', x),
    F.silu: lambda x: ('silu', x),
    F.softmax: lambda x, dim, _stacklevel, dtype: _softmax(x, dim, dtype),
    F.softplus: lambda x, beta=1, threshold=20: (
        ('softplus', x) if (beta, threshold) == (1, 20) else None
    ),
}
# The same, but the result takes the place of the first argument.
IN_PLACE = {
    getattr(Tensor, f'{name}_'): getattr(Tensor, name)
    for name in (*_ARITHMETIC, 'clamp', 'relu', 'sigmoid', 'tanh')
}
