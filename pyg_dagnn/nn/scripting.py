from torch import jit
from torch_geometric.nn import MessagePassing

from pyg_dagnn.nn.propagation import Propagation


class Scriptable(Propagation):
    """Keeps PyG's generated `propagate` for TorchScript alone.

    PyG writes one onto a class when it is first built. That freezes the first
    instance's `fuse` and the parent's arguments, and can make a subclass ignore
    explain masks. Eager calls here get the general method instead.
    """

    fuse: bool

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass

    def __prepare_scriptable__(self) -> 'Scriptable':
        cls = type(self)
        if {'_scripted_propagate', '_jinja_propagate'} & vars(cls).keys():
            return self
        if not cls.forward.__module__.startswith('pyg_dagnn.'):
            # The user's forward calls `propagate` by name: leave it to PyG.
            cls.__overloads__, cls._scripted_propagate = {}, None
            self._generate_propagate()
        elif cls.propagate is MessagePassing.propagate:
            self._generate_propagate()
            cls._scripted_propagate = jit.export(cls.propagate)
            cls.__overloads__ = {'propagate': ['_scripted_propagate']}
            del cls.propagate, cls._orig_propagate, cls._jinja_propagate
        else:
            raise NotImplementedError(
                f"TorchScript cannot compile {cls.__name__}'s own propagate."
            )
        return self

    def _generate_propagate(self) -> None:
        fuse, self.fuse = self.fuse, True  # other instances may want the fused branch
        try:
            super()._set_jittable_templates(raise_on_error=True)
        finally:
            self.fuse = fuse
