import math

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.transforms import ToSparseTensor

from pyg_dagnn import DAGNN, GCN, GCNConv, TrainConfig, fit, ops
from pyg_dagnn.data import load_dataset
from pyg_dagnn.training import Epoch
from pyg_dagnn.training.consistency import disagreement, drop_rows
from pyg_dagnn.training.loop import Progress
from pyg_dagnn.training.presets import preset
from pyg_dagnn.training.task import Task
from tests.oracle import communities

SHORT = TrainConfig(epochs=40, weight_decay=5e-4, early_stopping=0)


class TakesData(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.SAGEConv(-1, 3)

    def forward(self, data):
        return self.conv(data.x, data.edge_index).log_softmax(1)


MODELS = {
    'dagnn': lambda: DAGNN(60, 16, 3, K=3),
    'lazy dagnn': lambda: DAGNN(-1, 16, 3, K=3, cached=True),
    'gcn': lambda: GCN(60, 16, 2, 3),
    'gat': lambda: pyg.GAT(60, 16, 2, 3),
    'mlp': lambda: pyg.MLP([60, 16, 3]),
    'linear': lambda: torch.nn.Linear(60, 3),
    'takes data': TakesData,
}


@pytest.mark.parametrize('name', MODELS)
def test_any_classifier_learns_and_ends_at_its_best_epoch(name):
    model, data = MODELS[name](), communities()
    result = fit(model, data, SHORT)
    losses = [epoch.val_loss for epoch in result.history]
    assert (len(losses), result.best_epoch) == (40, losses.index(min(losses)))
    assert result.test_accuracy > 0.55

    args = {'mlp': [data.x], 'linear': [data.x], 'takes data': [data]}
    logits = model(*args.get(name, [data.x, data.edge_index]))
    loss = torch.nn.functional.cross_entropy(
        logits[data.val_mask], data.y[data.val_mask]
    )
    assert loss.item() == pytest.approx(min(losses), rel=1e-4)
    right = (logits.argmax(1) == data.y)[data.test_mask]
    assert right.float().mean() == pytest.approx(result.test_accuracy)
    assert data.x.layout == torch.strided
    assert all(p.is_contiguous() and p.grad is None for p in model.parameters())


class Subclass(DAGNN):
    def forward(self, x, edge_index, edge_weight):
        return super().forward(x, edge_index, edge_weight) + x[:, :3]


class UsersOwn(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(60, 3)

    def forward(self, x, edge_index, edge_weight):
        return self.conv(x, edge_index, edge_weight) * x.sum(1, keepdim=True)


@pytest.mark.parametrize(
    'make',
    [
        lambda: DAGNN(60, 32, 3, dropout=0),
        MODELS['gcn'],
        lambda: Subclass(60, 32, 3, dropout=0),
        UsersOwn,
    ],
)
def test_the_sparse_path_takes_the_steps_of_a_plain_loop(make, monkeypatch):
    data, model, twin = communities(), make().double(), make().double()
    data.x, data.edge_weight = data.x.double(), torch.rand(data.num_edges).double()
    twin.load_state_dict(model.state_dict())
    optimizer, want = torch.optim.Adam(twin.parameters(), 0.01, weight_decay=5e-4), []
    for _ in range(SHORT.epochs):
        optimizer.zero_grad()
        logits = twin(data.x, data.edge_index, data.edge_weight)[data.train_mask]
        loss = torch.nn.functional.cross_entropy(logits, data.y[data.train_mask])
        loss.backward()
        optimizer.step()
        want.append(loss.item())

    calls = []
    for name in 'sparse_mlp', 'sparse_linear':
        op = getattr(ops, name)
        monkeypatch.setattr(
            ops, name, lambda *args, op=op: calls.append(1) or op(*args)
        )
    assert_close([epoch.train_loss for epoch in fit(model, data, SHORT).history], want)
    assert len(calls) == 1 + 2 * SHORT.epochs


@pytest.mark.parametrize('hooked', [False, True])
def test_only_the_scored_rows_are_computed_unless_someone_watches(hooked, monkeypatch):
    model, rows, gated_rows = DAGNN(60, 16, 3), [], ops.gated_rows
    monkeypatch.setattr(
        ops, 'gated_rows', lambda *a: rows.append(len(a[-1])) or gated_rows(*a)
    )
    if hooked:
        model.prop.register_forward_hook(lambda _, __, out: rows.append(len(out)))
    fit(model, communities(), TrainConfig(epochs=1))
    assert rows == ([120] * 3 if hooked else [30, 90])


def test_a_seed_fixes_the_run_and_adj_t_serves_as_well():
    histories = []
    for data in (
        communities(),
        communities(),
        ToSparseTensor()(communities().coalesce()),
    ):
        torch.manual_seed(3)
        histories.append(fit(DAGNN(60, 16, 3), data, SHORT).history)
    assert histories[0] == histories[1]
    assert histories[2][-1].val_accuracy > 0.8


@pytest.mark.parametrize(
    'losses, window, stop',
    [
        ([1, 2, 3, 4, 5, 6, 7, 8], 2, 5),  # not in the first half
        ([9, 8, 7, 6, 4, 4.9, 4.5, 1], 2, 7),  # above the mean, not just the last
        ([1, 2, 3, 4, 5, 6, 7, 8], 0, 8),
    ],
)
def test_the_papers_stopping_rule(losses, window, stop):
    progress = Progress(
        torch.nn.Linear(1, 1), TrainConfig(epochs=8, early_stopping=window)
    )
    while not progress.is_finished():
        progress.record(Epoch(0, losses[len(progress.result.history)], 0, 0))
    assert len(progress.result.history) == stop


def test_test_nodes_are_optional_and_never_steer_training():
    data, results = communities(), []
    for _ in range(2):
        torch.manual_seed(1)
        results.append(fit(DAGNN(60, 16, 3), data, SHORT))
        if 'test_mask' in data:
            data.y[data.pop('test_mask')] = -1
    assert [e[:3] for e in results[0].history] == [e[:3] for e in results[1].history]
    assert math.isnan(results[1].test_accuracy)


@pytest.mark.parametrize(
    'name, change, message',
    [
        ('val_mask', lambda _: None, 'no val_mask'),
        ('train_mask', lambda mask: mask & False, 'selects no nodes'),
        ('train_mask', lambda mask: mask.long(), 'booleans'),
        ('y', lambda y: y + 1, 'label 3.*0 to 2'),
        ('y', lambda y: y.float(), 'class number'),
        ('x', lambda x: x / 0, 'NaN'),
        ('edge_index', lambda _: None, 'neither edge_index'),
    ],
)
def test_bad_data(name, change, message):
    data = communities()
    data[name] = change(data[name])
    with pytest.raises(ValueError, match=message):
        fit(DAGNN(60, 16, 3), data, SHORT)


@pytest.mark.parametrize(
    'setting',
    [
        {'lr': 0},
        {'lr': math.nan},
        {'epochs': 0},
        {'weight_decay': -1},
        {'passes': 1},
        {'drop_node': 1},
        {'lr': 1e30},
        {'passes': 10**20},
    ],
)
def test_bad_settings(setting):
    with pytest.raises(ValueError, match=f'{next(iter(setting))} must'):
        TrainConfig(**setting)


def test_disagreement_is_the_distance_from_a_fixed_sharpened_mean():
    passes = [torch.randn(5, 3, requires_grad=True) for _ in range(3)]
    p = torch.stack(passes).softmax(2)
    target = p.detach().mean(0) ** (1 / 0.4)
    want = (p - target / target.sum(1, keepdim=True)).square().sum(2).mean()
    got = disagreement(passes, 0.4)
    assert_close(
        (got, torch.autograd.grad(got, passes)),
        (want, torch.autograd.grad(want, passes)),
    )


@pytest.mark.parametrize('name', ['dagnn', 'gat', 'takes data'])
def test_consistency_adds_the_ramped_disagreement_of_noisy_passes(name):
    data, model = communities(), MODELS[name]()
    outputs = []
    model.register_forward_hook(lambda _, __, out: outputs.append(out.detach()))
    config = TrainConfig(epochs=2, consistency=3, passes=3, ramp=4, drop_node=0.3)
    history = fit(model, data, config).history
    passes = outputs[-4:-1]  # the last step; then comes its evaluation
    assert not torch.equal(passes[0], passes[1])
    y = data.y[data.train_mask].repeat(3)
    logits = torch.cat([out[data.train_mask] for out in passes])
    want = torch.nn.functional.cross_entropy(logits, y) + 1.5 * disagreement(
        passes, 0.5
    )
    assert history[1].train_loss == pytest.approx(want.item(), rel=1e-5)


def test_dropping_nodes_is_the_same_on_sparse_features():
    data, results = communities(), []
    for name, layout in ('dagnn', torch.sparse_csr), ('gat', torch.strided):
        task = Task(MODELS[name](), data)
        torch.manual_seed(1)
        dropped = drop_rows(task, 0.5)
        assert dropped.layout == layout
        results.append(dropped.to_dense())
    assert_close(*results)
    assert 40 < (results[0] == 0).all(1).sum() < 80


def test_features_that_change_during_a_run_are_read_again():
    data, model = communities(), GCN(60, 16, 2, 3)
    with Task(model, data) as task:
        data.x[:, :30] = 1
        got = task.logits()
    assert_close(got, model(data.x, data.edge_index))


def test_dagnn_on_cora(data_root):
    data, recipe = load_dataset('Cora', data_root), preset('Cora')
    assert fit(recipe.build(1433, 7), data, recipe.config).test_accuracy > 0.83
