"""One epoch: a step of Adam, then an evaluation pass."""

import math

import torch
from torch import Tensor

from pyg_dagnn.training.adam import Adam
from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.consistency import consistent_loss
from pyg_dagnn.training.replay import Replay, can_replay
from pyg_dagnn.training.task import Task


class Step:
    def __init__(self, task: Task, config: TrainConfig) -> None:
        self.task, self.config = task, config
        device = task.train.device
        self.weight = torch.zeros((), device=device)  # of the consistency loss
        self.optimizer = Adam(task.model.parameters(), config.lr, config.weight_decay)
        self.run = Replay(self._run, device) if can_replay(task) else self._run

    def __call__(self, epoch: int) -> tuple[float, float, float, float]:
        """The training and validation losses, and the two accuracies."""
        task, config = self.task, self.config
        if config.consistency:
            self.weight.fill_(
                config.consistency * min((epoch + 1) / (config.ramp or 1), 1)
            )
        train_loss, val_loss, val, test = self.run().tolist()
        _, vals, tests, _ = task.sizes
        return train_loss, val_loss / vals, val / vals, test / (tests or math.nan)

    def _run(self) -> Tensor:
        task = self.task
        task.model.train()
        with torch.enable_grad():
            if self.config.consistency:
                loss = consistent_loss(task, self.config, self.weight)
            else:
                loss = task.loss(task.logits())
        task.backward(loss)
        self.optimizer.step()
        task.model.eval()
        return task.total(torch.cat([loss.detach()[None], task.evaluate()]))
