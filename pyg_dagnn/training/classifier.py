"""A trained model with all that it needs to classify a user's nodes, and its file."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.nn import MLP

from pyg_dagnn.data.node_table import Columns
from pyg_dagnn.data.output import File
from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.presets import Recipe
from pyg_dagnn.training.storage import load_file, save_file

VERSION = 2  # version 1 has no `alpha`, which none of its models read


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

    @classmethod
    def of(cls, data: Data, directed: bool = False) -> 'Schema':
        """For a graph from `read_graph`, or else for one whose features are ready."""
        if 'columns' not in data:
            count = data.num_features
            names = ['id', *(f'x{n}' for n in range(count))]
            classes = [str(n) for n in range(int(data.y.max()) + 1)]
            return cls(Columns(names, False, 0, list(range(1, count + 1)), []), classes)
        x = data.x.double()
        center = x.median(0).values
        distance = (x - center).abs_()
        scale = distance.masked_fill_(distance == 0, torch.nan).nanmedian(0).values
        return cls(
            data.columns, data.class_names, directed, center, scale.nan_to_num(1)
        )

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
        model = self.model.eval()
        inputs: list[Any] = [self.schema.scaled(data.x)]
        if not isinstance(model, MLP):
            weight = data.edge_weight
            inputs += [data.edge_index, None if weight is None else weight.float()]
        device = next(model.parameters()).device
        return model(*(None if t is None else t.to(device) for t in inputs)).softmax(1)

    def save(self, path: File) -> None:
        weights = {k: v.cpu().contiguous() for k, v in self.model.state_dict().items()}
        content = {'settings': asdict(self.recipe), 'schema': self.schema.to_dict()}
        save_file(path, 'model', VERSION, content | {'weights': weights})

    @classmethod
    def load(cls, path: File) -> 'Classifier':
        """Open a saved model, on the CPU, with torch's `weights_only=True`.

        Before torch 2.10, a crafted file can still run code (CVE-2026-24747).
        """
        saved = load_file(path, 'model', VERSION)
        try:
            settings, schema = saved['settings'], Schema.from_dict(saved['schema'])
            recipe = Recipe(**settings | {'config': TrainConfig(**settings['config'])})
            sizes = len(schema.columns.features), len(schema.class_names)
            model = recipe.build(*sizes, cached=False)
            model.load_state_dict(saved['weights'])
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(
                f'{path} is damaged: its parts do not fit together.'
            ) from error
        return cls(model.eval(), recipe, schema)
