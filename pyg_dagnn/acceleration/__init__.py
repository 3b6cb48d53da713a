"""`accelerate`: the fused path of any PyG model, derived from its `message`."""

from pyg_dagnn.acceleration.switch import accelerate, routes

__all__ = ['accelerate', 'routes']
