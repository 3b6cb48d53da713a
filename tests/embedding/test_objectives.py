"""Each update and each loss against its formula."""

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.nn.functional import logsigmoid
from torch.testing import assert_close

from pyg_dagnn.embedding.sdne import Autoencoder
from pyg_dagnn.embedding.skipgram import SkipGram
from pyg_dagnn.embedding.walks import END
from tests.oracle import assert_same, random_graph

RATE = 0.1


def trainer(counts, negatives, dim=72, tied=False):
    """With random tables, and copies of them for autograd."""
    random = np.random.default_rng(0)
    model = SkipGram(np.array(counts, float), dim, negatives, RATE, 1, random, tied)
    for table in model.model[:2]:
        table[:] = random.normal(0, 0.3, table.shape)
    vectors, contexts = (
        torch.tensor(table, requires_grad=True) for table in model.model[:2]
    )
    return model, vectors, vectors if tied else contexts


def descend(log_likelihood, *tables):
    with torch.no_grad():
        for table, grad in zip(tables, torch.autograd.grad(log_likelihood, tables)):
            table += RATE * grad


def assert_tables(model, *tables):
    assert_close([torch.tensor(table) for table in model.model[:2]], list(tables))


@pytest.mark.parametrize('tied', [True, False], ids=['first order', 'second order'])
def test_a_line_update(tied):
    model, u, v = trainer([0, 0, 1], negatives=2, tied=tied)  # node 2 is all the noise
    model.train_pairs(np.array([[0, 1]], np.int32))
    descend(logsigmoid(u[0] @ v[1]) + 2 * logsigmoid(-u[0] @ v[2]), *{u, v})
    assert_tables(model, u, v)


def test_skip_gram_updates_window_by_window_and_never_on_padding():
    model, u, v = trainer([0, 0, 0, 1, 0], negatives=2)
    model.train_walks(
        np.array([[0, 1, 2, END], [4, END, END, END]], np.int32), window=1
    )
    for center, around in (0, [1]), (1, [0, 2]), (2, [1]):
        fit = logsigmoid(u[around] @ v[center]) + 2 * logsigmoid(-u[around] @ v[3])
        descend(fit.sum(), u, v)
    assert_tables(model, u, v)


def test_hierarchical_softmax_is_a_distribution_on_a_huffman_tree():
    model, u, v = trainer([8, 1, 4, 1, 2], negatives=0)
    parent, branch = model.model.parent, model.model.branch

    def terms(node):
        while parent[node] >= 0:
            yield logsigmoid((2 * int(branch[node]) - 1) * u[0] @ v[parent[node] - 5])
            node = parent[node]

    assert [len(list(terms(node))) for node in range(5)] == [1, 4, 2, 4, 3]
    assert model.outputs == 4
    assert sum(sum(terms(node)).exp() for node in range(5)).item() == pytest.approx(1)
    model.train_pairs(np.array([[0, 3]], np.int32))
    descend(sum(terms(3)), u, v)
    assert_tables(model, u, v)


def test_sdne_batches_add_up_to_the_dense_loss():
    index, weight = random_graph(12, 40)
    X = torch.zeros(12, 12).index_put(tuple(index), weight.float())
    net = Autoencoder(12, 8, 3)
    torch.nn.init.normal_(net.last, std=0.2)
    y = net.to_code((X @ net.first + net.first_bias).tanh()).tanh()
    second = (
        ((net.expand(y) @ net.last.t() - X) * torch.where(X > 0, 5, 1)).square().sum()
    )
    first = (X * (y[:, None] - y).square().sum(2)).sum()
    batches = np.array_split(np.random.default_rng(0).permutation(12), 3)
    got = sum(net.loss(csr_array(X.numpy()), batch, 0.7, 5) for batch in batches)
    assert_same(got, second + 0.7 * first, list(net.parameters()), rtol=1e-4, atol=1e-4)
