"""`accelerate`: the same results as PyG's, sooner. There are three ways in.

| Folder      | It takes over               | For                                      |
| `overrides` | One of torch's operators    | Dropout's masks, and sparse products     |
| `models`    | A model's call              | Sparse features, and the reports         |
| `messages`  | A layer's `propagate`       | Any `message`, recorded and then planned |

`conv` has the few layers of PyG that gain only as a whole.

Follow a call from `switch.accelerate` to `models.call`, which gets each module's calls.
It hands a layer's to `conv`, or else to `messages.propagate`, whose package names the
stages from there. `pyg_dagnn.cost` decides whether a route pays, and wherever one does
not apply, `cost.Declined` leaves the work to PyG.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyg_dagnn.acceleration.models.comparison import compare
    from pyg_dagnn.acceleration.models.routes import routes
    from pyg_dagnn.acceleration.switch import accelerate

__all__ = ['accelerate', 'compare', 'routes']
_HOMES = {
    'accelerate': 'switch',
    'compare': 'models.comparison',
    'routes': 'models.routes',
}


def __getattr__(name: str) -> object:
    # On first use, so that `pyg-dagnn run` loads no kernels for a script without gain.
    if name not in _HOMES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(importlib.import_module(f'{__name__}.{_HOMES[name]}'), name)
