from torch import jit
from torch_geometric.nn import MessagePassing

from pyg_dagnn.nn.propagation import Propagation


class Scriptable(Propagation):
    """Keeps PyG's generated `propagate` for TorchScript alone.

    PyG writes one onto a class when it is first built. That freezes the first
    instance's `fuse` and the parent's arguments, and can make a subclass ignore
    explain masks. Eager calls here always get the general method.
    """

    __overloads__ = {'propagate': ['_scripted_propagate']}

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass

    def __prepare_scriptable__(self) -> 'Scriptable':
        cls = type(self)
        if cls.propagate is not MessagePassing.propagate:
            raise NotImplementedError(
                f"TorchScript cannot compile {cls.__name__}'s own propagate."
            )
        if '_scripted_propagate' not in vars(cls):
            fuse, self.fuse = self.fuse, True  # type: ignore[has-type]
            try:
                super()._set_jittable_templates(raise_on_error=True)
            finally:
                self.fuse = fuse
            cls._scripted_propagate = jit.export(cls.propagate)
            del cls.propagate, cls._orig_propagate, cls._jinja_propagate
        return self
