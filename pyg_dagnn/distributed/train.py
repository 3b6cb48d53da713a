"""`fit` for a sharded graph. Every rank of the default process group calls it."""

from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from pyg_dagnn.data.output import File
from pyg_dagnn.distributed.halo import Block
from pyg_dagnn.distributed.shards import Shard
from pyg_dagnn.nn import Propagation
from pyg_dagnn.nn.base import cache
from pyg_dagnn.training import Epoch, FitResult, TrainConfig
from pyg_dagnn.training.checkpoint import Checkpoint
from pyg_dagnn.training.loop import Progress, train
from pyg_dagnn.training.objective import REGRESS
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.task import SPLITS, Task


def fit_shard(
    model: Module,
    shard: Shard,
    config: TrainConfig,
    *,
    seed: int = 0,
    checkpoint: File | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> FitResult:
    """Train as `fit` does. Every rank ends with the same model and result.

    Args:
        model: Its nodes hear of each other only through `Propagation` layers.
        seed: Fixes dropout. Each rank and epoch draws its own stream from it, so a
            resumed run repeats an unbroken one.
        checkpoint: A file that rank 0 rewrites every ten epochs, and resumes from.
    """
    with ShardTask(model, shard) as task:
        step, progress = Step(task, config), Progress(model, config)
        saved = Checkpoint(checkpoint, shard.graph_id, seed, step, progress)
        saved.resume()

        def reseed() -> None:
            epoch = len(progress.result.history)
            stream = np.random.SeedSequence([seed, shard.rank, epoch])
            torch.manual_seed(int(stream.generate_state(1)[0]))

        def after(epoch: Epoch) -> None:
            saved.save_if_due()
            task.then_renew(on_epoch)(epoch)
            reseed()

        reseed()
        return train(step, progress, after)


@torch.no_grad()
def gather_outputs(model: Module, shard: Shard) -> tuple[Tensor, Data]:
    """The logits of all ranks' labelled nodes, and their labels and masks."""
    with ShardTask(model, shard) as task:
        logits = task.logits().cpu()
    used = shard.masks.any(0)
    parts: list[list[Tensor]] = [[] for _ in range(shard.ranks)]
    own = [shard.nodes, logits, shard.y, *shard.masks]
    dist.all_gather_object(parts, [tensor[used] for tensor in own])
    nodes, logits, y, *masks = (torch.cat(tensors) for tensors in zip(*parts))
    order = nodes.argsort()
    masks = [mask[order] for mask in masks]
    return logits[order], Data(y=y[order], **dict(zip(SPLITS, masks)))


class ShardTask(Task):
    """This rank's share of the loss, the gradients and the scores."""

    def __init__(self, model: Module, shard: Shard) -> None:
        device = next(model.parameters()).device
        _check_ranks(shard, device)
        _check_modules(model)
        self.block, self.model = Block(shard, device), model
        masks = dict(zip(SPLITS, shard.masks))
        data = Data(shard.x, y=shard.y, **masks).to(device)
        data.edge_index, data.edge_weight = self.block, self.block.edge_weight
        self._clear_caches()
        super().__init__(model, data)
        if self.objective is REGRESS:
            raise ValueError('Sharded training is for classes, not for numbers.')
        for tensor in (*model.parameters(), *model.buffers()):
            dist.broadcast(copy := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(copy)
        self._clear_caches()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._clear_caches()

    def total(self, x: Tensor) -> Tensor:
        dist.all_reduce(x := x.double() if x.is_floating_point() and x.is_cpu else x)
        return x

    def loss(self, logits: Tensor) -> Tensor:
        return cross_entropy(logits, self.y_train, reduction='sum') / self.sizes[0]

    def backward(self, loss: Tensor) -> None:
        loss.backward()
        grads = [p.grad for p in self.model.parameters() if p.grad is not None]
        dist.all_reduce(flat := torch.cat([grad.flatten() for grad in grads]))
        for grad, total in zip(grads, flat.split([grad.numel() for grad in grads])):
            grad.copy_(total.view(grad.shape))

    def _clear_caches(self) -> None:
        """A shard's features are not those of the whole graph."""
        for layer in self.model.modules():
            if isinstance(layer, Propagation):
                cache.clear(layer)


def _check_ranks(shard: Shard, device: torch.device) -> None:
    mine = (shard.rank, shard.ranks) == (dist.get_rank(), dist.get_world_size())
    facts = torch.tensor([shard.graph_id, shard.order_id, mine], device=device)
    dist.all_reduce(bounds := torch.stack([facts, -facts]), dist.ReduceOp.MIN)
    graphs, orders, _ = bounds.sum(0).tolist()
    if graphs or not bounds[0, -1]:
        raise ValueError('The ranks do not hold one shard each of the same graph.')
    if orders:
        raise ValueError(
            'The ranks cut the graph in different orders, as different processors can. '
            'Run `pyg-dagnn partition` once, and give each rank its shard from that.'
        )


def _check_modules(model: Module) -> None:
    for module in model.modules():
        foreign = isinstance(module, MessagePassing) and not isinstance(
            module, Propagation
        )
        if foreign or _pools_nodes(module):
            raise ValueError(
                f'{type(module).__name__} would see only the nodes of one shard. Use '
                "this package's layers, and torch.nn.LayerNorm to normalise."
            )


def _pools_nodes(module: Module) -> bool:
    if isinstance(module, torch.nn.modules.batchnorm._NormBase):
        return True
    pygs = any('torch_geometric.nn.norm' in c.__module__ for c in type(module).__mro__)
    return pygs and getattr(module, 'mode', None) != 'node'
