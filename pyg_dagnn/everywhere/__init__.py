"""The extras and `accelerate`, for a whole process that never asks for them.

Nothing here imports torch before the process itself does.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pyg_dagnn import extras
from pyg_dagnn.imports import after_import

if TYPE_CHECKING:
    from torch.nn import Module


class Observer:
    """Hears of the outermost module of each model."""

    def before_first_call(
        self, model: 'Module', args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        pass

    def before_small_call(self, model: 'Module') -> None:
        pass

    def after_call(self, model: 'Module') -> None:
        pass


def start(observer: Observer | None = None) -> None:
    def take_over() -> None:
        from pyg_dagnn.everywhere import patches

        patches.apply(observer or Observer())

    try:
        extras.supply()
    except RuntimeError:
        warnings.warn(
            'PyG has been imported already, so its extras cannot be supplied. For '
            'those, restart the kernel, and run %load_ext pyg_dagnn first.',
            stacklevel=2,
        )
    after_import('torch_geometric', take_over)
