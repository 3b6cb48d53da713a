"""`fit` for a sharded graph. Every rank of the default process group calls it."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from pyg_dagnn.data.output import File
from pyg_dagnn.distributed.halo import ShardedDAGNN
from pyg_dagnn.distributed.shards import Shard
from pyg_dagnn.nn import DAGNN
from pyg_dagnn.nn.features import compressed
from pyg_dagnn.training import Epoch, FitResult, TrainConfig
from pyg_dagnn.training.loop import Progress
from pyg_dagnn.training.storage import load_file, save_file
from pyg_dagnn.training.task import is_worth_compressing

VERSION = 1
CHECKPOINT_EPOCHS = 10


class ShardTask:
    """This rank's share of the loss and of the scores."""

    def __init__(self, model: DAGNN, shard: Shard) -> None:
        device = model.lin1.weight.device
        low = torch.tensor([shard.graph_id, -shard.graph_id], device=device)
        dist.all_reduce(low, dist.ReduceOp.MIN)
        if low.sum() != 0 or (shard.rank, shard.ranks) != (
            dist.get_rank(),
            dist.get_world_size(),
        ):
            raise ValueError('The ranks do not hold one shard each of the same graph.')
        x = shard.x.to(device)
        self.x = compressed(x) if is_worth_compressing(x) else x
        self.y, self.masks = shard.y.to(device), shard.masks.to(device)
        counts = self.masks.sum(1)
        dist.all_reduce(counts)
        self.counts = counts.tolist()
        if 0 in self.counts[:2]:
            raise ValueError('The graph needs both training and validation nodes.')
        self.net = ShardedDAGNN(model, shard, device)
        self.parallel = DistributedDataParallel(self.net)

    def backward(self) -> Tensor:
        """Leave the whole graph's gradients; return this rank's part of the loss."""
        self.net.train()
        train = self.masks[0]
        logits = self.parallel(self.x)
        loss = (
            cross_entropy(logits[train], self.y[train], reduction='sum')
            / self.counts[0]
        )
        (loss * dist.get_world_size()).backward()  # the ranks' gradients get averaged
        return loss.detach()

    @torch.no_grad()
    def evaluate(self, train_loss: Tensor) -> Epoch:
        _, val, test = self.masks
        logits = self.net.eval()(self.x)
        right = logits.argmax(1) == self.y
        loss = cross_entropy(logits[val], self.y[val], reduction='sum')
        sums = torch.stack(
            [
                t.double()
                for t in (train_loss, loss, right[val].sum(), right[test].sum())
            ]
        )
        dist.all_reduce(sums)
        sizes = (1, self.counts[1], self.counts[1], self.counts[2] or math.nan)
        return Epoch(*(total / size for total, size in zip(sums.tolist(), sizes)))


def fit_shard(
    model: DAGNN,
    shard: Shard,
    config: TrainConfig,
    *,
    seed: int = 0,
    checkpoint: File | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> FitResult:
    """Train as `fit` does. Every rank ends with the same model and result.

    Args:
        seed: Fixes dropout. Each rank and epoch draws its own stream from it, so a
            resumed run repeats an unbroken one.
        checkpoint: A file that rank 0 rewrites every ten epochs, and resumes from.
    """
    if config.consistency:
        raise ValueError('Consistency training runs in one process only.')
    task, progress = ShardTask(model, shard), Progress(model, config)
    optimizer = torch.optim.Adam(
        model.parameters(), config.lr, weight_decay=config.weight_decay, fused=True
    )
    shapes = [list(parameter.shape) for parameter in model.parameters()]
    job = [shard.graph_id, seed, model.prop.K, model.dropout, shapes, asdict(config)]
    if checkpoint is not None:
        _resume(checkpoint, job, progress, optimizer)

    history = progress.result.history
    while not progress.is_finished():
        stream = np.random.SeedSequence([seed, shard.rank, len(history)])
        torch.manual_seed(int(stream.generate_state(1)[0]))
        optimizer.zero_grad()
        loss = task.backward()
        optimizer.step()
        progress.record(task.evaluate(loss))
        due = len(history) % CHECKPOINT_EPOCHS == 0 or progress.is_finished()
        if checkpoint is not None and due and shard.rank == 0:
            state = {
                'job': job,
                'model': model.state_dict(),
                'optimizer': optimizer.state_dict(),
                'best': progress.best,
                'best_epoch': progress.result.best_epoch,
                'history': [list(epoch) for epoch in history],
            }
            save_file(checkpoint, 'checkpoint', VERSION, state)
        if on_epoch is not None:
            on_epoch(history[-1])
    progress.restore_best()
    return progress.result


def _resume(
    path: File, job: list[Any], progress: Progress, optimizer: torch.optim.Adam
) -> None:
    """Rank 0 reads the file for all, so the machines need share no disk."""
    box: list[Any] = [None]
    if dist.get_rank() == 0 and Path(path).exists():
        box[0] = load_file(path, 'checkpoint', VERSION)
    dist.broadcast_object_list(box)
    if (state := box[0]) is None:
        return
    if state['job'] != job:
        raise ValueError(
            f'{path} is from a run with another graph, seed or settings. '
            'Repeat those, or name another checkpoint.'
        )
    progress.model.load_state_dict(state['model'])
    optimizer.load_state_dict(state['optimizer'])
    torch._foreach_copy_(
        progress.best, [t.to(progress.best[0].device) for t in state['best']]
    )
    progress.result.best_epoch = state['best_epoch']
    progress.result.history += [Epoch(*epoch) for epoch in state['history']]
