"""A device for machines without one: `meta` tensors that hold numbers after all.

It refuses float64, as Apple's does, and any mixture with tensors on the CPU.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

META = torch.device('meta')


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        assert held.dtype != torch.float64, 'the device has no float64'
        sizes = held.shape, held.stride(), held.storage_offset()
        out = cls._make_wrapper_subclass(cls, *sizes, dtype=held.dtype, device=META)
        out.held = held
        return out

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError('use it inside `with Device()`')

    def __repr__(self):
        return f'OnDevice({self.held})'


class Device(TorchDispatchMode):
    """`copied` has the size of each tensor that went to the CPU."""

    def __init__(self):
        super().__init__()
        self.copied = []

    def __torch_dispatch__(self, operator, _, args, kwargs=None):
        kwargs = dict(kwargs or {})
        given = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        here = [x for x in given if type(x) is OnDevice]
        stays = bool(here)
        if here and operator is not torch.ops.aten.copy_.default:
            assert not any(x.is_cpu and x.dim() for x in given), f'{operator} mixes'
        if kwargs.get('device') is not None:
            stays, kwargs['device'] = kwargs['device'] == META, torch.device('cpu')
            self.copied += [x.numel() for x in here if not stays]
        held = tree_map_only(OnDevice, lambda x: x.held, (args, kwargs))
        out = operator(*held[0], **held[1])
        if not stays:
            return out
        out = tree_map_only(torch.Tensor, OnDevice, out)
        return return_and_correct_aliasing(operator, args, kwargs, out)
