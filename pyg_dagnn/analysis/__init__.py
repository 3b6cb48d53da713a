"""Tools for seeing what a model learned. The plots need the extra `plot`."""

from pyg_dagnn.analysis.plots import plot_embedding, plot_gates, plot_history
from pyg_dagnn.analysis.smoothing import smoothness

__all__ = ['plot_embedding', 'plot_gates', 'plot_history', 'smoothness']
