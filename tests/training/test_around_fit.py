"""`fit` beside autocast, autograd and models that it did not expect."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from pyg_dagnn import DAGNN, GCN, DropoutLinear, GCNConv, TrainConfig, fit
from pyg_dagnn.data import load_dataset
from pyg_dagnn.internals import step_again
from pyg_dagnn.training.classifier import Classifier, Schema
from pyg_dagnn.training.presets import GRAND_PAPER, Recipe, preset
from pyg_dagnn.training.step import adam
from tests.oracle import communities

SHORT = TrainConfig(epochs=3)


def test_it_learns_under_autocast():
    data, recipe = load_dataset('digits'), preset('digits').but(epochs=100)
    model = recipe.build(64, 10)
    with torch.autocast('cpu'):
        result = fit(model, data, recipe.config)
        right = model(data.x, data.edge_index).argmax(1) == data.y
    assert result.test_accuracy > 0.82
    assert right[data.test_mask].float().mean() == pytest.approx(result.test_accuracy)


def test_autograd_notices_a_step():
    model, saved = DAGNN(60, 16, 3), []

    def on_epoch(_):
        if saved:
            with pytest.raises(RuntimeError, match='modified by an inplace'):
                saved[-1].backward()
        saved.append(model.lin2.weight.square().sum())

    fit(model, communities(), SHORT, on_epoch=on_epoch)
    assert len(saved) == 3


def test_numpy_settings_save_and_load(tmp_path):
    config = TrainConfig(lr=np.float64(0.01), epochs=np.int64(5))
    recipe = Recipe(np.str_('gpr'), np.int32(8), np.float32(0.5), np.int64(2), config)
    Classifier(recipe.build(60, 3), recipe, Schema.of(communities())).save(
        tmp_path / 'm'
    )
    assert Classifier.load(tmp_path / 'm').recipe == recipe


def test_predict_hands_a_device_no_float64():
    recipe, data = Recipe('gcn'), communities()
    data.x, data.edge_weight = data.x.double(), torch.ones(data.num_edges).double()
    classifier, seen = Classifier(recipe.build(60, 3), recipe, Schema.of(data)), []
    classifier.model.register_forward_pre_hook(lambda _, args: seen.extend(args))
    classifier.predict(data)
    assert [arg.dtype for arg in seen] == [torch.float32, torch.int64, torch.float32]


class Renamed(GCNConv):
    def forward(self, x, edge_index, w=None):
        return super().forward(x, edge_index, w)


def test_weights_that_are_not_used_get_a_warning():
    data = communities()
    data.weight = torch.rand(data.num_edges)
    with pytest.warns(UserWarning, match='data.edge_weight = data.weight'):
        fit(GCNConv(60, 3), data, SHORT)
    data.edge_weight = data.weight
    with pytest.warns(
        UserWarning, match='Renamed.forward has no argument called edge_w'
    ):
        fit(Renamed(60, 3), data, SHORT)


def test_a_compiled_model_gets_the_weights():
    data, histories = communities(), []
    data.edge_weight = torch.rand(data.num_edges)
    for wrap in lambda m: m, lambda m: torch.compile(m, backend='eager'):
        torch.manual_seed(0)
        histories.append(fit(wrap(GCNConv(60, 3)), data, SHORT).history)
    assert_close(*map(torch.tensor, histories))


def test_a_setting_without_effect_gets_a_warning():
    with pytest.warns(UserWarning, match='drop_node has no effect'):
        fit(GCNConv(60, 3), communities(), TrainConfig(epochs=1, drop_node=0.5))


def test_divergence_names_the_learning_rate():
    with pytest.raises(ValueError, match=r'lr=1e\+08'):
        fit(GCN(60, 8, 6, 3), communities(), TrainConfig(lr=1e8))


class Counting(GCNConv):
    def __init__(self):
        super().__init__(60, 3)
        self.register_buffer('steps', torch.zeros(()))

    def forward(self, x, edge_index):
        self.steps = self.steps + self.training
        return super().forward(x, edge_index)


def test_a_rebound_buffer_returns_to_the_best_epoch():
    model, data = Counting(), communities()
    data.y[data.val_mask] = (
        data.y[data.val_mask] + 1
    ) % 3  # so training makes it worse
    result = fit(model, data, TrainConfig(epochs=9, early_stopping=0))
    assert model.steps == result.best_epoch + 1 < 9


@pytest.mark.parametrize('view', [torch.empty(60, 3).t(), torch.empty(3, 120)[:, ::2]])
def test_weights_keep_their_memory_and_their_strides(view):
    model, twin = GCNConv(60, 3), GCNConv(60, 3)
    model.lin.weight.data = view.copy_(twin.lin.weight.data)
    for one in model, twin:
        fit(one, communities(), SHORT)
    assert model.lin.weight.stride() == view.stride()
    assert_close(view, twin.lin.weight.data)


def test_sgc_sees_the_nodes_that_are_dropped():
    losses = []
    for p in 0.0, 0.5:
        torch.manual_seed(0)
        recipe = preset('digits', 'sgc', consistency=True).but(epochs=1, drop_node=p)
        losses += fit(recipe.build(60, 3), communities(), recipe.config).history
    assert losses[0].train_loss != pytest.approx(losses[1].train_loss)


def test_patience():
    config = TrainConfig(lr=0.5, weight_decay=0, early_stopping=0, patience=7)
    result = fit(Recipe().build(60, 3), communities(), config)
    assert len(result.history) == result.best_epoch + 8 < 1000


def test_regression_reports_r2():
    data, model = communities(), Recipe(dropout=0).build(60, 1)
    data.y = data.y.float()
    result = fit(model, data, TrainConfig(epochs=100, weight_decay=0))
    y, out = data.y[data.test_mask], model(data.x, data.edge_index)[data.test_mask, 0]
    r2 = 1 - (out - y).square().mean() / y.var(correction=0)
    assert result.test_accuracy == pytest.approx(r2.item(), abs=1e-5) and r2 > 0.5


def test_a_model_is_shown_training_labels_alone_and_scored_on_the_others():
    data, model, seen = communities(), Recipe('residual-labels').build(60, 3), []

    def watch(_, args, kwargs, out):
        known = kwargs['labels'][:, -1] > 0
        assert not (known & ~data.train_mask).any()
        if out.requires_grad:
            out.register_hook(lambda grad: seen.append(grad.any(1) ^ known))

    model.register_forward_hook(watch, with_kwargs=True)
    fit(model, data, TrainConfig(epochs=20, early_stopping=0))
    assert len(seen) == 20 and all(mask.equal(data.train_mask) for mask in seen)


@pytest.mark.parametrize('name', ['Cora', 'CiteSeer', 'PubMed'])
def test_grand_has_the_settings_that_were_tested(name, pytestconfig):
    path = pytestconfig.rootpath / 'benchmarks' / 'results' / f'grand-test-{name}.csv'
    (changes,) = pd.read_csv(path).changes.unique()
    settings = GRAND_PAPER['any'] | GRAND_PAPER[name] | json.loads(changes)
    assert preset(name, 'grand') == Recipe('grand').but(**settings)


def test_a_reentrant_checkpoint_repeats_the_dropout_mask():
    class Net(torch.nn.Module):
        def __init__(self, repeats):
            super().__init__()
            self.lin, self.repeats = DropoutLinear(60, 3), repeats

        def forward(self, x):
            if not (self.repeats and self.training):
                return self.lin(x)
            one = torch.ones((), requires_grad=True)
            return checkpoint(lambda x, c: c * self.lin(x), x, one, use_reentrant=True)

    states = []
    for repeats in False, True:
        torch.manual_seed(0)
        model = Net(repeats)
        fit(model, communities(), SHORT)
        states.append(model.state_dict())
    assert_close(*states)


@pytest.mark.parametrize('where', ['on_epoch', 'a hook'])
def test_an_edit_of_the_features_during_fit_is_seen(where):
    def losses(edit):
        torch.manual_seed(0)
        data = communities()
        data.x = data.x * (torch.rand_like(data.x) < 0.1)
        model, on_epoch = DAGNN(data.num_features, 16, 3, dropout=0.0), None
        if where == 'on_epoch':
            on_epoch = lambda _: edit(data.x)  # noqa: E731
        else:
            model.register_forward_hook(lambda *_: edit(data.x) and None)
        result = fit(model, data, TrainConfig(epochs=2, lr=1e-9), on_epoch=on_epoch)
        return [epoch.train_loss for epoch in result.history]

    before, after = losses(lambda x: None), losses(lambda x: x.numpy().fill(0))
    assert before[1] == pytest.approx(before[0]) and after[1] != pytest.approx(
        before[1]
    )


def test_adam_without_its_python_takes_the_same_steps():
    weights = [torch.ones(3, 5, requires_grad=True) for _ in range(2)]
    ours, torchs = (adam([weight], 0.1, 0.01) for weight in weights)
    for n, grad in enumerate(torch.randn(4, 3, 5)):
        weights[0].grad = weights[1].grad = grad
        assert step_again(ours) == (n > 0)
        for optimizer in (torchs,) if n else (torchs, ours):
            optimizer.step()
    assert torch.equal(*weights)
