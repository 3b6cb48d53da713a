"""One epoch: a step of Adam, then an evaluation pass."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_dagnn.internals import step_again
from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.consistency import consistent_loss
from pyg_dagnn.training.objective import REGRESS
from pyg_dagnn.training.replay import Replay, can_replay
from pyg_dagnn.training.task import Task


class Step:
    def __init__(self, task: Task, config: TrainConfig) -> None:
        self.task, self.config = task, config
        if config.consistency and (
            task.objective is REGRESS or 'labels' in task.kwargs
        ):
            raise ValueError(
                'Consistency training is for classifiers that take no labels.'
            )
        device = task.train.device
        self.weight = torch.zeros((), device=device)  # of the consistency loss
        self.parameters = list(task.model.parameters())
        self.optimizer = adam(self.parameters, config.lr, config.weight_decay)
        self.optimizer.zero_grad()
        self.run = Replay(self._run, device) if can_replay(task) else self._run

    def __call__(self, epoch: int) -> tuple[float, float, float, float]:
        """The training and validation losses, and the two accuracies."""
        self._ramp(epoch)
        train_loss, val_loss, val, test = self.run().tolist()
        _, vals, tests, _ = self.task.sizes
        return train_loss, val_loss / vals, val / vals, test / (tests or math.nan)

    def learn(self, epoch: int) -> None:
        """The step of Adam alone."""
        self._ramp(epoch)
        self._learn()

    def _ramp(self, epoch: int) -> None:
        config = self.config
        if config.consistency:
            self.weight.fill_(
                config.consistency * min((epoch + 1) / (config.ramp or 1), 1)
            )

    def _run(self) -> Tensor:
        loss = self._learn()
        self.task.set_training(False)
        return self.task.total(torch.cat([loss[None], self.task.evaluate()]))

    def _learn(self) -> Tensor:
        task = self.task
        task.set_training(True)
        torch.clear_autocast_cache()  # copies made under no_grad pass no gradient
        with torch.enable_grad():
            if self.config.consistency:
                loss = consistent_loss(task, self.config, self.weight)
            else:
                loss = task.training_loss()
        task.backward(loss)
        if not step_again(self.optimizer):
            self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None
        # Fused Adam tells neither autograd nor autocast that the weights have changed.
        torch.autograd.graph.increment_version(self.parameters)
        torch.clear_autocast_cache()
        return loss.detach()


def adam(parameters: list[Any], lr: float, weight_decay: float) -> torch.optim.Adam:
    fused = all(
        p.is_floating_point() and (p.is_cpu or p.is_cuda) and _is_dense(p)
        for p in parameters
    )
    capturable = fused and all(p.is_cuda for p in parameters)
    return torch.optim.Adam(
        parameters,
        lr,
        weight_decay=weight_decay,
        fused=fused or None,
        capturable=capturable,
    )


def _is_dense(p: Tensor) -> bool:
    """Fused Adam walks through memory, and would miss a parameter's gaps."""
    return p.is_contiguous() or (p.dim() == 2 and p.t().is_contiguous())
