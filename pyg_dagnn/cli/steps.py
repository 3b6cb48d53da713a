"""`run --compare`: a script's first optimiser steps, recorded and then compared."""

import atexit
import functools
import importlib
import itertools
import json
import math
import random
import statistics
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pyg_dagnn.cli.columns import aligned
from pyg_dagnn.imports import after_import

SEED = 0
SHOWN_LOSSES = 6


@dataclass
class Steps:
    ends: list[float] = field(default_factory=list)  # seconds from the start
    losses: list[float] = field(default_factory=list)  # NaN for a step without one
    peak: int = 0  # bytes

    @classmethod
    def load(cls, path: Path) -> 'Steps':
        return cls(**json.loads(path.read_text())) if path.exists() else cls()

    def seconds(self, count: int) -> float:
        """From one step to the next, with all that the script does between them."""
        gaps = [b - a for a, b in itertools.pairwise(self.ends[:count])]
        return statistics.median(gaps)


def record(path: Path, count: int) -> None:
    """In the script's process, which it seeds, and ends after `count` steps."""
    steps, start, losses = Steps(), time.perf_counter(), list[float]()

    def after_step(*_: object) -> None:
        steps.ends.append(time.perf_counter() - start)
        steps.losses.append(sum(losses) if losses else math.nan)
        losses.clear()
        if len(steps.ends) >= count:
            raise SystemExit

    def save() -> None:
        steps.peak = _peak()
        if steps.ends:
            path.write_text(json.dumps(asdict(steps)))

    def attach() -> None:
        import torch
        from torch.optim.optimizer import register_optimizer_step_post_hook

        torchs = torch.Tensor.backward

        @functools.wraps(torchs)
        def backward(loss: torch.Tensor, *args: object, **kwargs: object) -> None:
            if loss.numel() == 1:
                losses.append(abs(loss.item()) if loss.is_complex() else loss.item())
            torchs(loss, *args, **kwargs)

        torch.Tensor.backward = backward  # type: ignore[assignment]
        register_optimizer_step_post_hook(after_step)
        torch.manual_seed(SEED)

    random.seed(SEED)
    after_import('numpy', lambda: importlib.import_module('numpy.random').seed(SEED))
    after_import('torch', attach)
    atexit.register(save)


def _peak() -> int:
    if sys.platform == 'win32':
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == 'darwin' else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def side_by_side(name: str, plain: Steps, ours: Steps) -> str:
    count, both = min(len(plain.ends), len(ours.ends)), (plain, ours)
    seconds = [run.seconds(count) for run in both]
    rows = [
        ('', name, 'run', ''),
        (
            'a step, median',
            *(f'{s * 1e3:,.1f} ms' for s in seconds),
            f'{seconds[0] / seconds[1]:.2f}× as fast',
        ),
        ('until step 1', *(f'{run.ends[0]:,.1f} s' for run in both), ''),
        (f'until step {count}', *(f'{run.ends[count - 1]:,.1f} s' for run in both), ''),
        (
            'peak memory',
            *(f'{run.peak / 2**20:,.0f} MiB' for run in both),
            f'{ours.peak / plain.peak:.2f}× as much',
        ),
    ]
    shown = {n * (count - 1) // (SHOWN_LOSSES - 1) for n in range(SHOWN_LOSSES)}
    for n in sorted(shown):
        rows.append(
            (f'loss at step {n + 1}', *(f'{run.losses[n]:.6g}' for run in both), '')
        )
    return aligned(rows, '<>><') + '\n' + _difference(plain.losses, ours.losses)


def _difference(plain: list[float], ours: list[float]) -> str:
    if all(map(math.isnan, plain + ours)):
        return 'No step had a loss to compare.'
    gaps = [
        abs(a - b) / max(abs(a), abs(b)) if math.isfinite(a - b) else math.inf
        for a, b in zip(plain, ours)
        if a != b and not (math.isnan(a) and math.isnan(b))
    ]
    return f'The losses differ by at most {max(gaps, default=0):.0e} of their size.'
