"""One epoch of GRAND as published: a step on four passes, and an evaluation."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from benchmarks import baselines
from benchmarks.harness import Row, Work, peak_mib, race
from pyg_dagnn import GRAND
from pyg_dagnn.data import load_dataset
from pyg_dagnn.nn.base.batch_norm import folded
from pyg_dagnn.training.consistency import disagreement
from pyg_dagnn.training.presets import GRAND_PAPER, Recipe
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.task import Task


def rival_logits(
    model: GRAND, x: Tensor, matrix: Tensor, slab: int, tricks: bool
) -> Tensor:
    """Its weights on torch CSR. With `tricks`, it narrows first where it may."""
    c, training = [1 / (model.K + 1)] * (model.K + 1), model.training
    keep = x.new_full((len(x), 1), 1 - model.drop_node)
    keep = keep.bernoulli() if training else keep
    if tricks and not training:
        W, b = folded(model.norm1, model.lin1)
        h = baselines.horner(matrix, keep * (x @ W.t()), c) + b
    else:
        parts = [baselines.horner(matrix, keep * part, c) for part in x.split(slab, 1)]
        h = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        h = model.lin1(
            F.dropout(
                model.norm1(h) if model.norm1 else h, model.input_dropout, training
            )
        )
    h = model.norm2(h.relu()) if model.norm2 else h.relu()
    return model.lin2(F.dropout(h, model.dropout, training))


def rival_epoch(
    model: GRAND, data: Data, recipe: Recipe, slab: int, tricks: bool
) -> Work:
    ours, model, config = model.eval(), copy.deepcopy(model), recipe.config
    matrix = baselines._normalized(data.edge_index, data.num_nodes, True)[0]
    logits = partial(rival_logits, model, data.x, matrix, slab, tricks)
    torch.testing.assert_close(logits(), ours(data.x, data.edge_index))
    adam = torch.optim.Adam(
        model.parameters(), config.lr, weight_decay=config.weight_decay, fused=True
    )

    def loss(out: Tensor, mask: Tensor) -> Tensor:
        return F.cross_entropy(out[mask], data.y[mask])

    def epoch() -> float:
        model.train().zero_grad()
        passes = [logits() for _ in range(config.passes)]
        supervised = sum(loss(out, data.train_mask) for out in passes) / len(passes)
        (supervised + disagreement(passes, config.temperature)).backward()
        adam.step()
        model.eval()
        with torch.no_grad():
            return loss(logits(), data.val_mask).item()

    return epoch


def epoch(name: str, device: str) -> Iterator[Row]:
    data = load_dataset(name).to(device)
    recipe = Recipe('grand').but(**GRAND_PAPER['any'] | GRAND_PAPER[name])
    model = recipe.build(data.num_features, int(data.y.max()) + 1).to(device)
    rival = partial(rival_epoch, model, data, recipe)
    rivals = {
        'torch CSR': rival(data.num_features, False),
        'torch CSR, narrowed': rival(data.num_features, True),
        'torch CSR, narrowed, in slabs': rival(64, True),
    }
    with Task(model, data) as task:
        task.renew()  # as `fit` does, which then scans the features only once
        works = {'ours': partial(Step(task, recipe.config), 0)} | rivals
        for label, ms in race(works, rounds=3).items():
            yield {'contender': label, 'ms': ms, 'MiB': peak_mib(works[label], device)}
