"""The training loop, and the rule for when to stop and which epoch to keep."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from pyg_dagnn.internals import own_buffers
from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.task import task_type

CONSISTENCY_SETTINGS = ('passes', 'temperature', 'ramp', 'drop_node')


class Epoch(NamedTuple):
    """What one epoch measured. Without test nodes, `test_accuracy` is NaN.

    In regression, the accuracies are R².
    """

    train_loss: float
    val_loss: float
    val_accuracy: float
    test_accuracy: float


@dataclass
class FitResult:
    """Every epoch, and the index of the one with the lowest validation loss."""

    history: list[Epoch] = field(default_factory=list, repr=False)
    best_epoch: int = 0

    @property
    def val_accuracy(self) -> float:
        return self.history[self.best_epoch].val_accuracy

    @property
    def test_accuracy(self) -> float:
        return self.history[self.best_epoch].test_accuracy

    def __repr__(self) -> str:
        return (
            f'FitResult(test_accuracy={self.test_accuracy:.4f}, '
            f'val_accuracy={self.val_accuracy:.4f}, best_epoch={self.best_epoch})'
        )


def fit(
    model: Module,
    data: Data,
    config: TrainConfig | None = None,
    *,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> FitResult:
    """Train a node classifier by the DAGNN paper's protocol.

    The model ends in evaluation mode, with the weights of its best epoch.

    Args:
        model: Called as `model(x, edge_index)`, `model(x)` or `model(data)`, whichever
            its `forward` takes. It returns logits or log-probabilities, or [N, 1]
            values for a floating-point `y`.
        data: Has `x`, `edge_index` or `adj_t`, `y`, `train_mask` and `val_mask`, and
            perhaps `edge_weight` and `test_mask`, on the model's device.
        config: The settings; `TrainConfig()` by default.
        on_epoch: Called after each epoch.
    """
    config = config or TrainConfig()
    with task_type(model)(model, data) as task:
        return train(
            Step(task, config), Progress(model, config), task.then_renew(on_epoch)
        )


def train(
    step: Step, progress: 'Progress', on_epoch: Callable[[Epoch], object] | None
) -> FitResult:
    """The one loop, for a whole graph and for a shard."""
    config, usual = step.config, TrainConfig()
    for name in () if config.consistency else CONSISTENCY_SETTINGS:
        if getattr(config, name) != getattr(usual, name):
            warnings.warn(f'{name} has no effect while consistency is 0.', stacklevel=3)
    step.task.renew()
    try:
        while not progress.is_finished():
            epoch = Epoch(*step(len(progress.result.history)))
            progress.record(epoch)
            if on_epoch is not None:
                on_epoch(epoch)
    finally:  # Ctrl-C too leaves the best model so far
        progress.restore_best()
    return progress.result


class Progress:
    """A run's history, and a copy of the model at its best epoch."""

    def __init__(
        self, model: Module, config: TrainConfig, deadline: float = math.inf
    ) -> None:
        self.model, self.config, self.result = model, config, FitResult()
        self.deadline = deadline  # by `time.monotonic`; one epoch runs in any case
        self._keep()

    def record(self, epoch: Epoch) -> None:
        history = self.result.history
        if not history and not math.isfinite(epoch.val_loss):
            advice = 'Look for NaN or huge values in the features and the edge weights.'
            if math.isfinite(epoch.train_loss):
                advice = f'Lower the learning rate, lr={self.config.lr:g}. {advice}'
            raise ValueError(f'The loss is {epoch.val_loss} after one step. {advice}')
        if not history or epoch.val_loss < history[self.result.best_epoch].val_loss:
            self.result.best_epoch = len(history)
            self._keep()
        history.append(epoch)

    def is_finished(self) -> bool:
        history, window = self.result.history, self.config.early_stopping
        stalled = 0 < self.config.patience < len(history) - self.result.best_epoch
        late = history and time.monotonic() > self.deadline
        if stalled or late or len(history) >= self.config.epochs:
            return True
        if window == 0 or len(history) <= max(self.config.epochs // 2, 1):
            return False
        before = history[-window - 1 : -1]
        return history[-1].val_loss > fmean(epoch.val_loss for epoch in before)

    def restore_best(self) -> None:
        for module, buffers in self._buffers:  # a model may rebind them
            own_buffers(module).update(buffers)
        for tensor, best in zip(self._live, self.best):
            tensor.copy_(best)
        torch.clear_autocast_cache()
        self.model.eval()

    def _keep(self) -> None:
        self._buffers = [(m, dict(own_buffers(m))) for m in self.model.modules()]
        state = self.model.state_dict().values()
        self._live = [tensor for tensor in state if isinstance(tensor, Tensor)]
        self.best = [tensor.clone() for tensor in self._live]
