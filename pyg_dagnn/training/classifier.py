"""A trained model with all that it needs to classify a user's nodes, and its file."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.nn import MLP

from pyg_dagnn.data.node_table import Columns
from pyg_dagnn.data.output import File
from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.objective import shown
from pyg_dagnn.training.presets import Recipe
from pyg_dagnn.training.storage import load_file, save_file

VERSION = 2  # what version 1 lacks has defaults that leave its models as they were


@dataclass
class Schema:
    """What a model expects of a graph, and what its outputs mean.

    A feature becomes asinh((x - center) / scale), where `center` is its median and
    `scale` the median distance of the other values from that. So units and offsets
    do not matter, outliers are tamed, and mostly-zero columns keep their zeros.
    """

    columns: Columns
    class_names: list[str]
    directed: bool = False
    center: Tensor | None = None  # None leaves the features as they are
    scale: Tensor | None = None
    # By feature, for those that are not plain numbers.
    encoders: dict[int, dict[str, Any]] = field(default_factory=dict)
    target: tuple[float, float] | None = None  # a numeric label's mean and deviation
    class_values: list[Any] | None = None  # if a DataFrame's classes were not text
    positive: int = 1  # of two classes, the one that is predicted above `threshold`
    threshold: float = 0.5
    unlabelled: Any = None  # the labels that mean none, if not the usual ones
    width: int | None = None  # of the encoded features
    unit: str = ''  # a numeric label's currency or percent sign

    @classmethod
    def of(cls, data: Data) -> 'Schema':
        """For a graph whose features are ready."""
        count = data.num_features
        names = ['id', *(f'x{n}' for n in range(count))]
        classes = [str(n) for n in range(int(data.y.max()) + 1)]
        return cls(Columns(names, False, 0, list(range(1, count + 1)), []), classes)

    @property
    def inputs(self) -> int:
        return self.width or len(self.columns.features)

    @property
    def outputs(self) -> int:
        return len(self.class_names) or 1

    def scaled(self, x: Tensor) -> Tensor:
        if self.center is None or self.scale is None:
            return x.float()
        wide = x.cpu().double()  # not every device has float64
        return (
            (wide - self.center.cpu())
            .div_(self.scale.cpu())
            .asinh_()
            .float()
            .to(x.device)
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> 'Schema':
        return replace(cls(**saved), columns=Columns(**saved['columns']))


@dataclass
class Classifier:
    """What `pyg-dagnn train --save` writes."""

    model: Module
    recipe: Recipe
    schema: Schema
    others: list[Module] = field(default_factory=list)  # averaged with `model`

    @classmethod
    def of(cls, states: list[Any], recipe: Recipe, schema: Schema) -> 'Classifier':
        """Its models keep no graph, so they take any."""
        with torch.random.fork_rng([]):
            models = [
                recipe.build(schema.inputs, schema.outputs, False) for _ in states
            ]
        for model, state in zip(models, states):
            model.eval().load_state_dict(state)
        return cls(models[0], recipe, schema, models[1:])

    def to(self, device: str | torch.device) -> 'Classifier':
        for model in self.model, *self.others:
            model.to(device)
        return self

    @property
    def takes_labels(self) -> bool:
        return getattr(self.model, 'takes_labels', False)

    @property
    def columns(self) -> Columns:
        """For `read_graph(..., like=classifier.columns)`."""
        return self.schema.columns

    @property
    def class_names(self) -> list[str]:
        return self.schema.class_names

    @torch.no_grad()
    def predict(self, data: Data) -> Tensor:
        """Class probabilities [N, classes], from features that are not yet scaled."""
        if self.schema.encoders or self.schema.target or self.takes_labels:
            raise ValueError(
                'This model does more than classify rows of numbers. '
                'Open it with NodePredictor.load.'
            )
        wanted, given = self.columns.feature_names, data.get('columns')
        if data.num_features != len(wanted) or (
            given
            and given.header
            and self.columns.header
            and [n.casefold() for n in given.feature_names]
            != [n.casefold() for n in wanted]
        ):
            raise ValueError(
                f"The features are not the model's {len(wanted)}, in its order. "
                'Read it with read_graph(..., like=classifier.columns).'
            )
        return self._call(self.schema.scaled(data.x), data, {})

    @torch.no_grad()
    def outputs(self, data: Data, known: Tensor) -> np.ndarray:
        """Probabilities or standardised values, from features that are ready."""
        labels = {}
        if self.takes_labels:
            y = data.get('y', torch.zeros(len(known), dtype=torch.long))
            labels['labels'] = shown(y, known, self.schema.outputs)
        return self._call(data.x, data, labels).cpu().numpy()

    def _call(self, x: Tensor, data: Data, more: dict[str, Tensor]) -> Tensor:
        inputs: list[Any] = [x]
        if not isinstance(self.model, MLP):
            weight = data.edge_weight
            inputs += [data.edge_index, None if weight is None else weight.float()]
        device = next(self.model.parameters()).device
        inputs = [None if t is None else t.to(device) for t in inputs]
        more = {name: tensor.to(device) for name, tensor in more.items()}
        out = torch.stack(
            [m.eval()(*inputs, **more) for m in (self.model, *self.others)]
        )
        return (out if self.schema.target else out.softmax(2)).mean(0)

    def save(self, path: File) -> None:
        weights, *others = (
            {k: v.cpu().contiguous() for k, v in model.state_dict().items()}
            for model in (self.model, *self.others)
        )
        content = {'settings': asdict(self.recipe), 'schema': self.schema.to_dict()}
        save_file(
            path, 'model', VERSION, content | {'weights': weights, 'others': others}
        )

    @classmethod
    def load(cls, path: File) -> 'Classifier':
        """Open a saved model, on the CPU, with torch's `weights_only=True`.

        Before torch 2.10, a crafted file can still run code (CVE-2026-24747).
        """
        saved = load_file(path, 'model', VERSION)
        try:
            settings, schema = saved['settings'], Schema.from_dict(saved['schema'])
            recipe = Recipe(**settings | {'config': TrainConfig(**settings['config'])})
            return cls.of([saved['weights'], *saved.get('others', ())], recipe, schema)
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(
                f'{path} is damaged: its parts do not fit together.'
            ) from error
