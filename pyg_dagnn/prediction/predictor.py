"""The whole job, from tables to predictions."""

import math
import secrets
import time
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pyg_dagnn.data.messages import UsageError, option, warn_of
from pyg_dagnn.data.output import File
from pyg_dagnn.data.reading import Reading
from pyg_dagnn.data.sources import Source
from pyg_dagnn.data.table import Key
from pyg_dagnn.prediction import answers, league, reasons, refit, run, settings
from pyg_dagnn.prediction.explain import importances
from pyg_dagnn.prediction.problem import FILES, Problem, for_prediction, for_training
from pyg_dagnn.training.classifier import Classifier
from pyg_dagnn.training.presets import MODELS

_OF_THIS_MACHINE = ('device', 'n_jobs', 'checkpoint')  # and so not saved


class NodePredictor(BaseEstimator):
    """Predict a column of a node table, from its other columns and from the edges.

    Args:
        label: The column to predict, where blank means unknown. By default, one
            called `label` or `class`.
        model: `'auto'`, or one of the command's models, such as `'dagnn'`.
        task: `'classify'` or `'regress'`, if the labels leave a doubt.
        budget: The seconds that `'auto'` may train for, with the refit.
        refit: If the table has no split, let the model that was chosen and scored go on
            to learn from all labels.
        seed: Fixes the split and the training. None draws one.
        device: Where to train and predict.
        runs: Train with so many seeds, and keep the best on the validation nodes.
        n_jobs: The processes that train side by side, as in joblib. By default, as many
            as torch has threads. It changes no result.
        checkpoint: A file in which a named model saves its progress, and resumes from.
        hidden, K, alpha, dropout, batch_norm, input_dropout, node_dropout, hops_on:
            The size of a named model, as the command's flags have it.
        lr, weight_decay, epochs, early_stopping, patience: As in :class:`.TrainConfig`.
        consistency, passes, temperature, ramp, drop_node: Its consistency training.

    Attributes:
        scores: On held-out nodes, with their `intervals`, and from before any refit.
        each_run: The scores of each seed.
        league: The models that `'auto'` tried, the winner first.
        notes: How the tables were read.
        split: Each node's `train`, `val`, `test` or blank. It is not saved.
    """

    def __init__(
        self,
        label: Key | None = None,
        *,
        model: str = 'auto',
        task: str | None = None,
        budget: float | None = None,
        refit: bool = True,
        seed: int | None = 0,
        device: str | torch.device = 'cpu',
        runs: int = 1,
        n_jobs: int | None = None,
        checkpoint: File | None = None,
        hidden: int | None = None,
        K: int | None = None,
        alpha: float | None = None,
        dropout: float | None = None,
        batch_norm: bool | None = None,
        input_dropout: float | None = None,
        node_dropout: float | None = None,
        hops_on: str | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        epochs: int | None = None,
        early_stopping: int | None = None,
        patience: int | None = None,
        consistency: float | None = None,
        passes: int | None = None,
        temperature: float | None = None,
        ramp: int | None = None,
        drop_node: float | None = None,
    ) -> None:
        self.label = label
        self.model = model
        self.task = task
        self.budget = budget
        self.refit = refit
        self.seed = seed
        self.device = device
        self.runs = runs
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint
        self.hidden = hidden
        self.K = K
        self.alpha = alpha
        self.dropout = dropout
        self.batch_norm = batch_norm
        self.input_dropout = input_dropout
        self.node_dropout = node_dropout
        self.hops_on = hops_on
        self.lr = lr
        self.weight_decay = weight_decay
        self.epochs = epochs
        self.early_stopping = early_stopping
        self.patience = patience
        self.consistency = consistency
        self.passes = passes
        self.temperature = temperature
        self.ramp = ramp
        self.drop_node = drop_node
        self._check()

    def fit(
        self,
        nodes: Source | None,
        edges: Source,
        *,
        split: Key | None = None,
        ignore: Sequence[Key] = (),
        unlabelled: Sequence[str] | None = None,
        id: Key | None = None,
        source: Key | None = None,
        target: Key | None = None,
        weight: Key | None = None,
        directed: bool | None = None,
        merge: str | None = None,
        unknown_nodes: str | None = None,
        edges_header: bool | None = None,
        nodes_header: bool | None = None,
        sep: str | None = None,
        decimal: str | None = None,
        comments: str | None = None,
        encoding: str | None = None,
    ) -> 'NodePredictor':
        """Each table is a DataFrame or a path. The options are `read_graph`'s."""
        self._check()
        reading = Reading(
            id, source, target, weight, directed, merge, unknown_nodes,
            edges_header, nodes_header, sep, decimal, comments, encoding,
        )  # fmt: skip
        problem = for_training(
            edges, nodes, self.label, self.task, split, ignore, unlabelled, reading
        )
        warn_of(problem.warnings)
        self._train(problem)
        return self

    def predict(
        self,
        nodes: Source | None,
        edges: Source,
        *,
        unlabelled: Sequence[str] | None = None,
        id: Key | None = None,
        source: Key | None = None,
        target: Key | None = None,
        weight: Key | None = None,
        directed: bool | None = None,
        merge: str | None = None,
        unknown_nodes: str | None = None,
        edges_header: bool | None = None,
        nodes_header: bool | None = None,
        sep: str | None = None,
        decimal: str | None = None,
        comments: str | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Read the tables as `fit` did, and warn of whatever differs from those.

        Returns:
            A row for each node, indexed by its id and in the table's order. It has
            `label`, `probability` and each `probability_<class>`, or else `value`. Its
            `attrs['notes']` say how the tables were read.
        """
        reading = Reading(
            id, source, target, weight, directed, merge, unknown_nodes,
            edges_header, nodes_header, sep, decimal, comments, encoding,
        )  # fmt: skip
        classifier, problem = self._read(nodes, edges, unlabelled, reading)
        warn_of(problem.warnings)
        frame = answers.predictions(classifier, problem.data)
        if values := classifier.schema.class_values:
            frame['label'] = frame['label'].map(
                dict(zip(classifier.class_names, values))
            )
        frame = problem.in_order(frame)
        frame.attrs['notes'] = _notes(problem)
        return frame

    def explain(
        self,
        nodes: Source | None = None,
        edges: Source | None = None,
        *,
        node: object = None,
    ) -> pd.Series | pd.DataFrame:
        """What the model relies on, or what moved the prediction of one node.

        Returns:
            With no arguments, the fall in validation score when each column, or the
            graph, is shuffled. Given tables and a node's id, a row for each of its
            columns and neighbours: `kind`, `name`, `value` and `effect`, largest first.
        """
        if edges is not None and node is not None:
            classifier, problem = self._read(nodes, edges, None, Reading())
            found = reasons.of_node(classifier, problem, node)
            warn_of(problem.warnings)
            return found
        if not (nodes is None and edges is None and node is None):
            raise ValueError(
                'To explain one node, pass the nodes, the edges and node=.'
            )
        if getattr(self, '_training', None) is None:
            raise ValueError('explain needs the tables that fit saw. Call fit first.')
        scored = self._scored if self.refitted else self._fitted()
        return importances(scored, *self._training, self.scores['seed'])

    @property
    def refitted(self) -> bool:
        """Whether the model has learned from the nodes of `scores` since those."""
        return bool(self._fitted().report.get('refitted'))

    def save(self, path: File) -> None:
        """Write the model, its scores and how its tables were read."""
        self._fitted().save(path)

    @classmethod
    def load(cls, path: File) -> 'NodePredictor':
        """Open a file from `save`, or from `pyg-dagnn train --save`."""
        classifier = Classifier.load(path)
        columns = classifier.columns
        label = columns.names[columns.answers[0]] if columns.answers else None
        usual = {'label': label, 'model': classifier.recipe.model}
        predictor = cls(**usual | classifier.report.get('settings', {}))
        predictor._adopt(classifier)
        return predictor

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, '_classifier', None) is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            vars(NodePredictor()) | state
        )  # earlier ones had fewer settings

    def _check(self) -> None:
        if self.model != 'auto':
            settings.recipe(self.model, vars(self), FILES)
            if self.budget is not None:
                auto = option('model', 'auto')
                raise UsageError(f'A budget applies to {auto}, not to {self.model!r}.')
        for name in settings.given(vars(self)) if self.model == 'auto' else ():
            raise UsageError(
                f'{option(name)} does not go with {option("model", "auto")}.'
            )
        if self.budget is not None and not self.budget > 0:
            raise UsageError(
                f'The budget must be a positive number of seconds, got {self.budget}.'
            )
        if self.refit not in (True, False):
            raise UsageError(f'refit must be True or False, got {self.refit!r}.')
        if self.checkpoint is not None and (self.model == 'auto' or self.runs != 1):
            raise UsageError(f'{option("checkpoint")} is for one run of a named model.')
        for name, value, least in ('runs', self.runs, 1), ('seed', self.seed or 0, 0):
            if not (isinstance(value, Integral) and least <= int(value) < 2**62):
                raise UsageError(
                    f'{name} must be a whole number, {least} or more, got {value!r}.'
                )

    def _train(self, problem: Problem) -> run.Run:
        """`fit` once the tables are read, which the command reports first."""
        refits = self.refit and problem.split_kind == 'stratified'
        budget, deadline = self.budget, math.inf
        if refits and budget is not None:
            deadline = time.monotonic() + self.runs * budget
            budget *= 1 - refit.SHARE_OF_BUDGET
        best, each_run = None, []
        for each in self._runs(problem, budget):
            each_run.append(each.scores)
            if best is None or each.val_score > best.val_score:
                best = each
        assert best is not None
        data = problem.split(best.scores['seed'])
        masks = [data[f'{part}_mask'].numpy() for part in ('train', 'val', 'test')]
        data = data.to(self.device)
        final = None
        if refits:
            final = refit.on_all_labels(best, data, deadline, self.n_jobs)
        classifier = final or best.classifier
        own = {n: v for n, v in self.get_params().items() if n not in _OF_THIS_MACHINE}
        classifier.report = {
            'settings': {
                n: v.item() if isinstance(v, np.generic) else v for n, v in own.items()
            },
            'scores': best.scores,
            'each_run': each_run,
            'league': best.league,
            'notes': _notes(problem),
            'refitted': final is not None,
        }
        self._adopt(classifier)
        parts = pd.DataFrame({'split': np.select(masks, ['train', 'val', 'test'], '')})
        self.split = problem.in_order(parts)['split']
        self._scored, self._training = best.classifier, (problem, data)
        return best

    def _runs(self, problem: Problem, budget: float | None) -> Iterator[run.Run]:
        first = secrets.randbelow(2**31) if self.seed is None else int(self.seed)
        seeds, device = range(first, first + self.runs), torch.device(self.device)
        if self.model == 'auto':
            for seed in seeds:
                data = problem.split(seed).to(device)
                yield league.compete(data, problem.schema, seed, budget, self.n_jobs)
            return
        if not (problem.schema.columns.features or MODELS[self.model].from_structure):
            auto = option('model', 'auto')
            raise ValueError(f'{self.model} needs features, but has none. Pass {auto}.')
        recipe = settings.recipe(self.model, vars(self), problem.name)
        yield from run.for_each_seed(
            recipe, problem, seeds, device, self.n_jobs, self.checkpoint
        )

    def _adopt(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self.scores = classifier.report.get('scores', {})
        self.each_run = classifier.report.get('each_run', [])
        self.league = pd.DataFrame(classifier.report.get('league', []))
        self.notes = classifier.report.get('notes', [])

    def _read(
        self,
        nodes: Source | None,
        edges: Source,
        unlabelled: Sequence[str] | None,
        reading: Reading,
    ) -> tuple[Classifier, Problem]:
        """The tables, and the model that is to answer for them."""
        classifier = self._fitted().to(self.device)
        problem = for_prediction(edges, nodes, classifier, unlabelled, reading)
        return answers.who_answers(classifier, problem), problem

    def _fitted(self) -> Classifier:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                'This NodePredictor has no model. Call fit or load first.'
            )
        return self._classifier


def _notes(problem: Problem) -> list[str]:
    taken = problem.data.get('taken', {})
    notes = [f'{role}: {name}' for role, name in taken.items()] + problem.data.get(
        'notes', []
    )
    return notes + [f'warning: {text}' for text in problem.warnings]
