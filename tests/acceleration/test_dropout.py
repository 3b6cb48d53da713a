"""From one seed, dropout gives torch's numbers, and leaves torch's random state."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.nn import Linear
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from pyg_dagnn import accelerate
from pyg_dagnn.ops import bernoulli
from pyg_dagnn.ops.cpu import twister
from tests.acceleration.helpers import Net, bag_of_words, edges, leaf

EXACT = {'rtol': 0, 'atol': 0, 'equal_nan': True}


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def drawn(monkeypatch):
    """How many numbers each call of the kernel has drawn."""
    sizes, draws = [], bernoulli.draws
    monkeypatch.setattr(bernoulli, 'draws', lambda *a: sizes.append(a[0]) or draws(*a))
    return sizes


@pytest.mark.parametrize('before', [0, 1, 311, 623, 624, 625])
@pytest.mark.parametrize('size', [1, 17, 312, twister.STRIDE, 3 * twister.STRIDE + 5])
def test_the_generator_from_any_state(before, size):
    ours, torchs, chosen = (torch.Generator().manual_seed(size) for _ in range(3))
    for generator in ours, torchs, chosen:
        torch.rand(before, generator=generator)
    places = (torch.rand(size) < 0.3).nonzero().squeeze(1)
    want = torch.empty(size, dtype=torch.uint8).bernoulli_(0.7, generator=torchs)
    assert bernoulli.draws(size, 0.7, ours).equal(want)
    assert bernoulli.draws(size, 0.7, chosen, places).equal(want[places])
    assert ours.get_state().equal(torchs.get_state())
    assert chosen.get_state().equal(torchs.get_state())


@pytest.mark.parametrize('above', [False, True])
def test_the_last_bit_of_a_draw_counts(above):
    number = torch.rand(20, dtype=torch.float64, generator=torch.manual_seed(1))[7]
    p = number.item() + above * 2**-53
    want = torch.empty(20, dtype=torch.uint8).bernoulli_(
        p, generator=torch.manual_seed(1)
    )
    assert bernoulli.draws(20, p, torch.manual_seed(1)).equal(want) and want[7] == above


LAYOUTS = {
    'rows': lambda x: x,
    'by column': lambda x: x.t().contiguous().t(),
    'some columns': lambda x: x[:, 3:],
    'every other row': lambda x: x[::2],
    'permuted': lambda x: x.view(-1, 4, 10).permute(1, 2, 0),
    'edges': lambda x: x.flatten(),
}
KINDS = {
    'dropout': lambda x: F.dropout(x, 0.3),
    'in place': lambda x: F.dropout(x, 0.3, inplace=True),
    'twice': lambda x: torch.dropout(F.dropout(x, 0.1) * 2, 0.6, True),
    'alpha': lambda x: F.alpha_dropout(x, 0.2, True),
    'channels': lambda x: torch.feature_dropout(x[None], 0.5, True),
    'by hand': lambda x: x * torch.empty_like(x, dtype=torch.bool).bernoulli_(0.4),
}


@pytest.mark.parametrize('features', ['learned', 'sparse', 'half'])
@pytest.mark.parametrize('layout', LAYOUTS)
@pytest.mark.parametrize('kind', KINDS)
def test_each_dropout_is_torchs_bit_for_bit(kind, layout, features, drawn):
    start = bag_of_words(30).float() if features == 'sparse' else leaf(30, 40).float()
    start = start.bfloat16() if features == 'half' else start
    results = []
    for model in Apply(KINDS[kind]), accelerate(Apply(KINDS[kind])):
        torch.manual_seed(1)
        assert not drawn
        out = model(LAYOUTS[layout](start.clone()))
        results.append([out, out.squeeze().stride(), torch.get_rng_state()])
        if start.requires_grad:
            results[-1].append(torch.autograd.grad(out, start, torch.randn_like(out)))
    assert_close(*results, **EXACT)
    assert drawn


def test_what_is_not_finite_stays_so():
    for x in bag_of_words(), leaf(12, 40).detach():
        x[0], x[1] = torch.nan, torch.inf
        models = torch.nn.Dropout(), accelerate(torch.nn.Dropout())
        assert_close(*((torch.manual_seed(0), m(x))[1] for m in models), **EXACT)


def test_higher_and_batched_derivatives():
    model = accelerate(
        Apply(lambda x: (torch.manual_seed(0), F.dropout(x).square())[1])
    )
    assert torch.autograd.gradcheck(model, [leaf(3, 4)], check_batched_grad=True)
    assert torch.autograd.gradgradcheck(model, [leaf(3, 4)])


def test_torch_draws_outside_a_call_and_if_it_has_another_generator(drawn, monkeypatch):
    model = accelerate(torch.nn.Dropout())
    want = F.dropout(x := leaf(9, 9))
    assert not drawn
    monkeypatch.setattr(bernoulli, 'agrees_with_torch', lambda: False)
    monkeypatch.delattr(twister, 'draw_all')
    torch.manual_seed(0)
    assert model(leaf(9, 9)).equal(want) and x.all()


def test_another_thread_never_gets_the_same_draws(monkeypatch):
    def interrupted(*args):
        thread = threading.Thread(target=lambda: others.append(torch.rand(99)))
        thread.start()
        thread.join()
        return draw_all(*args)

    assert bernoulli.agrees_with_torch()
    others, draw_all = [], twister.draw_all
    monkeypatch.setattr(twister, 'draw_all', interrupted)
    got = accelerate(torch.nn.Dropout())(torch.ones(99))
    torch.manual_seed(0)
    assert_close(others, [torch.rand(99) for _ in others], **EXACT)
    assert got.equal(F.dropout(torch.ones(99)))


def test_a_module_of_its_own_keeps_its_option(drawn):
    model = accelerate(torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Dropout()))
    accelerate(model[1], dropout=False)
    model(leaf(9, 9))
    assert drawn == [81]


def test_a_pass_that_a_backward_hook_replays(drawn):
    """As gradient caching does."""
    grads, x, plain = [], bag_of_words(), Net(p=0.5)
    for model in plain, accelerate(copy.deepcopy(plain)):

        def replay(grad, model=model):
            with torch.random.fork_rng([]), torch.enable_grad():
                torch.manual_seed(1)
                model(x, edges()).backward(grad)

        torch.manual_seed(1)
        with torch.no_grad():
            out = model(x, edges())
        out.requires_grad_().register_hook(replay)
        out.square().sum().backward()
        grads.append([p.grad for p in model.parameters()])
    assert_close(*grads)
    assert len(drawn) == 2


@pytest.mark.parametrize('reentrant', [False, True])
def test_a_checkpoint(reentrant, drawn):
    def saving(x):
        return checkpoint(lambda x: F.dropout(x).sin(), x, use_reentrant=reentrant)

    results = []
    for model in Apply(saving), accelerate(Apply(saving)):
        torch.manual_seed(1)
        model(x := leaf(9, 9)).sum().backward()
        results.append([x.grad, torch.get_rng_state()])
    assert_close(*results, **EXACT)
    assert drawn


class Classifier(torch.nn.Module):
    def __init__(self, kind, width):
        super().__init__()
        self.first, self.second = {
            'GCN': lambda: (pyg.GCNConv(width, 16), pyg.GCNConv(16, 7)),
            'SAGE': lambda: (pyg.SAGEConv(width, 64), pyg.SAGEConv(64, 7)),
            'GAT': lambda: (
                pyg.GATConv(width, 8, 8, dropout=0.6),
                pyg.GATConv(64, 7, dropout=0.6),
            ),
            'APPNP': lambda: (pyg.SGConv(width, 7), pyg.APPNP(4, 0.1, dropout=0.3)),
            'GIN': lambda: (
                pyg.GINConv(pyg.MLP([width, 32, 32], dropout=0.2, norm=None)),
                pyg.GINConv(Linear(32, 7)),
            ),
        }[kind]()

    def forward(self, x, edge_index):
        x = self.first(F.dropout(x, 0.5, self.training), edge_index).tanh()
        return self.second(F.dropout(x, 0.5, self.training), edge_index)


@pytest.mark.real_sizes
@pytest.mark.parametrize('kind', ['GCN', 'GAT', 'SAGE', 'APPNP', 'GIN'])
def test_twenty_steps_have_pygs_losses_and_random_states(kind, drawn):
    x, index = bag_of_words(2000, 100).float(), torch.randint(2000, (2, 12_000))
    y, plain, runs = torch.randint(7, (2000,)), Classifier(kind, 100), []
    for model in copy.deepcopy(plain), accelerate(plain):
        torch.manual_seed(1)
        optimizer, steps = torch.optim.Adam(model.parameters(), 0.01), []
        for _ in range(20):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x, index), y)
            loss.backward()
            optimizer.step()
            steps.append((loss.detach(), torch.get_rng_state()))
        runs.append(steps)
    assert_close(*runs, rtol=0, atol=1e-5)
    assert drawn.count(x.numel()) == 20
