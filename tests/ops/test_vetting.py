from types import SimpleNamespace

import pytest
import torch

from pyg_dagnn.graph import CSR
from pyg_dagnn.ops import portable, vetting

CPU = torch.device('cpu')


@pytest.mark.parametrize('name', vetting._trials(CPU))
def test_a_kernel_that_mishandles_a_hub_is_not_used(name):
    definition = getattr(portable, name)

    def right(*args):
        return definition(*args)

    def wrong(matrix, *args):
        rowptr = matrix.rowptr.clone()
        rowptr[2] = rowptr[1] + 256  # the hub's later segments go to the next row
        return definition(CSR(rowptr, matrix.col, matrix.value, matrix.shape[1]), *args)

    def chosen(kernel):
        return getattr(vetting.Vetted(SimpleNamespace(**{name: kernel}), CPU), name)

    state = torch.get_rng_state()
    assert chosen(right) is right
    with pytest.warns(UserWarning, match=f'{name} gives wrong numbers'):
        assert chosen(wrong) is definition
    assert torch.equal(state, torch.get_rng_state())
