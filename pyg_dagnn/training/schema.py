"""What a saved model knows of the tables that it was trained on."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_dagnn.data.node_table import Columns, Layout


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
    class_values: list[bool | float] | None = None  # if the classes were not text
    positive: int = 1  # of two classes, the one that is predicted above `threshold`
    threshold: float = 0.5
    unlabelled: list[str] | None = None  # the labels that mean none, if not the usual
    width: int | None = None  # of the encoded features
    unit: str = ''  # a numeric label's currency or percent sign
    # From version 3 on:
    skew: tuple[float, float] | None = None  # a center and a scale, ahead of `target`
    bounds: tuple[float, float] = (-np.inf, np.inf)  # of the predicted amounts
    reading: dict[str, Any] = field(default_factory=dict)  # the reader's options
    taken: dict[str, str] = field(default_factory=dict)  # the edges' columns, by role
    profile: dict[str, Any] = field(default_factory=dict)  # what `drift` compares with
    counts_rows: bool = False  # from version 4 on: whether merge='sum' made the weights

    def __post_init__(self) -> None:
        for encoder in self.encoders.values():
            if encoder.pop('odd', None):  # the stray cells themselves, before version 5
                encoder['strays'] = 1.0

    @classmethod
    def of(cls, data: Data) -> 'Schema':
        """For a graph whose features are ready."""
        count = data.num_features
        names = ['id', *(f'x{n}' for n in range(count))]
        classes = [str(n) for n in range(int(data.y.max()) + 1)]
        return cls(Columns(names, False, 0, list(range(1, count + 1)), []), classes)

    @property
    def layout(self) -> Layout:
        reading = self.reading | {'directed': self.directed}
        if not self.counts_rows and 'weight' not in self.taken:
            reading.pop('merge', None)
        return Layout(**vars(self.columns), reading=reading, taken=self.taken)

    @property
    def inputs(self) -> int:
        return self.width or len(self.columns.features)

    @property
    def outputs(self) -> int:
        return len(self.class_names) or 1

    def scaled(self, x: Tensor) -> Tensor:
        if self.center is None or self.scale is None:
            return x.float()
        wide = x.cpu().double().numpy()  # not every device has float64
        scaled = tame(wide, self.center.cpu().numpy(), self.scale.cpu().numpy())
        return torch.from_numpy(scaled).to(x.device, torch.float32)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            vars(type(self)(**state))
        )  # an earlier pickle has fewer fields

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> 'Schema':
        schema = replace(cls(**saved), columns=Columns(**saved['columns']))
        shape = (len(schema.columns.feature_names),)
        for numbers in schema.center, schema.scale:
            if numbers is not None and numbers.shape != shape:
                raise ValueError('The scaling does not fit the columns.')
        if len(schema.class_names) == 2 and schema.positive not in (0, 1):
            raise ValueError('The positive class is neither of the two.')
        return schema


def tame(
    values: np.ndarray, center: np.ndarray | float, scale: np.ndarray | float
) -> np.ndarray:
    """Linear near the center, and logarithmic far from it."""
    return np.arcsinh((values - center) / scale)
