"""What PyG can do without an extra, it goes on doing that way.

With the extras' flags set, these modules of PyG would break ties another way, or copy
more, and a scripted model would change. So they are shown the flags as they were.
"""

import importlib
from types import ModuleType

import torch_geometric
from torch import Tensor
from torch_geometric.utils import _segment

from pyg_dagnn.extras import torch_scatter
from pyg_dagnn.extras.finder import Finder

MODULES = ('edge_index', 'nn.to_hetero_module', 'utils._scatter', 'utils._softmax')
# For pyg-lib's faster forms of what PyG can do alone. Ours are no faster.
SHORTCUTS = 'WITH_GMM WITH_INDEX_SORT WITH_SAMPLED_OP WITH_SEGMM WITH_SOFTMAX'.split()


class _Except(ModuleType):
    """A module, but for some attributes."""

    def __init__(self, module: ModuleType, **changed: object) -> None:
        super().__init__(module.__name__)
        vars(self).update(changed, __getattr__=lambda name: getattr(module, name))


def keep(finder: Finder) -> None:
    supplied = finder.supplied()
    flags = {f'WITH_{name.upper()}': False for name in supplied}
    pyg = _Except(torch_geometric, typing=_Except(torch_geometric.typing, **flags))
    for name in MODULES:
        vars(importlib.import_module(f'torch_geometric.{name}'))['torch_geometric'] = (
            pyg
        )
    if 'pyg_lib' in supplied:
        vars(torch_geometric.typing).update(dict.fromkeys(SHORTCUTS, False))
    if 'torch_sparse' in supplied:
        from pyg_dagnn.extras import adjacency

        adjacency.install(finder)
    if 'torch_scatter' in supplied:
        _segment.torch_scatter = _Except(torch_scatter, segment_csr=segment_csr)


def segment_csr(src: Tensor, ptr: Tensor, reduce: str) -> Tensor:
    """Alone, PyG reduces only along the first dimension."""
    if ptr.dim() == 1:
        return _segment._torch_segment(src, ptr, reduce)
    return torch_scatter.segment_csr(src, ptr, None, reduce)
