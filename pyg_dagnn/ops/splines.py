"""The B-spline kernels of SplineCNN (Fey et al. 2018), in plain torch."""

import torch
from torch import Tensor

from pyg_dagnn.ops.segments import segment_matmul

# For each degree, the pieces of the uniform B-spline as coefficients of 1, t, t², t³.
_PIECES = {
    1: [[1, -1], [0, 1]],
    2: [[1 / 2, -1, 1 / 2], [1 / 2, 1, -1], [0, 0, 1 / 2]],
    3: [
        [1 / 6, -1 / 2, 1 / 2, -1 / 6],
        [2 / 3, 0, -1, 1 / 2],
        [1 / 6, 1 / 2, 1 / 2, -1 / 2],
        [0, 0, 0, 1 / 6],
    ],
}


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    """The products of basis functions that are not zero at a point, and their numbers.

    pseudo [E, D], within [0, 1] -> [E, S], [E, S], where S = (degree + 1)^D
    """
    if degree not in _PIECES:
        raise ValueError(f'A spline has degree 1, 2 or 3, got {degree}.')
    if pseudo.shape[1:] != kernel_size.shape:
        raise ValueError(
            f'The kernel has {len(kernel_size)} dimensions, but the pseudo-coordinates '
            f'have shape {list(pseudo.shape)}.'
        )
    place = pseudo * (kernel_size - degree * is_open_spline.long())
    knot = place.detach().floor()
    t, steps = (place - knot)[..., None], torch.arange(degree + 1, device=pseudo.device)
    values = torch.zeros_like(t)
    for coefficients in pseudo.new_tensor(_PIECES[degree]).t().flip(0):
        values = values * t + coefficients
    numbers = (knot.long()[..., None] + steps) % kernel_size[:, None]
    basis, index = values[:, -1], numbers[:, -1]
    for axis in reversed(range(len(kernel_size) - 1)):
        basis = (basis[:, :, None] * values[:, None, axis]).flatten(1)
        index = (
            index[:, :, None] * kernel_size[axis] + numbers[:, None, axis]
        ).flatten(1)
    return basis, index


def spline_weighting(
    x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor
) -> Tensor:
    """out_e = sum over s of basis[e, s] x_e weight[weight_index[e, s]]

    x [E, I], weight [K, I, O], basis and weight_index [E, S] -> [E, O]
    """
    index, order = weight_index.flatten().sort()
    if len(index) and not 0 <= index[0] <= index[-1] < len(weight):
        raise IndexError(f'weight_index must lie in [0, {len(weight)}).')
    edge, sizes = order // basis.size(1), index.bincount(minlength=len(weight)).tolist()
    rows = x.index_select(0, edge) * basis.flatten()[order, None]
    products = segment_matmul(rows.to(weight.dtype), weight[:, None], sizes)
    return products.new_zeros(len(x), weight.size(2)).index_add_(0, edge, products)
