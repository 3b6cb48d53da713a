"""A model bound to a graph: how to call it, and which nodes to score."""

import copy
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch_geometric.data import Data
from torch_geometric.nn import MLP

from pyg_dagnn.graph.edges import warn_of_other_weights
from pyg_dagnn.internals import is_hooked, uncompiled
from pyg_dagnn.nn import APPNP, GCN, DAGNNProp, GPRProp, Propagation
from pyg_dagnn.nn.models import Decoupled
from pyg_dagnn.ops.nonzeros import Constant
from pyg_dagnn.plain import overrides, own_methods
from pyg_dagnn.training.objective import REGRESS, objective_of, shown

T = TypeVar('T')

_NOT_CALLED = {'__init__', '__repr__', 'extra_repr', 'init_conv', 'reset_parameters'}
SPLITS = ('train_mask', 'val_mask', 'test_mask')


class Task:
    """Checks `data` once, and never changes it. Train inside `with task`."""

    _flagged: Sequence[Module] = ()  # all modules, if `train` only sets their flags

    def __init__(self, model: Module, data: Data) -> None:
        self.model, self.data, self.x = model, data, data.x
        self.train, self.val, self.test = (self._nodes(name) for name in SPLITS)
        self.scored = torch.cat([self.val, self.test])
        sizes = [len(self.train), len(self.val), len(self.test), data.num_nodes]
        self.sizes = self.total(self.train.new_tensor(sizes)).tolist()
        for name, size in zip(SPLITS[:2], self.sizes):
            if size == 0:
                raise ValueError(f'data.{name} selects no nodes.')
        self._bind_arguments()
        self._modules = list(model.modules())
        prop = model.prop if isinstance(model, Decoupled) else model
        indexed = isinstance(prop, (APPNP, DAGNNProp, GPRProp))
        self._takes_index = indexed and self.train.is_cpu and runs_library_code(model)

        model.eval()
        self.constant = Constant(self.x)
        with torch.no_grad(), self.constant:
            if any(map(is_lazy, model.parameters())):  # ahead of the optimiser
                self.logits()
            self._read_labels(self.logits())

    def __enter__(self) -> 'Task':
        self.constant.__enter__()
        # The kernels read the weights of sparse features by feature.
        self._originals = [(weight, weight.data) for weight in self.constant.weights]
        for weight, original in self._originals:
            weight.data = original.t().contiguous().t()
        return self

    def __exit__(self, *_: object) -> None:
        self.model.zero_grad()
        for weight, original in self._originals:
            weight.data = original.copy_(weight.data)
        self.constant.__exit__()

    def renew(self) -> None:
        """Read the features again. A scan lasts while only our own code runs."""
        is_ours = runs_library_code(self.model)
        self.constant.renew(is_safe=is_ours)
        modules = list(self.model.modules())
        is_plain = is_ours and not any(overrides(m, Module, 'train') for m in modules)
        self._flagged = modules if is_plain else []

    def set_training(self, mode: bool) -> None:
        """`model.train(mode)`, which takes a twentieth of a small epoch."""
        if not self._flagged:
            self.model.train(mode)
        for module in self._flagged:
            module.__dict__['training'] = mode

    def then_renew(self, on_epoch: Callable[[T], object] | None) -> Callable[[T], None]:
        """A user's callback, which may have changed the features."""

        def call(epoch: T) -> None:
            if on_epoch is not None:
                on_epoch(epoch)
                self.renew()

        return call

    def total(self, x: Tensor) -> Tensor:
        """The sum over the processes that share the graph. Here there is one."""
        return x

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def logits(self, x: Tensor | None = None) -> Tensor:
        """The model's output, on features `x` in place of the graph's if given."""
        if self._takes_data:
            data = self.data if x is None else copy.copy(self.data).update({'x': x})
            return self.model(data)
        return self.model(self.x if x is None else x, *self.args, **self.kwargs)

    def logits_of(self, nodes: Tensor) -> Tensor:
        """Those rows alone. A hook or a `forward` of the user's sees every row."""
        if self._takes_index and not any(map(_is_transformed, self._modules)):
            return self.model(self.x, *self.args, **self.kwargs, index=nodes)
        return self.logits().index_select(0, nodes)

    def loss(self, logits: Tensor) -> Tensor:
        """From the training nodes' logits, or their log-probabilities."""
        return self.objective.loss(logits, self.y_train)

    def training_loss(self) -> Tensor:
        return self.loss(self.logits_of(self.train))

    @torch.no_grad()
    def evaluate(self) -> Tensor:
        """The summed validation loss, then the summed validation and test scores."""
        sizes, objective = [len(self.val), len(self.test)], self.objective
        out, y = (
            self.logits_of(self.scored).float().split(sizes),
            self.y_scored.split(sizes),
        )
        scores = [objective.score(*pair).sum() for pair in zip(out, y)]
        return torch.stack([objective.loss(out[0], y[0], reduction='sum'), *scores])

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
        return mask.nonzero().squeeze(1)

    def _bind_arguments(self) -> None:
        """Classifiers take (x, edge_index, ...), (x) or (data)."""
        model = uncompiled(self.model)
        parameters = inspect.signature(model.forward).parameters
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
        if lone or isinstance(model, MLP):
            return
        adj = self.data.get('edge_index', self.data.get('adj_t'))
        if adj is None:
            raise ValueError('data has neither edge_index nor adj_t.')
        self.args = (adj,)
        warn_of_other_weights(self.data)
        if self.data.edge_weight is not None and 'edge_weight' in names:
            self.kwargs = {'edge_weight': self.data.edge_weight}
        elif self.data.edge_weight is not None:
            warnings.warn(
                f'data.edge_weight is not used: {type(self.model).__name__}.forward '
                'has no argument called edge_weight.',
                stacklevel=4,
            )

    def _read_labels(self, logits: Tensor) -> None:
        y, size = self.data.y, self.data.num_nodes
        numbers = y is not None and y.is_floating_point() and logits.shape[1:] != (1,)
        if y is None or numbers or y.shape not in ((size,), (size, 1)):
            got = None if y is None else f'{y.dtype} of shape {list(y.shape)}'
            raise ValueError(
                f'data.y must hold a class number for each node, got {got}. '
                'For regression, the model must return one column.'
            )
        if logits.dim() != 2 or logits.size(0) != size:
            raise ValueError(
                f'The model must return [{size}, classes], got {list(logits.shape)}.'
            )
        self.objective = objective_of(y)
        y = y.reshape(-1).float() if y.is_floating_point() else y.reshape(-1).long()
        self.y_train, self.y_scored = y[self.train], y[self.scored]
        used = torch.cat([self.y_train, self.y_scored])
        if not used.isfinite().all():
            raise ValueError('A masked node has a label that is not finite.')
        for label in () if self.objective is REGRESS else map(int, used.unique()):
            if not 0 <= label < logits.size(1):
                raise ValueError(
                    f'A masked node has the label {label}, but the model scores '
                    f'classes 0 to {logits.size(1) - 1}.'
                )


class TaskWithLabels(Task):
    """For a model whose inputs include labels. It only ever sees those of training."""

    model: Any

    def _bind_arguments(self) -> None:
        super()._bind_arguments()
        self.labels = shown(self.data.y, self.train, self.model.out_channels)
        self.kwargs['labels'] = self.labels

    def training_loss(self) -> Tensor:
        """Hide a quarter of the labels and score those. One epoch in ten hides all, so
        that the model also works without any."""
        share = 1 if torch.rand(()) < 0.1 else 0.25
        order = torch.randperm(len(self.train))[: math.ceil(share * len(self.train))]
        hidden = self.train[order]
        kwargs = self.kwargs | {'labels': self.labels.index_fill(0, hidden, 0)}
        out = self.model(self.x, *self.args, **kwargs)
        return self.objective.loss(out[hidden], self.y_train[order])


def task_type(model: Module) -> type[Task]:
    return TaskWithLabels if getattr(model, 'takes_labels', False) else Task


def runs_library_code(model: Module) -> bool:
    """Whether the model is ours, and calling it runs no hook or method of a user's."""
    return isinstance(model, (Decoupled, GCN, Propagation)) and not any(
        _is_transformed(module) or own_methods(module).keys() - _NOT_CALLED
        for module in model.modules()
    )


def _is_transformed(module: Module) -> bool:
    return is_hooked(module) or 'forward' in module.__dict__
