"""The whole job, from tables to predictions."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from pyg_dagnn.data.formats import Source
from pyg_dagnn.data.output import File
from pyg_dagnn.data.table import Key
from pyg_dagnn.prediction import league, problem, run, scores
from pyg_dagnn.prediction.explain import importances
from pyg_dagnn.training.classifier import Classifier
from pyg_dagnn.training.presets import Recipe, preset
from pyg_dagnn.training.runs import Meter

FOLDS = 4  # as in training, which hides a quarter of the labels


class NodePredictor:
    """Predict a column of a node table, from its other columns and from the edges.

    Args:
        label: The column to predict, where blank means unknown. By default, one
            called `label` or `class`.
        model: `'auto'`, or one of the command's models, such as `'dagnn'`.
        task: `'classify'` or `'regress'`, if the labels leave a doubt.
        budget: The seconds that `'auto'` may train for.
        seed: Fixes the split and the training.
        device: Where to train and predict.

    After `fit`, it has `scores` on held-out nodes, the `league` of the models that it
    tried, and `notes` on how the tables were read.
    """

    def __init__(
        self,
        label: Key | None = None,
        *,
        model: str = 'auto',
        task: str | None = None,
        budget: float | None = None,
        seed: int = 0,
        device: str | torch.device = 'cpu',
    ) -> None:
        if model != 'auto':
            Recipe(model)
            if budget is not None:
                raise ValueError(f"A budget applies to model='auto', not to {model!r}.")
        self.label, self.model, self.task = label, model, task
        self.budget, self.seed, self.device = budget, seed, device
        self._classifier: Classifier | None = None
        self._training: tuple[problem.Problem, Data] | None = None

    def fit(
        self, nodes: Source | None, edges: Source, **options: Any
    ) -> 'NodePredictor':
        """Each table is a DataFrame or a path. `options` are `read_graph`'s."""
        found = problem.for_training(edges, nodes, self.label, self.task, **options)
        data = run.split(found.data, self.seed).to(self.device)
        if self.model == 'auto':
            best = league.compete(data, found.schema, self.seed, self.budget)
        else:
            recipe = preset('files', self.model)
            problem.check_model(self.model, found.schema)
            with Meter(self.model, recipe.config.epochs) as meter:
                best = run.train(recipe, data, found.schema, self.seed, meter.advance)
        self._classifier, self._training = best.classifier, (found, data)
        self.scores, self.league = best.scores, pd.DataFrame(best.league)
        self.notes = [
            f'{role}: {name}' for role, name in data.taken.items()
        ] + data.notes
        return self

    def predict(
        self, nodes: Source | None, edges: Source, **options: Any
    ) -> pd.DataFrame:
        """A row for each node, indexed by its id and in the table's order: `label`,
        `probability` and each `probability_<class>`, or else `value`."""
        classifier = self._fitted().to(self.device)
        found = problem.for_prediction(edges, nodes, classifier, **options)
        frame = predictions(classifier, found.data)
        if values := classifier.schema.class_values:
            frame['label'] = frame['label'].map(
                dict(zip(classifier.class_names, values))
            )
        frame.index = pd.Index(found.ids, name='id')
        return frame.iloc[found.ids.index.argsort()]

    def explain(self) -> pd.Series:
        """The fall in validation score when a column, or the graph, is shuffled."""
        if self._training is None:
            raise ValueError('explain needs the tables that fit saw. Call fit first.')
        return importances(self._fitted(), *self._training, self.seed)

    def save(self, path: File) -> None:
        self._fitted().save(path)

    @classmethod
    def load(cls, path: File) -> 'NodePredictor':
        """Open a file from `save`, or from `pyg-dagnn train --save`."""
        classifier = Classifier.load(path)
        columns, model = classifier.columns, classifier.recipe.model
        predictor = cls(
            columns.names[columns.answers[0]] if columns.answers else None, model=model
        )
        predictor._classifier = classifier
        return predictor

    def _fitted(self) -> Classifier:
        if self._classifier is None:
            raise ValueError('This NodePredictor has no model. Call fit or load first.')
        return self._classifier


def predictions(classifier: Classifier, data: Data) -> pd.DataFrame:
    schema, out = classifier.schema, _outputs(classifier, data)
    if schema.target is not None:
        mean, spread = schema.target
        return pd.DataFrame({'value': mean + spread * out[:, 0].astype(float)})
    guess, names = scores.classes(out, schema), schema.class_names
    return pd.DataFrame(
        {'label': [names[n] for n in guess], 'probability': out[range(len(out)), guess]}
        | {f'probability_{name}': p for name, p in zip(names, out.T)}
    )


def _outputs(classifier: Classifier, data: Data) -> np.ndarray:
    """No node sees its own label, and a held-out node sees no held-out label."""
    if data.y is None:
        return classifier.outputs(data, torch.zeros(data.num_nodes, dtype=torch.bool))
    known = problem.labelled(data.y)
    held = data.val_mask | data.test_mask if 'val_mask' in data else known & False
    folds = torch.randint(
        FOLDS, known.shape, generator=torch.Generator().manual_seed(0)
    )
    out = classifier.outputs(data, known)
    for hidden in held, *(known & ~held & (folds == n) for n in range(FOLDS)):
        if hidden.any():
            out[hidden.numpy()] = classifier.outputs(data, known & ~hidden)[
                hidden.numpy()
            ]
    return out
