"""Fused K-hop graph propagation for PyTorch Geometric."""

import importlib
import warnings
from typing import TYPE_CHECKING

from pyg_dagnn import extras
from pyg_dagnn.imports import after_import

if TYPE_CHECKING:
    from pyg_dagnn.acceleration import accelerate, compare, routes
    from pyg_dagnn.batching import hops
    from pyg_dagnn.nn import (
        APPNP,
        DAGNN,
        GCN,
        GRAND,
        DAGNNProp,
        DropoutLinear,
        GCNConv,
        GPRProp,
        LabelPropagation,
        LGConv,
        Propagation,
        SGConv,
        SSGConv,
        TAGConv,
    )
    from pyg_dagnn.prediction.predictor import NodePredictor
    from pyg_dagnn.training import TrainConfig, fit

__version__ = '0.5.0'

__all__ = [
    'APPNP',
    'DAGNN',
    'GCN',
    'GRAND',
    'DAGNNProp',
    'DropoutLinear',
    'GCNConv',
    'GPRProp',
    'LGConv',
    'LabelPropagation',
    'NodePredictor',
    'Propagation',
    'SGConv',
    'SSGConv',
    'TAGConv',
    'TrainConfig',
    'accelerate',
    'compare',
    'extras',
    'fit',
    'hops',
    'routes',
]


def load_ipython_extension(_: object) -> None:
    """`%load_ext pyg_dagnn` is `pyg-dagnn run` for a notebook."""
    try:
        extras.supply()
    except RuntimeError:
        warnings.warn(
            'PyG has been imported already, so its extras cannot be supplied. For '
            'those, restart the kernel, and run %load_ext pyg_dagnn first.',
            stacklevel=2,
        )
    process = f'{__name__}.acceleration.models.process'
    after_import('torch', lambda: importlib.import_module(process).start())


def __getattr__(name: str) -> object:
    # On first use, so that the command can handle Ctrl-C while torch is loading.
    if name not in __all__:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    homes = {
        'accelerate': 'acceleration',
        'compare': 'acceleration',
        'routes': 'acceleration',
        'hops': 'batching',
        'TrainConfig': 'training',
        'fit': 'training',
        'NodePredictor': 'prediction.predictor',
    }
    home = homes.get(name, 'nn')
    return getattr(importlib.import_module(f'{__name__}.{home}'), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
