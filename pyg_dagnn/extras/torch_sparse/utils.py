from typing import Final  # noqa: F401

from torch import Tensor


def index_sort(inputs: Tensor, max_value: int | None = None) -> tuple[Tensor, Tensor]:
    """`max_value` is a hint, which changes no result."""
    values, order = inputs.sort(stable=True)
    return values, order


def is_scalar(other: object) -> bool:
    return isinstance(other, (int, float))
