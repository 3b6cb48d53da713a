"""PyG's compiled extras, from a plain `pip install`.

Each of the four packages here is a thin face on `ops` and `graph`, which it imports at
its first call: PyG imports the faces, and those two import PyG.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from pyg_dagnn.imports import after_import, import_in_children

__all__ = ['install']

PACKAGES = ('pyg_lib', 'torch_scatter', 'torch_sparse', 'torch_cluster')


def install() -> list[str]:
    """Supply `pyg_lib`, `torch_scatter`, `torch_sparse` and `torch_cluster`.

    Call it before `torch_geometric` is imported. A real package that imports is left
    alone. A second call changes nothing.

    Returns:
        The names that were supplied.
    """
    for finder in sys.meta_path:
        if isinstance(finder, _Finder):
            return list(finder.names)
    if 'torch_geometric' in sys.modules:
        raise RuntimeError(
            'PyG looks for its extras once, and has been imported already. Move '
            'pyg_dagnn.extras.install() above the first import of torch_geometric or '
            "of pyg_dagnn's layers, or start the script with: pyg-dagnn run"
        )
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    for name in PACKAGES:  # a real torch_sparse may need our torch_scatter
        if _is_installed(importlib.util.find_spec(name)):
            if _imports(name):
                continue
            finder.broken.add(name)
        finder.names.append(name)
    after_import('torch_geometric', finder.keep_pygs_own_code)
    import_in_children(f'{__name__}.in_worker')
    return list(finder.names)


class _Finder:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.broken: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.names:
            return None
        finder = importlib.machinery.PathFinder
        if name not in self.broken and _is_installed(finder.find_spec(name)):
            return (
                None  # in a folder that has joined the path since, as a script's does
            )
        if name == 'torch_cluster':  # of which PyG 2.8 would warn, unasked
            warnings.filterwarnings('ignore', "'torch-cluster' is no longer necessary")
        return finder.find_spec(name, __path__)

    def keep_pygs_own_code(self) -> None:
        from pyg_dagnn.extras import unchanged

        unchanged.keep(self.names)


def _is_installed(spec: importlib.machinery.ModuleSpec | None) -> bool:
    """A bare folder of that name is not."""
    return spec is not None and spec.origin is not None


def _imports(name: str) -> bool:
    try:
        importlib.import_module(name)
    except Exception as error:
        warnings.warn(
            f'{name} is installed, but does not import, so pyg_dagnn supplies it. '
            f'({error})',
            stacklevel=3,
        )
        for module in [m for m in sys.modules if m.startswith(f'{name}.')]:
            del sys.modules[module]
        return False
    return True
