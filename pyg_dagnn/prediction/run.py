"""One model, trained and scored."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch.nn import Module
from torch_geometric.data import Data
from tqdm import tqdm

from pyg_dagnn.data.output import File
from pyg_dagnn.nn.boosted_trees import BoostedTrees
from pyg_dagnn.prediction import scores, trees
from pyg_dagnn.prediction.problem import Problem
from pyg_dagnn.prediction.scores import Scores
from pyg_dagnn.training import Epoch, FitResult, loop
from pyg_dagnn.training.checkpoint import Checkpoint, graph_id
from pyg_dagnn.training.classifier import Classifier
from pyg_dagnn.training.presets import Recipe
from pyg_dagnn.training.runs import is_small, seeded, side_by_side
from pyg_dagnn.training.schema import Schema
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.task import task_type


@dataclass(eq=False)
class Run:
    classifier: Classifier
    result: FitResult
    out: np.ndarray  # for every node, given the labels of training
    val_score: float
    seed: int
    seconds: float = 0  # of training, which a mean has none of
    parts: list['Run'] = field(default_factory=list)  # if it is their mean
    spare: 'Run | None' = None  # that of the classifier's `without_labels`
    scores: Scores = field(default_factory=dict)  # once `finish` has been called
    league: list[Scores] = field(default_factory=list)

    @property
    def members(self) -> list['Run']:
        """The run of each model in the classifier, in its order."""
        return [each for part in self.parts for each in part.members] or [self]

    def finish(self, data: Data) -> 'Run':
        schema = self.classifier.schema
        scores.decide(self.out, data, schema)
        self.scores = {'seed': self.seed, 'best_epoch': self.result.best_epoch}
        self.scores |= scores.held_out_scores(self.out, data, schema)
        return self


def for_each_seed(
    recipe: Recipe,
    problem: Problem,
    seeds: range,
    device: torch.device,
    n_jobs: int | None = None,
    checkpoint: File | None = None,
) -> Iterator[Run]:
    """The finished runs of one model, under a progress bar."""
    single = len(seeds) == 1
    total, unit = (recipe.config.epochs, 'epoch') if single else (len(seeds), 'run')
    with tqdm(
        desc=recipe.model, total=total, unit=unit, disable=None, leave=False
    ) as bar:
        on_epoch = (lambda _: bar.update()) if single else None
        portable = problem._replace(table=None)  # which no worker needs
        one = partial(_finished, recipe, portable, device, checkpoint, on_epoch)
        small = device.type == 'cpu' and is_small(problem.data)
        for run in side_by_side(one, seeds, n_jobs) if small else map(one, seeds):
            if not single:
                bar.update()
            yield run


def train(
    recipe: Recipe,
    data: Data,
    schema: Schema,
    seed: int,
    seconds: float = math.inf,
    checkpoint: File | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> Run:
    start, device = time.monotonic(), data.y.device
    deadline = start + seconds
    with seeded(seed, device):
        model = recipe.build(data.num_features, schema.outputs)
        if isinstance(model, BoostedTrees):
            result = trees.grow(model, recipe.config, data, seed, deadline)
        else:
            model.to(device)
            result = _descend(model, recipe, data, seed, deadline, checkpoint, on_epoch)
    spent = time.monotonic() - start
    classifier = Classifier.of([model.state_dict()], recipe, copy.copy(schema))
    out = classifier.to(device).outputs(data, data.train_mask)
    score = scores.validation_score(out, data, schema)
    return Run(classifier, result, out, score, seed, spent)


def mean(runs: list[Run], data: Data) -> Run:
    """The model that averages these."""
    classifier = Classifier.mean([run.classifier for run in runs])
    out = classifier.outputs(data, data.train_mask)
    score = scores.validation_score(out, data, classifier.schema)
    return Run(classifier, runs[0].result, out, score, runs[0].seed, parts=runs)


def _finished(
    recipe: Recipe,
    problem: Problem,
    device: torch.device,
    checkpoint: File | None,
    on_epoch: Callable[[Epoch], object] | None,
    seed: int,
) -> Run:
    data = problem.split(seed).to(device)
    run = train(recipe, data, problem.schema, seed, math.inf, checkpoint, on_epoch)
    return run.finish(data)


def _descend(
    model: Module,
    recipe: Recipe,
    data: Data,
    seed: int,
    deadline: float,
    checkpoint: File | None,
    on_epoch: Callable[[Epoch], object] | None,
) -> FitResult:
    with task_type(model)(model, data) as task:
        step = Step(task, recipe.config)
        progress = loop.Progress(model, recipe.config, deadline)
        graph = 0 if checkpoint is None else graph_id(data)
        saved = Checkpoint(checkpoint, graph, seed, step, progress, alone=True)
        saved.resume()

        def after(epoch: Epoch) -> None:
            saved.save_if_due()
            if on_epoch is not None:
                on_epoch(epoch)

        return loop.train(step, progress, after)
