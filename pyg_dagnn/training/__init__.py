"""Full-batch training of node classifiers."""

from pyg_dagnn.training.config import TrainConfig
from pyg_dagnn.training.loop import Epoch, FitResult, fit

__all__ = ['Epoch', 'FitResult', 'TrainConfig', 'fit']
