"""The settings of a training run."""

import math
from dataclasses import dataclass
from numbers import Integral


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
            the settings below.
        passes: Dropout passes in each step.
        temperature: Sharpens the mean prediction: the lower, the closer to one-hot.
        ramp: Epochs over which the weight rises from 0.
        drop_node: The probability of dropping all of a node's features in a pass.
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

    def __post_init__(self) -> None:
        for name, least in (
            ('epochs', 1),
            ('early_stopping', 0),
            ('passes', 2),
            ('ramp', 0),
        ):
            check_count(name, getattr(self, name), least)
        for name in 'lr', 'temperature':
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f'{name} must be above 0, got {getattr(self, name)}.')
        for name in 'weight_decay', 'consistency':
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(
                    f'{name} must be 0 or more, got {getattr(self, name)}.'
                )
        if not 0 <= self.drop_node < 1:
            raise ValueError(f'drop_node must lie in [0, 1), got {self.drop_node}.')


def check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise ValueError(
            f'{name} must be a whole number, {least} or more, got {value!r}.'
        )
