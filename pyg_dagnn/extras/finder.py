"""Answers for the extras' names: to `import`, and to `importlib.metadata`."""

import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

# Those of the real packages that we answer for.
VERSIONS = {
    'pyg_lib': '0.6.0',
    'torch_scatter': '2.1.2',
    'torch_sparse': '0.6.18',
    'torch_cluster': '1.6.3',
}
_FOLDER = [os.path.dirname(__file__)]


class Finder:
    def __init__(self) -> None:
        self.broken: set[str] = set()
        self.has_user_imported_sparse = False
        self._hidden: dict[str, ModuleType] = {}

    def supplied(self) -> list[str]:
        return [n for n in VERSIONS if n in self.broken or not is_installed(n)]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in VERSIONS:
            return None
        if name not in self.broken and (real := _real_spec(name)) is not None:
            return self._with_fallback(real)
        if name == 'torch_cluster':  # of which PyG 2.8 would warn, unasked
            warnings.filterwarnings('ignore', "'torch-cluster' is no longer necessary")
        spec = PathFinder.find_spec(name, _FOLDER)
        if name == 'torch_sparse' and spec is not None:
            self._note_its_import(spec)
        return spec

    def find_distributions(
        self, context: 'DistributionFinder.Context'
    ) -> Iterator['Distribution']:
        from pyg_dagnn.extras import metadata

        if context.path is sys.path:  # and not some other environment's
            yield from metadata.distributions(self.supplied(), context.name)

    def hide_sparse(self) -> None:
        """PyG has imported torch_sparse. Make the next import show, as the user's.

        TorchScript needs the submodules in place, so each shows that it is read.
        """
        if self.has_user_imported_sparse:
            return
        for name in [n for n in sys.modules if n.partition('.')[0] == 'torch_sparse']:
            module = self._hidden[name] = sys.modules.pop(name)
            if name != 'torch_sparse':
                sys.modules[name] = self._shown_when_read(module)

    def _show_sparse(self) -> None:
        self.has_user_imported_sparse = True
        sys.modules.update(self._hidden)

    def _shown_when_read(self, module: ModuleType) -> ModuleType:
        def read(name: str) -> object:
            if name == '__all__':  # as `import *` asks
                self._show_sparse()
                return [each for each in vars(module) if not each.startswith('_')]
            value = getattr(module, name)
            self._show_sparse()
            return value

        cover = ModuleType(module.__name__)
        vars(cover).update({n: x for n, x in vars(module).items() if n[:2] == '__'})
        vars(cover)['__getattr__'] = read
        return cover

    def _note_its_import(self, spec: ModuleSpec) -> None:
        assert spec.loader is not None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            if self._hidden:
                self._show_sparse()
            else:
                self.has_user_imported_sparse = 'torch_geometric' not in sys.modules
                execute(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]

    def _with_fallback(self, spec: ModuleSpec) -> ModuleSpec:
        name, loader = spec.name, spec.loader
        assert loader is not None
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            try:
                execute(module)
            except Exception as error:
                message = 'is installed, but does not import, so pyg_dagnn supplies it.'
                warnings.warn(f'{name} {message} ({error})', stacklevel=2)
                self.broken.add(name)
                for part in [m for m in sys.modules if m.partition('.')[0] == name]:
                    del sys.modules[part]
                importlib.import_module(name)

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def is_installed(name: str) -> bool:
    return _real_spec(name) is not None


def _real_spec(name: str) -> ModuleSpec | None:
    """A bare folder of that name is no package."""
    for finder in sys.meta_path:
        if not isinstance(finder, Finder) and hasattr(finder, 'find_spec'):
            spec = finder.find_spec(name, None)
            if spec is not None and spec.origin is not None:
                return spec
    return None
