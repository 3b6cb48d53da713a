"""PyG's compiled extras, from a plain `pip install`.

Two rules hold, in this order. A script that runs without the extras gives the same
results with ours: `unchanged` and `adjacency` see to that. A script that needs the real
extras gives their results.

Each of the four packages here is a thin face on `ops` and `graph`, which it imports at
its first call: PyG imports the faces, and those two import PyG.
"""

import importlib
import sys

from pyg_dagnn.extras.finder import VERSIONS, Finder, is_installed
from pyg_dagnn.imports import after_import, import_in_children

__all__ = ['install']


def install() -> list[str]:
    """Supply `pyg_lib`, `torch_scatter`, `torch_sparse` and `torch_cluster`.

    Call it before `torch_geometric` is imported. A real package that imports is left
    alone. A second call changes nothing.

    Returns:
        The names that were supplied.
    """
    finder = supply()
    for name in filter(is_installed, VERSIONS):
        importlib.import_module(name)  # which finds out whether it is broken
    return finder.supplied()


def supply() -> Finder:
    """The same, without importing anything, so a script may still set torch up."""
    for finder in sys.meta_path:
        if isinstance(finder, Finder):
            return finder
    if 'torch_geometric' in sys.modules:
        raise RuntimeError(
            'PyG looks for its extras once, and has been imported already. Move '
            'pyg_dagnn.extras.install() above the first import of torch_geometric or '
            "of pyg_dagnn's layers, or start the script with: pyg-dagnn run"
        )
    ours = Finder()
    sys.meta_path.insert(0, ours)

    def adapt_pyg() -> None:
        from pyg_dagnn.extras import forking, unchanged

        unchanged.keep(ours)
        if 'pyg_lib' in ours.supplied():
            forking.load_kernels_first()

    after_import('torch_geometric', adapt_pyg)
    import_in_children(f'{__name__}.in_worker')
    return ours
