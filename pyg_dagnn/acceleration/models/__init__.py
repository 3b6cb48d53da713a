"""A model's call. `call` gets it, for one model or, through `process`, for all of them.

`features` takes its dropout and linear layers, and `routes` and `comparison` report.
"""
