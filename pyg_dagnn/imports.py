"""Work that waits for a module to be imported, here or in a worker.

A script may set torch's environment variables before it imports torch, so we do not
import it first.
"""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType


def after_import(name: str, action: Callable[[], object]) -> None:
    """Run `action` once that module has been imported, or now if it has."""
    from wrapt import register_post_import_hook

    register_post_import_hook(lambda _: action(), name)


def import_pyg() -> None:
    """For our kernels, in a script that may not use it, and so keeps torch's functions.

    PyG replaces these two with ones that TorchScript cannot compile.
    """
    if 'torch_geometric' not in sys.modules:
        torch = vars(sys.modules['torch'])
        own = {name: torch[name] for name in ('index_select', 'select')}
        importlib.import_module('torch_geometric')
        torch.update(own)


def import_in_children(module: str) -> None:
    """Make it the first import of each worker that is spawned from now on."""

    def extend_spawn(spawn: str) -> None:
        namespace = vars(sys.modules[spawn])
        prepare, ours = namespace['get_preparation_data'], {module: _Import(module)}
        namespace['get_preparation_data'] = lambda *args: prepare(*args) | ours

    def extend_server() -> None:
        namespace = vars(sys.modules['multiprocessing.forkserver'])
        preload = namespace['set_forkserver_preload']
        namespace['set_forkserver_preload'] = lambda names: preload([module, *names])

    for spawn in 'multiprocessing.spawn', 'joblib.externals.loky.backend.spawn':
        after_import(spawn, partial(extend_spawn, spawn))
    after_import('multiprocessing.forkserver', extend_server)


class _Import:
    """Unpickling it imports the module, which a child does ahead of the script."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __reduce__(self) -> tuple[Callable[[str], ModuleType], tuple[str]]:
        return importlib.import_module, (self.module,)
