"""A model with and without `accelerate`, side by side."""

import copy
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.nn import Module
from torch_geometric.data.data import BaseData
from torch_geometric.nn import MessagePassing

from pyg_dagnn import cost, internals
from pyg_dagnn.acceleration import overrides
from pyg_dagnn.acceleration.models.call import call_of
from pyg_dagnn.acceleration.models.routes import MODEL, Routes, routes
from pyg_dagnn.acceleration.switch import accelerate

ROUNDS = 5
REST = '(the rest)'


class Cost(NamedTuple):
    seconds: float
    memory: int  # the most bytes of tensors that the step added
    shares: dict[str, float]  # of the time, by layer


@dataclass(frozen=True)
class Comparison:
    """A difference is the largest anywhere, over the largest number of its kind."""

    output_difference: float
    gradient_difference: float | None  # None if nothing has a gradient
    plain: Cost
    accelerated: Cost
    routes: Routes

    @property
    def speedup(self) -> float:
        return self.plain.seconds / self.accelerated.seconds

    def __str__(self) -> str:
        gradients = 'none'
        if self.gradient_difference is not None:
            gradients = f'{self.gradient_difference:.1e}'
        costs = (self.plain, self.accelerated)
        rows = [
            ('', 'PyG', 'accelerated', ''),
            (
                'time',
                *(f'{1e3 * c.seconds:,.2f} ms' for c in costs),
                f'{self.speedup:.2f}x',
            ),
            ('memory', *(f'{c.memory / 2**20:,.1f} MiB' for c in costs), ''),
        ]
        for name in self.plain.shares:
            route = self.routes.get(
                '' if name == REST and '' not in self.plain.shares else name
            )
            shares = (f'{each.shares[name]:.0%}' for each in costs)
            rows.append((name or MODEL, *shares, ': '.join(route or ())))
        width = max(len(row[0]) for row in rows)
        lines = [f'{a:{width}}  {b:>12}  {c:>12}  {d}'.rstrip() for a, b, c, d in rows]
        difference = (
            f'{self.output_difference:.1e} in outputs, {gradients} in gradients'
        )
        return '\n'.join([f'Largest relative difference: {difference}', *lines])

    __repr__ = __str__


def compare(model: Module, *args: object, **kwargs: object) -> Comparison:
    """Run `model(*args, **kwargs)` and its backward pass as in PyG, and accelerated.

    Both run on copies of the model and the inputs, in the model's present mode, and
    torch's random state comes back. Times are medians after the kernels have compiled.
    """
    own = call_of(model)
    with torch.random.fork_rng(
        range(torch.cuda.device_count() * torch.cuda.is_initialized())
    ):
        plain = _Step(accelerate(copied(model), False), args, kwargs)
        want = plain.results()
        fast = _Step(with_kernels(model, own is None or own.dropout), args, kwargs)
        got = fast.results()
        times = [(plain.seconds(), fast.seconds()) for _ in range(ROUNDS)]
        found = routes(fast.model)
        costs = [
            Cost(statistics.median(seconds), step.memory(), step.shares())
            for step, seconds in zip((plain, fast), zip(*times))
        ]
    gradients = _difference(got[1], want[1]) if want[1] else None
    return Comparison(
        _difference(got[0], want[0]), gradients, costs[0], costs[1], found
    )


def copied(model: Module) -> Module:
    """Layers keep results, such as attention weights, which `deepcopy` would refuse."""
    kept = internals.leaves([vars(module) for module in model.modules()])
    results = [x for x in kept if isinstance(x, Tensor) and not x.is_leaf]
    return copy.deepcopy(model, {id(x): x.detach().clone() for x in results})


def copied_inputs(
    args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[Sequence[object], Mapping[str, object]]:
    memo = {
        id(x): x.detach().clone().requires_grad_(x.requires_grad)
        for x in _tensors((args, kwargs))
    }
    return copy.deepcopy((args, kwargs), memo)


def with_kernels(model: Module, dropout: bool = True) -> Module:
    """An accelerated copy that compiles at its first call."""
    model = accelerate(copied(model), dropout=dropout)
    for call in filter(None, map(call_of, model.modules())):
        call.memory.work = int(cost.COMPILE.least)
    return model


def _difference(got: Sequence[Tensor], want: Sequence[Tensor]) -> float:
    if [(x.shape, x.dtype) for x in got] != [(x.shape, x.dtype) for x in want]:
        return torch.inf
    largest = scale = 0.0
    for a, b in zip(got, want):
        a, b = (x.detach().to_dense().cpu().double() for x in (a, b))
        same = (a == b) | (a.isnan() & b.isnan())
        if a.numel():
            apart = (a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)
            largest = max(largest, apart.max().item())
            scale = max(scale, b.nan_to_num(0, 0, 0).abs().max().item())
    return largest / (scale or 1)


def _tensors(value: object) -> list[Tensor]:
    found = []
    for leaf in internals.leaves(value):
        if isinstance(leaf, BaseData):
            found += _tensors([dict(store) for store in leaf.stores])
        elif isinstance(leaf, Tensor):
            found.append(leaf)
    return found


class _Step:
    """A model's forward and backward pass."""

    def __init__(
        self, model: Module, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        self.model = model
        self.given = (args, kwargs)
        self.uses_gpu = any(
            x.is_cuda for x in (*_tensors(self.given), *model.parameters())
        )

    def inputs(self) -> tuple[Sequence[object], Mapping[str, object]]:
        """New ones for each step, which may edit them."""
        return copied_inputs(*self.given)

    def run(
        self,
        inputs: tuple[Sequence[object], Mapping[str, object]] | None = None,
        between: Callable[[list[Tensor]], object] = len,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs, and the gradients along a direction that is always the same."""
        args, kwargs = inputs or self.inputs()
        sources = _tensors((args, kwargs))
        token = overrides.ACTIVE.set(False)  # an accelerated model sets its own
        try:
            outs = _tensors(self.model(*args, **kwargs))
        finally:
            overrides.ACTIVE.reset(token)
        roots = [out for out in outs if out.requires_grad]
        leaves = [x for x in (*sources, *self.model.parameters()) if x.requires_grad]
        if not (roots and leaves):
            return outs, []
        if [probe.shape for probe in self.probes] != [root.shape for root in roots]:
            generator = torch.Generator().manual_seed(0)
            self.probes = [
                torch.randn(x.shape, generator=generator, device='cpu').to(x)
                for x in roots
            ]
        between(roots)
        grads = torch.autograd.grad(roots, leaves, self.probes, materialize_grads=True)
        return outs, list(grads)

    probes: Sequence[Tensor] = ()

    def results(self) -> tuple[list[Tensor], list[Tensor]]:
        torch.default_generator.manual_seed(0)
        if self.uses_gpu:
            torch.cuda.manual_seed_all(0)
        return self.run()

    def now(self) -> float:
        if self.uses_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def seconds(self) -> float:
        inputs = self.inputs()
        start = self.now()
        self.run(inputs)
        return self.now() - start

    def memory(self) -> int:
        inputs = self.inputs()
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.run(inputs)
        events = [e for e in profile.kineto_results.events() if e.name() == '[memory]']
        events.sort(key=lambda event: event.start_ns())
        return max(accumulate(event.nbytes() for event in events), default=0)

    def shares(self) -> dict[str, float]:
        """A moment goes to the running layer, or to the maker of the running node."""
        layers = {
            name: module
            for name, module in self.model.named_modules()
            if isinstance(module, MessagePassing)
        }
        seconds: dict[str, float] = defaultdict(float)
        running, owned, last = [REST], set[Node](), [0.0]

        def switch(name: str, *_: object) -> None:
            now = self.now()
            seconds[running[-1]] += now - last[0]
            running[-1], last[0] = name, now

        def claim(value: object) -> None:
            switch(running[-1])
            waiting = [x.grad_fn for x in _tensors(value)]
            while waiting:
                if (node := waiting.pop()) is not None and node not in owned:
                    owned.add(node)
                    if not hasattr(node, 'variable'):
                        node.register_prehook(partial(switch, running[-1]))
                    waiting += [other for other, _ in node.next_functions]
            last[0] = self.now()

        def enter(name: str, _: Module, *arguments: object) -> None:
            claim(arguments)
            running.append(name)

        def leave(_: Module, __: object, out: object) -> None:
            claim(out)
            running.pop()

        for name, layer in layers.items():
            layer.register_forward_pre_hook(partial(enter, name), with_kwargs=True)
            layer.register_forward_hook(leave)
        inputs = self.inputs()
        last[0] = self.now()
        self.run(inputs, claim)
        switch(REST)
        return {name: seconds[name] / sum(seconds.values()) for name in (*layers, REST)}
