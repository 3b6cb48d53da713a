import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from pyg_dagnn.graph import CSR
from tests.oracle import graphs


def dense(matrix):
    blank = matrix.value.new_zeros(matrix.shape)
    return blank.index_put((matrix.row(), matrix.col.long()), matrix.value, True)


@pytest.mark.parametrize('compress', [CSR.from_entries, CSR._sorted])
@given(graphs())
def test_entries_transpose_and_diagonal(compress, graph):
    n, index, weight = graph
    index, weight = index.repeat(1, 2), weight.repeat(2)
    want = weight.new_zeros(n, n + 2).index_put(tuple(index), weight, True)
    matrix = compress(*index, weight, (n, n + 2), weight.dtype)
    assert_close((dense(matrix), dense(matrix.t())), (want, want.t()))

    diagonal = torch.rand(n, dtype=weight.dtype)
    matrix = compress(*index, weight, (n, n + 2), weight.dtype, diagonal)
    assert_close(dense(matrix), want.diagonal_scatter(diagonal))


def test_too_many_nodes_are_refused_before_any_allocation():
    none = torch.empty(0, dtype=torch.long)
    with pytest.raises(ValueError, match='limit is 2,147,483,647'):
        CSR.from_entries(none, none, None, (2**40, 1), torch.float32)
