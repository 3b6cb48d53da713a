"""A model that has been chosen and scored goes on to learn from every label.

No node is left to say when to stop, so the scored run's best epoch sets the length.
"""

import copy
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from torch.nn import Module
from torch_geometric.data import Data
from tqdm import tqdm

from pyg_dagnn.nn.boosted_trees import BoostedTrees
from pyg_dagnn.prediction import scores, trees
from pyg_dagnn.prediction.run import Run
from pyg_dagnn.training.classifier import Classifier, State
from pyg_dagnn.training.runs import is_small, seeded, side_by_side
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.task import task_type

MORE_EPOCHS = 0.5  # for a network, as a share of those up to its best
SHARE_OF_BUDGET = 0.25


def on_all_labels(
    run: Run, data: Data, deadline: float, n_jobs: int | None
) -> Classifier | None:
    """None if the time suffices for no model. `run` stays as it is."""
    data = copy.copy(data)
    data.train_mask = data.train_mask | data.val_mask | data.test_mask
    members = [*dict.fromkeys(run.members + (run.spare.members if run.spare else []))]
    one = partial(_model, data, deadline)
    if data.y.is_cpu and is_small(data):  # on a budget, processes take long to start
        models = side_by_side(one, members, n_jobs if deadline == math.inf else 1)
    else:
        models = map(one, members)
    bar = tqdm(models, 'refit', len(members), leave=False, disable=None, unit='model')
    new = {old: model for old, model in zip(members, [*bar]) if model is not None}
    return _classifier(run, new, data) if new.keys() & run.members else None


def _classifier(run: Run, new: Mapping[Run, Module], data: Data) -> Classifier:
    """The same blend, with the same threshold."""
    first, *others = (new.get(each, each.classifier.model) for each in run.members)
    schema = copy.copy(run.classifier.schema)
    scores.set_bounds(data, schema)
    spare = None if run.spare is None else _classifier(run.spare, new, data)
    return replace(
        run.classifier, model=first, others=others, schema=schema, without_labels=spare
    )


def _model(data: Data, deadline: float, run: Run) -> Module | None:
    """A model that is stopped early is worse than the scored one, so none is."""
    recipe, schema, device = run.classifier.recipe, run.classifier.schema, data.y.device
    best, pace = run.result.best_epoch + 1, run.seconds / len(run.result.history)
    is_trees = isinstance(run.classifier.model, BoostedTrees)
    # A tree's time grows with the labels, and an epoch's with the graph.
    if time.monotonic() + pace * best * (2 if is_trees else MORE_EPOCHS) > deadline:
        return None
    with seeded(run.seed, device):
        model = recipe.build(data.num_features, schema.outputs)
        if isinstance(model, BoostedTrees):
            trees.grow_for(best, model, recipe.config, data, run.seed)
            state: State = model.state_dict()
        else:
            model.to(device).load_state_dict(run.classifier.model.state_dict())
            state = _descend(model, run, data)
    if any(tensor.isnan().any() for tensor in state.values()):
        return None
    return Classifier.of([state], recipe, schema).to(device).model


def _descend(model: Module, run: Run, data: Data) -> State:
    """The mean of the weights over the second half, as any one epoch's may be poor."""
    start = run.result.best_epoch + 1
    stop = start + math.ceil(MORE_EPOCHS * start)
    middle = (start + stop) // 2
    with task_type(model)(model, data) as task:
        step = Step(task, run.classifier.recipe.config)
        task.renew()
        mean = copy.deepcopy(model.state_dict())
        for epoch in range(start, middle):
            step.learn(epoch)
        for count, epoch in enumerate(range(middle, stop), 1):
            step.learn(epoch)
            for name, tensor in model.state_dict().items():
                if tensor.is_floating_point():
                    mean[name].lerp_(tensor, 1 / count)
    return mean
