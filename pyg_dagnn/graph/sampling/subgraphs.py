"""A batch that grows from its seeds. A homogeneous graph has one type, named ''."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.graph.csr import MAX_NODES, check_range
from pyg_dagnn.graph.rows import as_indices
from pyg_dagnn.graph.sampling.draws import NO_EDGES, Relation, Rule, draw, numbers
from pyg_dagnn.graph.sampling.induced import induced
from pyg_dagnn.graph.sampling.numbering import NODE, NODE_BITS, Numbering
from pyg_dagnn.jit.buffers import tensor
from pyg_dagnn.jit.compiler import Array

Entries = tuple[Tensor, Tensor, Tensor]  # sources, targets, and places in `col`
HGT_NEIGHBOURS = 50  # of a node in each relation, which bounds the work on a hub


class Subgraph:
    """If `disjoint`, each seed gets its own copy of the nodes around it.

    `kinds` names more types of nodes. A type has as many nodes as it has rows, unless
    `sizes` says otherwise.
    """

    def __init__(
        self,
        relations: Mapping[str, Relation],
        seeds: Mapping[str, Tensor],
        disjoint: bool = False,
        kinds: Iterable[str] = (),
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        self.relations = relations
        self._sizes = {r.source: MAX_NODES for r in relations.values()}
        self._sizes |= dict.fromkeys((*kinds, *seeds), MAX_NODES)
        self._sizes |= {r.target: len(r.rowptr) - 1 for r in relations.values()}
        self._sizes |= sizes or {}
        copies = sum(map(len, seeds.values())) if disjoint else 1
        self._nodes = {
            kind: Numbering(copies * size) for kind, size in self._sizes.items()
        }
        first = 0
        for kind, nodes in seeds.items():
            keys = as_indices(nodes).astype(np.int64)
            check_range(nodes, self._sizes[kind])
            if disjoint:
                keys |= np.arange(first, first + len(keys)) << NODE_BITS
            self._nodes[kind].extend(keys)
            first += len(keys)
        self.node_counts = {kind: [nodes.size] for kind, nodes in self._nodes.items()}
        self.edge_counts: dict[str, list[int]] = {name: [] for name in relations}
        self._edges = dict.fromkeys(relations, NO_EDGES)

    def grow(
        self,
        counts: Mapping[str, Sequence[int]],
        replace: bool = False,
        limit: Tensor | None = None,
        latest: bool = False,
    ) -> 'Subgraph':
        """At each hop, draw so many edges of each relation for the newest nodes.

        A seed sees no edge or node that is later than its `limit`.
        """
        rule = Rule(replace, latest)
        if limit is not None:
            rule = rule._replace(limit=numbers(limit))
        for hop in zip(*(counts[name] for name in self.relations), strict=True):
            newest = {kind: self._newest(kind) for kind in self._nodes}
            for (name, relation), count in zip(self.relations.items(), hop):
                keys, first = newest[relation.target]
                size, before = self._sizes[relation.source], self._edges[name]
                edges = draw(relation, keys, first, count, rule, size, before)
                new = edges.source[len(before.source) :]
                self._nodes[relation.source].add(new)
                self._edges[name] = edges
                self.edge_counts[name].append(len(new))
            self._end_hop()
        return self

    def grow_by_budget(
        self, counts: Mapping[str, Sequence[int]], hops: int
    ) -> 'Subgraph':
        """HGSampling (Hu et al. 2020): so many nodes of each type at each hop.

        Each node shares a budget of one among its neighbours in each relation. A node
        is drawn in proportion to the square of what it has got.
        """
        offers: dict[str, list[tuple[Array, Array]]] = {
            kind: [(np.empty(0, np.int64), np.empty(0))] for kind in self._nodes
        }
        for hop in range(hops):
            for relation in self.relations.values():
                keys, _ = self._newest(relation.target)
                size = self._sizes[relation.source]
                edges = draw(relation, keys, 0, HGT_NEIGHBOURS, Rule(), size)
                share = 1 / np.bincount(edges.target)[edges.target]
                offers[relation.source].append((edges.source, share))
            for kind, nodes in self._nodes.items():
                keys, share = map(np.concatenate, zip(*offers[kind]))
                is_new = nodes.find(keys.copy()) < 0
                keys, which = np.unique(keys[is_new], return_inverse=True)
                budget = np.bincount(which, share[is_new])
                offers[kind] = [(keys, budget)]
                if len(keys) and (count := min(counts[kind][hop], len(keys))):
                    chosen = torch.from_numpy(budget**2).multinomial(count)
                    nodes.extend(keys[chosen.numpy()])
            self._end_hop()
        return self

    def nodes(self, kind: str = '') -> Tensor:
        return torch.from_numpy(self._nodes[kind].keys) & NODE

    def seed_of_nodes(self, kind: str = '') -> Tensor:
        return torch.from_numpy(self._nodes[kind].keys) >> NODE_BITS

    def drawn(self, name: str = '') -> Entries:
        """The edges that were drawn, hop by hop, with their targets in order."""
        source, target, entry = map(tensor, self._edges[name])
        return source, target, entry

    def induced(self, name: str = '', count: int = -1) -> Entries:
        """The edges between its nodes, among all of each row or `count` of it."""
        relation = self.relations[name]
        keys, size = self._nodes[relation.target].keys, self._sizes[relation.source]
        if count < 0:
            found = induced(relation, keys, self._nodes[relation.source], size)
            source, target, entry = map(tensor, found)
            return source, target, entry
        edges = draw(relation, keys, 0, count, Rule(), size)
        inside = np.flatnonzero(self._nodes[relation.source].find(edges.source) >= 0)
        source, target, entry = (tensor(part[inside]) for part in edges)
        return source, target, entry

    def by_relation(
        self, edges: Callable[[str], Entries]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor], dict[str, Tensor]]:
        """The sources, the targets and the places of `drawn` or of `induced`."""
        sources, targets, entries = {}, {}, {}
        for name in self.relations:
            sources[name], targets[name], entries[name] = edges(name)
        return sources, targets, entries

    def _newest(self, kind: str) -> tuple[Array, int]:
        """The keys that the last hop added, and the place of the first."""
        first = self._nodes[kind].size - self.node_counts[kind][-1]
        return self._nodes[kind].keys[first:], first

    def _end_hop(self) -> None:
        for kind, counts in self.node_counts.items():
            counts.append(self._nodes[kind].size - sum(counts))
