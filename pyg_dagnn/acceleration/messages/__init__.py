"""A layer's `propagate`, without a tensor that has a row for each edge.

PyG's own `propagate` and the user's own `message` run, on a `stand_in` for x_j that
only notes what is done to it. Then come four stages, each a file:

1. `record` keeps the operations of `vocabulary`, and reads them as an `expression`.
2. `rewrite` makes that cheaper, by a table of rules.
3. `lower` turns it into a plan of our operators, torch, and kernels for a `formula`.
4. `run` carries the plan out.

A `scope` is the call that bounds a stand-in's life. `autograd` gives it a gradient
before it has numbers, and `raw_memory` gives it numbers before C++ takes its memory.
"""
