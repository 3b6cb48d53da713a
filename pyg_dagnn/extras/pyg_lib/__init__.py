"""pyg-lib's samplers, point clouds, splines, METIS and products."""

from pyg_dagnn.extras import names
from pyg_dagnn.extras.finder import VERSIONS

from . import dense, ops, partition, sampler
from .home import get_home_dir, set_home_dir

__all__ = ['__version__', 'cuda_version', 'get_home_dir', 'set_home_dir']
__version__ = VERSIONS['pyg_lib']

_TESTING = """get_ogb_mag_hetero_sparse_matrix get_sparse_matrix onlyCUDA onlyTriton
    remap_keys to_edge_index withCUDA withDataset withSeed"""
_TRITON = 'TritonJit fused_scatter_reduce_kernel tl triton'
_REDUCTIONS = ['sum', 'mean', 'min', 'max']


def cuda_version() -> int:
    return -1


load_library = names.lacking('load_library')['load_library']
names.add_modules(
    __name__,
    {
        '_triton': _TRITON,
        'ops': 'GroupedMatmul pytreeify',
        'ops.scatter_reduce': f"""fused_scatter_reduce {_TRITON}
            NONE NUM_REDUCTIONS OPT_REDUCTIONS REDUCTIONS""",
        'sampler': 'NodeType RelType',
        'testing': f'get_home_dir {_TESTING}',
    },
    vars(dense),
    names.lacking(f'GroupedMatmul pytreeify {_TESTING} {_TRITON}'),
    {'NONE': 'none', 'NUM_REDUCTIONS': len(_REDUCTIONS), 'REDUCTIONS': _REDUCTIONS},
    {'OPT_REDUCTIONS': ['none', *_REDUCTIONS], 'NodeType': str, 'RelType': str},
)
