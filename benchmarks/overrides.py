"""torch's own operators in an accelerated model, on one thread."""

from collections.abc import Iterator

import torch

from benchmarks.harness import Row, race
from pyg_dagnn import accelerate


def dropout(device: str) -> Iterator[Row]:
    """On PubMed's nodes with 256 channels, forward."""
    x, threads = torch.randn(19_717, 256, device=device), torch.get_num_threads()
    ours, plain = accelerate(torch.nn.Dropout()), torch.nn.Dropout()
    torch.set_num_threads(1)
    times = race({'ours': lambda: ours(x), 'torch': lambda: plain(x)}, 15)
    torch.set_num_threads(threads)
    for label, ms in times.items():
        yield {'contender': label, 'ms': ms, 'MiB': 0.0}


WORK = {'Dropout, 19,717 × 256': dropout}
