"""On the path of `pyg-dagnn run`, for the one file beside this."""
