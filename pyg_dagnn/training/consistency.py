"""Consistency training, after GRAND (Feng et al. 2020, arXiv 2005.11079)."""

import warnings

import torch
from torch import Tensor

from pyg_dagnn.graph import CSR
from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.task import Task, runs_library_code


def consistent_loss(task: Task, config: TrainConfig, weight: Tensor) -> Tensor:
    """The mean supervised loss of several noisy passes, plus their disagreement."""
    passes = [
        task.logits(drop_rows(task, config.drop_node) if config.drop_node else None)
        for _ in range(config.passes)
    ]
    supervised = torch.stack(
        [task.loss(logits.index_select(0, task.train)) for logits in passes]
    ).mean()
    share = len(passes[0]) / task.sizes[-1]  # of the nodes, in this process
    return supervised + weight * share * disagreement(passes, config.temperature)


def drop_rows(task: Task, p: float) -> Tensor:
    """Dropout of whole nodes. Only our own models are sure to take it sparse."""
    x = task.x
    scale = torch.dropout(torch.ones(len(x), dtype=x.dtype, device=x.device), p, True)
    if not (runs_library_code(task.model) and (matrix := task.constant.matrix())):
        return x * scale[:, None]
    rowptr, col, row = matrix.derive(_indices)
    value = (matrix.value * scale.index_select(0, row)).to(x.dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Sparse CSR tensor support is in beta')
        return torch.sparse_csr_tensor(
            rowptr, col, value, x.shape, check_invariants=False
        )


def _indices(matrix: CSR) -> tuple[Tensor, Tensor, Tensor]:
    """torch wants offsets and columns of one type."""
    dtype = torch.int32 if len(matrix.col) < 2**31 else torch.int64
    return matrix.rowptr.to(dtype), matrix.col.to(dtype), matrix.row()


def disagreement(passes: list[Tensor], temperature: float) -> Tensor:
    """The mean squared distance of each prediction from the sharpened mean.

    The target is the mean prediction to the power 1 / temperature, rescaled to sum
    to one. No gradient flows through it.
    """
    # [passes, classes, N]: softmax is several times as fast with the long axis last.
    predictions = torch.stack([logits.t() for logits in passes]).softmax(1)
    target = (predictions.detach().mean(0).log() / temperature).softmax(0)
    return (predictions - target).square().sum(1).mean()
