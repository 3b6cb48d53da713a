"""Adam without the optimiser's bookkeeping, which costs a tenth of a Cora epoch."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Adam:
    """Takes the steps of `torch.optim.Adam`, and clears the gradients after each."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, weight_decay: float
    ) -> None:
        parameters = list(parameters)
        self.parameters = [p for p in parameters if p.requires_grad]
        kinds = {(p.device, p.dtype) for p in self.parameters}
        self.fused = len(kinds) == 1 and all(
            device.type in ('cpu', 'cuda') and dtype.is_floating_point
            for device, dtype in kinds
        )
        self.optimizer = torch.optim.Adam(
            parameters,
            lr,
            weight_decay=weight_decay,
            fused=self.fused,
            capturable=self.fused and self.parameters[0].is_cuda,
        )
        self.optimizer.zero_grad()

    def step(self) -> None:
        state, settings = self.optimizer.state, self.optimizer.defaults
        grads = [p.grad for p in self.parameters if p.grad is not None]
        if self.fused and len(grads) == len(state) == len(self.parameters):
            means, squares, steps = (
                [state[p][name] for p in self.parameters]
                for name in ('exp_avg', 'exp_avg_sq', 'step')
            )
            with torch.no_grad():
                torch._foreach_add_(steps, 1)
                torch._fused_adam_(
                    self.parameters,
                    grads,
                    means,
                    squares,
                    [],
                    steps,
                    lr=settings['lr'],
                    beta1=settings['betas'][0],
                    beta2=settings['betas'][1],
                    weight_decay=settings['weight_decay'],
                    eps=settings['eps'],
                    amsgrad=False,
                    maximize=False,
                )
        else:  # the first step creates the state, and some models leave parameters out
            self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None
