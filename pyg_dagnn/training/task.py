"""A model bound to a graph: how to call it, and which nodes to score."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import MLP

from pyg_dagnn.nn.features import compressed
from pyg_dagnn.nn.models import sparse_input_layer

MAX_SPARSE_DENSITY = 0.2  # above this, a dense product is as fast
SPLITS = ('train_mask', 'val_mask', 'test_mask')


class Task:
    """Checks `data` once, and never changes it."""

    def __init__(self, model: Module, data: Data) -> None:
        self.model, self.data, self.x = model, data, data.x
        self.train, self.val, self.test = (self._nodes(name) for name in SPLITS)
        self.scored = torch.cat([self.val, self.test])
        self._bind_arguments()

        model.eval()
        with torch.no_grad():  # also builds lazy parameters, ahead of the optimiser
            logits = self.logits()
        self._read_labels(logits)
        self._lin = sparse_input_layer(model)
        if self._lin is not None and is_worth_compressing(self.x):
            self.x = compressed(self.x)
        else:
            self._lin = None

    def __enter__(self) -> 'Task':
        """Store the first weight by feature, the order in which the kernel reads it."""
        if self._lin is not None:
            self._lin.weight.data = self._lin.weight.data.t().contiguous().t()
        return self

    def __exit__(self, *_: object) -> None:
        self.model.zero_grad()
        if self._lin is not None:
            self._lin.weight.data = self._lin.weight.data.contiguous()

    def logits(self, x: Tensor | None = None) -> Tensor:
        """The model's output, on features `x` in place of the graph's if given."""
        if self._takes_data:
            data = self.data if x is None else copy.copy(self.data).update({'x': x})
            return self.model(data)
        return self.model(self.x if x is None else x, *self.args, **self.kwargs)

    def loss(self, logits: Tensor) -> Tensor:
        # Log-probabilities are valid logits, so models may return either.
        return cross_entropy(logits.index_select(0, self.train), self.y_train)

    @torch.no_grad()
    def evaluate(self) -> Tensor:
        """The validation loss, then the right answers in validation and in test."""
        logits, count = self.logits().index_select(0, self.scored), len(self.val)
        loss = cross_entropy(logits[:count].float(), self.y_scored[:count])
        right = logits.argmax(1) == self.y_scored
        return torch.stack([loss, right[:count].sum(), right[count:].sum()])

    def _nodes(self, name: str) -> Tensor:
        mask, size = self.data.get(name), self.data.num_nodes
        if mask is None and name == 'test_mask':
            return self.data.train_mask.new_zeros(0, dtype=torch.long)
        if mask is None:
            raise ValueError(
                f'data has no {name}. Add the masks, for example with '
                'torch_geometric.transforms.RandomNodeSplit.'
            )
        if mask.dtype != torch.bool or mask.shape != (size,):
            raise ValueError(
                f'data.{name} must hold {size} booleans, one for each node, '
                f'got {mask.dtype} of shape {list(mask.shape)}.'
            )
        if name != 'test_mask' and not mask.any():
            raise ValueError(f'data.{name} selects no nodes.')
        return mask.nonzero().squeeze(1)

    def _bind_arguments(self) -> None:
        """Classifiers take (x, edge_index, ...), (x) or (data)."""
        parameters = inspect.signature(self.model.forward).parameters
        names = list(parameters)
        self._takes_data = names[:1] in (['data'], ['batch'], ['graph'])
        self.args: tuple[Any, ...] = ()
        self.kwargs: dict[str, Any] = {}
        if self._takes_data:
            return
        if self.x is None:
            raise ValueError('data has no x. pyg_dagnn.embedding can make features.')
        lone = (
            len(names) == 1
            and parameters[names[0]].kind != inspect.Parameter.VAR_POSITIONAL
        )
        if lone or isinstance(self.model, MLP):
            return
        adj = self.data.get('edge_index', self.data.get('adj_t'))
        if adj is None:
            raise ValueError('data has neither edge_index nor adj_t.')
        self.args = (adj,)
        if self.data.edge_weight is not None and 'edge_weight' in names:
            self.kwargs = {'edge_weight': self.data.edge_weight}

    def _read_labels(self, logits: Tensor) -> None:
        y, size = self.data.y, self.data.num_nodes
        if y is None or y.is_floating_point() or y.shape not in ((size,), (size, 1)):
            got = None if y is None else f'{y.dtype} of shape {list(y.shape)}'
            raise ValueError(
                f'data.y must hold a class number for each node, got {got}.'
            )
        if logits.dim() != 2 or logits.size(0) != size:
            raise ValueError(
                f'The model must return [{size}, classes], got {list(logits.shape)}.'
            )
        y = y.reshape(-1).long()
        self.y_train, self.y_scored = y[self.train], y[self.scored]
        for label in map(int, torch.cat([self.y_train, self.y_scored]).aminmax()):
            if not 0 <= label < logits.size(1):
                raise ValueError(
                    f'A masked node has the label {label}, but the model scores '
                    f'classes 0 to {logits.size(1) - 1}.'
                )


def is_worth_compressing(x: Tensor) -> bool:
    if x.requires_grad or x.dim() != 2:
        return False
    if x.layout != torch.strided:
        return True
    # A GPU does the dense product in less time than the sparse one takes to launch.
    return x.is_cpu and bool(x.count_nonzero() <= MAX_SPARSE_DENSITY * x.numel())
