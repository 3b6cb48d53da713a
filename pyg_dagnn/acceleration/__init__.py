"""`accelerate`: one plan for each `propagate` of any PyG model.

PyG's own `propagate` and the user's own `message` run, on tensors that only note what
is done to them. What they noted goes through four stages, each a file:

1. `record` notes the operations of `vocabulary`, and gives an `expression`.
2. `rewrite` makes that cheaper, by a table of rules.
3. `lower` turns it into a plan: our operators, generated kernels and torch.
4. `run` carries the plan out.

`switch` puts us into a model, and `layers` into one layer's call. `stand_in` is the
tensor that a user's code gets, and `places` keeps its place in autograd's graph.
`features` finds sparse input, and `copies` has the layers that gain only as a whole.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyg_dagnn.acceleration.comparison import compare
    from pyg_dagnn.acceleration.report import routes
    from pyg_dagnn.acceleration.switch import accelerate

__all__ = ['accelerate', 'compare', 'routes']
_HOMES = {'accelerate': 'switch', 'compare': 'comparison', 'routes': 'report'}


def __getattr__(name: str) -> object:
    # On first use, so that `pyg-dagnn run` loads no kernels for a script without gain.
    if name not in _HOMES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(importlib.import_module(f'{__name__}.{_HOMES[name]}'), name)
