"""A trained model with all that it needs for a user's tables, and its file."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.nn import MLP

from pyg_dagnn.data.messages import without_cells
from pyg_dagnn.data.node_table import Layout
from pyg_dagnn.data.output import File
from pyg_dagnn.nn.boosted_trees import BoostedTrees
from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.objective import shown
from pyg_dagnn.training.presets import Recipe
from pyg_dagnn.training.runs import seeded
from pyg_dagnn.training.schema import Schema
from pyg_dagnn.training.storage import load_file, save_file

VERSION = 5  # what earlier versions lack has defaults that leave their models the same
State = Mapping[str, Tensor]


@dataclass
class Classifier:
    """What `pyg-dagnn train --save` writes: one model, or a mean of several."""

    model: Module
    recipe: Recipe
    schema: Schema
    others: list[Module] = field(default_factory=list)  # averaged with `model`
    other_recipes: list[Recipe] = field(default_factory=list)  # if not all `recipe`
    shares: list[float] = field(default_factory=list)  # of all the models, if unequal
    without_labels: 'Classifier | None' = None  # the best of those that take none
    report: dict[str, Any] = field(default_factory=dict)  # the scores, as plain values

    @classmethod
    def of(
        cls, states: Sequence[State], recipe: Recipe, schema: Schema
    ) -> 'Classifier':
        """Its models keep no graph, so they take any."""
        first, *others = (_built(recipe, state, schema) for state in states)
        return cls(first, recipe, schema, others)

    @classmethod
    def mean(cls, parts: Sequence['Classifier']) -> 'Classifier':
        """In which each part has an equal say, however many models it is made of."""
        models = [model for part in parts for model in part._models]
        recipes = [recipe for part in parts for recipe in part._recipes]
        shares = [share / len(parts) for part in parts for share in part._shares]
        schema = copy.copy(parts[0].schema)
        return cls(models[0], recipes[0], schema, models[1:], recipes[1:], shares)

    def to(self, device: str | torch.device) -> 'Classifier':
        for model in self._models:
            if not isinstance(model, BoostedTrees):
                model.to(device)
        if self.without_labels is not None:
            self.without_labels.to(device)
        return self

    @property
    def takes_labels(self) -> bool:
        return any(map(_takes_labels, self._models))

    @property
    def columns(self) -> Layout:
        """For `read_graph(..., like=classifier.columns)`."""
        return self.schema.layout

    @property
    def class_names(self) -> list[str]:
        return self.schema.class_names

    @torch.no_grad()
    def predict(self, data: Data) -> Tensor:
        """Class probabilities [N, classes], from features that are not yet scaled."""
        if self.takes_labels and self.without_labels is not None:
            return self.without_labels.predict(data)
        if self.schema.encoders or self.schema.target or self.takes_labels:
            raise ValueError(
                'This model does more than classify rows of numbers. '
                'Open it with NodePredictor.load.'
            )
        if not self._has_the_features(data):
            raise ValueError(
                f"The features are not the model's {len(self.columns.features)}, in "
                'its order. Read it with read_graph(..., like=classifier.columns).'
            )
        if data.get('directed', self.schema.directed) != self.schema.directed:
            raise ValueError(
                f'The model was trained with directed={self.schema.directed}. Read the '
                'graph with read_graph(..., like=classifier.columns).'
            )
        return self._call(self.schema.scaled(data.x), data, None)

    @torch.no_grad()
    def outputs(self, data: Data, known: Tensor) -> np.ndarray:
        """Probabilities or standardised values, from features that are ready."""
        labels = None
        if self.takes_labels:
            y = data.get('y', torch.zeros(len(known), dtype=torch.long))
            labels = shown(y, known, self.schema.outputs)
        return self._call(data.x, data, labels).cpu().numpy()

    def save(self, path: File) -> None:
        save_file(path, 'model', VERSION, self._to_dict())

    @classmethod
    def load(cls, path: File) -> 'Classifier':
        """Open a saved model, on the CPU, with torch's `weights_only=True`."""
        saved = load_file(path, 'model', VERSION)
        try:
            return cls._from_dict(saved)
        except (
            AttributeError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(
                f'{path} is damaged: its parts do not fit together.'
            ) from error

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            vars(type(self)(**state))
        )  # an earlier pickle has fewer fields

    @property
    def _models(self) -> list[Module]:
        return [self.model, *self.others]

    @property
    def _recipes(self) -> list[Recipe]:
        return [self.recipe, *(self.other_recipes or [self.recipe] * len(self.others))]

    @property
    def _shares(self) -> list[float]:
        return self.shares or [1 / len(self._models)] * len(self._models)

    def _has_the_features(self, data: Data) -> bool:
        wanted, given = self.columns.feature_names, data.get('columns')
        if not (given and given.header and self.columns.header):
            return data.num_features == len(wanted)
        return [*map(str.casefold, given.feature_names)] == [*map(str.casefold, wanted)]

    def _call(self, x: Tensor, data: Data, labels: Tensor | None) -> Tensor:
        weight = None if data.edge_weight is None else data.edge_weight.float()
        home = _device(self.model)

        @functools.cache  # trees are on the CPU, wherever the networks are
        def inputs_on(device: torch.device) -> list[Tensor | None]:
            inputs = x, data.edge_index, weight
            return [None if each is None else each.to(device) for each in inputs]

        def output(model: Module) -> Tensor:
            device, more = _device(model), {}
            inputs = [x.to(device)] if isinstance(model, MLP) else inputs_on(device)
            if labels is not None and _takes_labels(model):
                more['labels'] = labels.to(device)
            out = model.eval()(*inputs, **more).to(home)
            return out if self.schema.target else out.softmax(1)

        total = output(self.model).mul_(self._shares[0])
        for model, share in zip(self.others, self._shares[1:]):
            total.add_(output(model), alpha=share)
        return total

    def _to_dict(self) -> dict[str, Any]:
        weights, *others = (
            {
                name: tensor.cpu().contiguous()
                for name, tensor in model.state_dict().items()
            }
            for model in self._models
        )
        notes = [*map(without_cells, self.report.get('notes', ()))]
        return {
            'settings': asdict(self.recipe),
            'schema': self.schema.to_dict(),
            'weights': weights,
            'others': others,
            'other_settings': [asdict(recipe) for recipe in self._recipes[1:]],
            'shares': self._shares,
            'without_labels': self.without_labels and self.without_labels._to_dict(),
            'report': self.report | {'notes': notes},
        }

    @classmethod
    def _from_dict(cls, saved: dict[str, Any]) -> 'Classifier':
        schema = Schema.from_dict(saved['schema'])
        states = [saved['weights'], *saved.get('others', ())]
        settings = saved.get('other_settings', [saved['settings']] * (len(states) - 1))
        recipes = [
            Recipe(**each | {'config': TrainConfig(**each['config'])})
            for each in (saved['settings'], *settings)
        ]
        models = [
            _built(r, state, schema) for r, state in zip(recipes, states, strict=True)
        ]
        shares = [*map(float, saved.get('shares', ()))]
        if len(shares) not in (0, len(models)):
            raise ValueError('There is not a share for each model.')
        spare = saved.get('without_labels')
        spare = None if spare is None else cls._from_dict(spare)
        report = dict(saved.get('report', ()))
        return cls(
            models[0],
            recipes[0],
            schema,
            models[1:],
            recipes[1:],
            shares,
            spare,
            report,
        )


def _built(recipe: Recipe, state: State, schema: Schema) -> Module:
    with seeded(0, torch.device('cpu')):  # or building would use the caller's numbers
        model = recipe.build(schema.inputs, schema.outputs, cached=False)
    model.eval().load_state_dict(state)
    if any(tensor.isnan().any() for tensor in state.values()):
        raise ValueError('The weights hold NaN.')
    return model


def _device(model: Module) -> torch.device:
    return next(iter(model.state_dict().values())).device


def _takes_labels(model: Module) -> bool:
    return getattr(model, 'takes_labels', False)
