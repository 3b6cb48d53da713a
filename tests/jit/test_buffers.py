import pytest
import torch

from pyg_dagnn.jit.buffers import empty


@pytest.mark.parametrize('rows', [3, 1 << 20])
@pytest.mark.parametrize(
    'dtype', [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int32]
)
def test_empty_is_as_torchs_own(rows, dtype):
    x = empty(rows, 2, dtype=dtype)
    assert (x.shape, x.stride(), x.dtype) == ((rows, 2), (2, 1), dtype)
    assert x._base is None  # autograd forbids changing a Function's view in place
