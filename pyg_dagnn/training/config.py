"""The settings of a training run."""

import math
from dataclasses import dataclass
from numbers import Integral

MAX_PASSES = 1000
MAX_RATE = 1e9  # far above any that trains, and far below float32's overflow


@dataclass(frozen=True)
class TrainConfig:
    """How :func:`fit` trains. The defaults are the DAGNN paper's for Cora.

    Args:
        lr: Adam's learning rate.
        weight_decay: The L2 penalty, on all parameters.
        epochs: The most epochs to run.
        early_stopping: In the second half of `epochs`, stop once the validation loss
            exceeds its mean over this many epochs before. 0 never stops early.
        consistency: The weight of a loss that pulls several dropout passes towards
            their sharpened mean prediction on all nodes. 0 turns it off, and with it
            the next four settings.
        passes: Dropout passes in each step.
        temperature: Sharpens the mean prediction: the lower, the closer to one-hot.
        ramp: Epochs over which the weight rises from 0.
        drop_node: The probability of dropping all of a node's features in a pass.
        patience: Stop after this many epochs without a better one. 0 is off.
    """

    lr: float = 0.01
    weight_decay: float = 5e-3
    epochs: int = 1000
    early_stopping: int = 100
    consistency: float = 0.0
    passes: int = 2
    temperature: float = 0.5
    ramp: int = 200
    drop_node: float = 0.0
    patience: int = 0

    def __post_init__(self) -> None:
        check_count(self, 'epochs', 1)
        check_count(self, 'early_stopping', 0)
        check_count(self, 'passes', 2, MAX_PASSES)
        check_count(self, 'ramp', 0)
        check_count(self, 'patience', 0)
        check_number(self, 'lr', MAX_RATE, zero=False)
        check_number(self, 'temperature', math.inf, zero=False)
        check_number(self, 'weight_decay', MAX_RATE)
        check_number(self, 'consistency', MAX_RATE)
        check_number(self, 'drop_node', 1)


# Both checks leave a plain Python number, since a file with NumPy's would not load.
def check_count(owner: object, name: str, least: int, most: float = math.inf) -> None:
    value = getattr(owner, name)
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        limit = 'or more' if most == math.inf else f'to {most:,}'
        raise ValueError(
            f'{name} must be a whole number, {least} {limit}, got {value!r}.'
        )
    object.__setattr__(owner, name, int(value))


def check_number(owner: object, name: str, below: float, zero: bool = True) -> None:
    value = getattr(owner, name)
    if not (0 <= value < below and (zero or value > 0)):
        raise ValueError(
            f'{name} must lie in {"[" if zero else "("}0, {below:g}), got {value}.'
        )
    object.__setattr__(owner, name, float(value))
