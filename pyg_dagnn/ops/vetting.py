"""A GPU's kernels, each compared with its portable form at its first use there.

CI can only interpret them, and a card or a compiler may still get one wrong.
"""

import warnings
from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from pyg_dagnn.graph import CSR, Pattern
from pyg_dagnn.internals import leaves
from pyg_dagnn.ops import portable

NODES = 24
HUB = 600  # entries in a row and in a column, which the kernels cut into segments
EDGES = 2 * HUB + 40
HEADS = 2
CHANNELS = 5
K = 2
TOLERANCE = 1e-3  # of a result's largest number; float32 sums agree far better


class Vetted(ModuleType):
    def __init__(self, backend: ModuleType, device: torch.device) -> None:
        super().__init__(f'the kernels on {device}')
        self._backend = backend
        self._device = device

    def __getattr__(self, name: str) -> Callable[..., object]:
        chosen, definition = getattr(self._backend, name), getattr(portable, name)
        if chosen is not definition:
            with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
                args = _trials(self._device)[name]
                pairs = zip(leaves(chosen(*args)), leaves(definition(*args)))
            if not all(_agree(*pair) for pair in pairs):
                warnings.warn(
                    f'The kernel {name} gives wrong numbers on {self._device}, so the '
                    'slower portable one runs.',
                    stacklevel=2,
                )
                chosen = definition
        setattr(self, name, chosen)
        return chosen


def _agree(got: Tensor, want: Tensor) -> bool:
    return bool((got - want).abs().max() <= TOLERANCE * want.abs().max())


def _trials(device: torch.device) -> dict[str, tuple[CSR | Tensor | float, ...]]:
    """The arguments for each operator, drawn without touching the user's seed."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        numbers = torch.rand(shape, generator=generator, device='cpu') - 0.4
        return numbers.to(device, torch.float32)

    ends = torch.randint(NODES - 1, (2, EDGES), generator=generator, device='cpu')
    ends[0, :HUB] = ends[1, HUB : 2 * HUB] = 1
    source, target = ends.to(device)
    pattern = Pattern(source, target, (NODES, NODES))
    A, entries = pattern.weighted(draw(EDGES) / 20, mean=False), pattern.entries
    x, grad, s, b = (
        draw(NODES, CHANNELS),
        draw(NODES, CHANNELS),
        draw(CHANNELS),
        draw(1),
    )
    _, hops, gates = portable.gated_forward(A, x, s, b, K, K, K + 1)
    left, right = draw(NODES, HEADS, CHANNELS), draw(NODES, HEADS, CHANNELS)
    weight = draw(EDGES, HEADS)
    return {
        'product': (A, x),
        'series': (A, x, draw(K + 1)),
        'series_backward': (A.t(), x, draw(K + 1), grad),
        'gated_forward': (A, x, s, b, K, K, K + 1),
        'gated_backward': (A, x, s, hops, gates, grad),
        'edge_dots': (entries, left, right),
        'additive_scores': (entries, left, right, draw(HEADS, CHANNELS), 0.2),
        'slope_sums': (entries, weight, left, right, 0.2),
        'weighted_sum': (entries, weight, right),
        'edge_softmax': (entries, weight),
        'edge_softmax_backward': (entries, weight.abs(), draw(EDGES, HEADS)),
    }
