"""torch-scatter's functions, on torch's own reductions. TorchScript compiles them."""

import sys

from pyg_dagnn.extras import names
from pyg_dagnn.extras.finder import VERSIONS

from . import utils
from .composite import (
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    scatter_std,
)
from .scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from .segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from .segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)

torch_scatter = sys.modules[__name__]  # as the real one has it
__all__ = ['__version__', 'torch_scatter']
__all__ += [name for name in dir() if name.startswith(('gather', 'scatter', 'segment'))]
__version__ = VERSIONS['torch_scatter']
cuda_version = -1

_PLACEHOLDERS = ' '.join(
    f'{name}_placeholder'
    for name in """cuda_version gather_coo gather_csr scatter scatter_arg segment_coo
    segment_coo_arg segment_csr segment_csr_arg""".split()
)
_BASICS = 'broadcast scatter_max scatter_sum'
names.add_modules(
    __name__,
    {
        'composite.logsumexp': f'scatter_logsumexp {_BASICS}',
        'composite.softmax': f'scatter_log_softmax scatter_softmax {_BASICS}',
        'composite.std': f'scatter_std {_BASICS}',
        'placeholder': _PLACEHOLDERS,
        'testing': names.TESTING,
    },
    vars(utils),
    names.lacking(_PLACEHOLDERS),
    names.testing(),
)
