"""Consistency training, after GRAND (Feng et al. 2020, arXiv 2005.11079)."""

import torch
from torch import Tensor

from pyg_dagnn.nn.features import drop_rows
from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.task import Task


def consistent_loss(task: Task, config: TrainConfig, weight: Tensor) -> Tensor:
    """The mean supervised loss of several noisy passes, plus their disagreement."""
    passes = [
        task.logits(drop_rows(task.x, config.drop_node) if config.drop_node else None)
        for _ in range(config.passes)
    ]
    supervised = torch.stack([task.loss(logits) for logits in passes]).mean()
    return supervised + weight * disagreement(passes, config.temperature)


def disagreement(passes: list[Tensor], temperature: float) -> Tensor:
    """The mean squared distance of each prediction from the sharpened mean.

    The target is the mean prediction to the power 1 / temperature, rescaled to sum
    to one. No gradient flows through it.
    """
    # [passes, classes, N]: softmax is several times as fast with the long axis last.
    predictions = torch.stack([logits.t() for logits in passes]).softmax(1)
    target = (predictions.detach().mean(0).log() / temperature).softmax(0)
    return (predictions - target).square().sum(1).mean()
