"""One model, trained and scored."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.nn import Module
from torch_geometric.data import Data

from pyg_dagnn.data import stratified_split
from pyg_dagnn.prediction.scores import Scores, decide, held_out_scores
from pyg_dagnn.training import FitResult, loop
from pyg_dagnn.training.classifier import Classifier, Schema
from pyg_dagnn.training.presets import Recipe
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.task import task_type


@dataclass
class Run:
    classifier: Classifier
    result: FitResult
    scores: Scores
    league: list[Scores] = field(default_factory=list)


def split(data: Data, seed: int) -> Data:
    """`stratified_split`, for numbers too, and where no test node has a label."""
    strata = copy.copy(data)
    if data.y.is_floating_point():
        strata.y = -data.y.isnan().long()
    untested = 'test_mask' in data and not data.test_mask.any()
    if untested:
        strata.test_mask = data.train_mask
    strata = stratified_split(strata, seed)
    strata.y, strata.test_mask = data.y, (data if untested else strata).test_mask
    return strata


def train(
    recipe: Recipe,
    data: Data,
    schema: Schema,
    seed: int,
    advance: Callable[[int], object],
    seconds: float = math.inf,
) -> Run:
    """`advance` hears of every epoch, run or spared."""
    config, deadline = recipe.config, time.monotonic() + seconds
    with torch.random.fork_rng([] if data.y.is_cpu else None):
        torch.manual_seed(seed)
        model = recipe.build(data.num_features, schema.outputs).to(data.y.device)
        with task_type(model)(model, data) as task:
            step, progress = Step(task, config), loop.Progress(model, config, deadline)
            result = loop.train(step, progress, lambda _: advance(1))
    advance(config.epochs - len(result.history))
    return scored([model], recipe, data, schema, result, seed)


def scored(
    models: list[Module],
    recipe: Recipe,
    data: Data,
    schema: Schema,
    result: FitResult,
    seed: int,
) -> Run:
    states = [model.state_dict() for model in models]
    classifier = Classifier.of(states, recipe, copy.copy(schema)).to(data.y.device)
    out = classifier.outputs(data, data.train_mask)
    decide(out, data, classifier.schema)
    found = held_out_scores(out, data, classifier.schema)
    return Run(
        classifier, result, {'seed': seed, 'best_epoch': result.best_epoch} | found
    )
