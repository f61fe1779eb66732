"""Gapformer's attention to pooled keys and values (Eqs. 5 to 7 and 12 to 15).

Every pooling turns sets of nodes into a few tokens each: whole graphs for global pooling, and each node's
k-hop ball for local pooling. The sets are the rows of a `Pattern`, a sparse matrix without values.
`graph.derived` computes such structure once for a graph, and `take` keeps some rows.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor, nn

from gnnlib import ops
from gnnlib.graph import Graph, average
from gnnlib.models.base import take
from gnnlib.models.classic import head_mask
from gnnlib.ops.launch import compiled
from gnnlib.sparse import Pattern, Sparse


class Tokens(NamedTuple):
    keys: Tensor
    values: Tensor
    table: Tensor  # [sets, tokens]: each set's rows of `keys` and `values`, padded with -1


class PooledAttention(nn.Module):
    """Eq. 7 for one scope. `parts` splits each set for mean and max pooling: into clusters, or hop rings."""

    def __init__(
        self, width: int, *, heads: int, local: bool, pooling: str, tokens: int, hops: int, parts: int
    ) -> None:
        super().__init__()
        self.heads, self.local, self.pooling, self.hops, self.parts = heads, local, pooling, hops, parts
        learned = {"setpool": SetPool, "sagpool": SAGPool, "constants": Constants}.get(pooling)
        self.learned = learned(width, tokens) if learned else None
        self.register_buffer("head_of", head_mask(width, heads), persistent=False)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, graph: Graph, rows: Tensor | None = None) -> Tensor:
        """What each query receives. `q` holds the queries of the nodes `rows`, or of all."""
        own = rows if self.local else None  # only these nodes' balls need pooling
        if self.learned is not None:
            tokens = self.learned(k, v, self._sets(graph, 1).take(own), graph)
        elif self.parts == 1:  # a softmax over one key is 1, so the pooled value is the whole answer
            pooled = self._flat(v, graph, own)
            if self.local or graph.n_graphs == 1:
                return pooled.expand_as(q)
            return take(ops.propagate(Sparse(graph.members, v.new_ones(graph.n)).T, pooled), rows)
        else:
            filled = self._sets(graph, self.parts).degree > 0
            table = torch.where(filled, torch.arange(len(filled), device=q.device), -1)
            table = take(table.view(self.parts, -1).T, own)
            tokens = Tokens(self._flat(k, graph), self._flat(v, graph), table)
        keys, values, table = tokens
        if self.local or graph.n_graphs > 1:
            pattern = Pattern.from_table(table if self.local else table[take(graph.batch, rows)], len(keys))
        elif compiled(q):  # for the CPU's kernels; on one graph the table is the same in every pass
            name = "tokens for", len(q), len(keys), *table[0].tolist()
            pattern = graph.derived(name, lambda: Pattern.from_table(table.expand(len(q), -1), len(keys)))
        else:
            return self._attend_densely(q, tokens)
        return ops.attention(pattern, q, keys, values, self.heads)

    def _attend_densely(self, q: Tensor, tokens: Tokens) -> Tensor:
        """All nodes share the tokens, so a GPU gets every head's scores from one block-diagonal product."""
        chosen = tokens.table[0]
        head_of = self.get_buffer("head_of").T[:, None, :]
        keys, values = (
            (t[chosen.clamp(min=0)] * head_of).flatten(0, 1) for t in (tokens.keys, tokens.values)
        )
        padding = torch.where(chosen < 0, -torch.inf, 0).to(q).repeat(self.heads)
        scores = ops.linear(q, keys.T * (q.shape[1] // self.heads) ** -0.5, padding)
        return ops.linear(scores.view(len(q), self.heads, -1).softmax(-1).flatten(1), values)

    def _flat(self, x: Tensor, graph: Graph, rows: Tensor | None = None) -> Tensor:
        sets = self._sets(graph, self.parts)
        if self.pooling == "max":
            return ops.maximum(sets.take(rows), x)
        return ops.propagate(graph.derived(("mean of", sets), lambda: average(sets)).take(rows), x)

    def _sets(self, graph: Graph, parts: int) -> Pattern:
        if not self.local and parts == 1:
            return graph.members

        def compute() -> Pattern:
            if not self.local:
                return Pattern.from_scipy(clusters(graph, parts), graph.device)
            return Pattern.from_scipy(
                rings(graph, self.hops) if parts > 1 else graph.within(self.hops), graph.device
            )

        return graph.derived(("sets", self.hops if self.local else 0, parts), compute)


class SetPool(nn.Module):
    """Set2Set (Vinyals et al., 2016). Each step's read is a token; keys and values share its weights."""

    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        self.lstm, self.steps = nn.LSTMCell(2 * width, width), tokens

    def forward(self, k: Tensor, v: Tensor, sets: Pattern, graph: Graph) -> Tokens:
        query = cell = read = k.new_zeros(sets.shape[0], k.shape[1])
        keys, values = [], []
        for _ in range(self.steps):
            query, cell = self.lstm(torch.cat([query, read], 1), (query, cell))
            weights = ops.edge_softmax(sets, ops.edge_dot(sets, query, k))
            read = ops.aggregate(sets, weights, k)
            keys.append(read)
            values.append(ops.aggregate(sets, weights, v))
        table = torch.arange(self.steps * len(query), device=k.device).view(self.steps, -1).T
        return Tokens(torch.cat(keys), torch.cat(values), table)


class SAGPool(nn.Module):
    """SAGPool (Lee et al., 2019): the nodes that a GCN on the keys scores highest, scaled by tanh(score).

    Keys and values share one choice of nodes; pooled apart, they would be paired wrongly.
    """

    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        self.scorer, self.size = ops.Linear(width, 1, glorot=True), tokens

    def forward(self, k: Tensor, v: Tensor, sets: Pattern, graph: Graph) -> Tokens:
        scores = ops.propagate(graph.normalised, self.scorer(k))
        table = ops.top(sets, scores[:, 0], self.size)  # before tanh, which would tie the best scores at 1
        if sets.shape[0] == 1 and len(sets) == graph.n:  # few nodes are kept, so scale only those
            chosen = table[0, : graph.n]
            k, v, scores = (t.index_select(0, chosen) for t in (k, v, scores))
            table = torch.arange(len(chosen), device=k.device)[None]
        gate = scores.tanh()
        return Tokens(gate * k, gate * v, table)


class Constants(nn.Module):
    """A control that pools nothing: the tokens are learned parameters, the same for every set of nodes."""

    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        bound = width**-0.5
        self.keys = nn.Parameter(torch.empty(tokens, width).uniform_(-bound, bound))
        self.values = nn.Parameter(torch.empty(tokens, width).uniform_(-bound, bound))

    def forward(self, k: Tensor, v: Tensor, sets: Pattern, graph: Graph) -> Tokens:
        table = torch.arange(len(self.keys), device=k.device).repeat(sets.shape[0], 1)
        return Tokens(self.keys, self.values, table)


def rings(graph: Graph, hops: int) -> sp.csr_array:
    """Row r n + i holds the nodes exactly r steps from node i."""
    balls = [sp.eye_array(graph.n, dtype=bool, format="csr"), *(graph.within(r) for r in range(1, hops + 1))]
    return sp.vstack([balls[0], *(balls[r + 1] > balls[r] for r in range(hops))], format="csr")


def clusters(graph: Graph, count: int) -> sp.csr_array:
    """Row c G + g holds cluster c of graph g: the nodes nearest to that graph's c-th centre.

    Each centre is the node with the largest (degree + 1) × distance from earlier centres, so centres are
    hubs that lie apart. Nodes that no centre reaches join the first cluster.
    """
    owner = np.repeat(np.arange(graph.n_graphs), np.diff(graph.ptr))
    edges = graph.adjacency.astype(np.float64)
    weight, distance, cluster = (
        np.diff(edges.indptr) + 1,
        np.full(graph.n, np.inf),
        np.zeros(graph.n, dtype=int),
    )
    for c in range(count):
        # The cap keeps tiny components, which are infinitely far away, from taking every centre.
        centres = np.lexsort((-weight * np.minimum(distance, 4), owner))[graph.ptr[:-1]]
        steps = dijkstra(edges, directed=False, indices=centres, unweighted=True, min_only=True)
        cluster[steps < distance] = c
        distance = np.minimum(distance, steps)
    entries = np.ones(graph.n, dtype=bool), (cluster * graph.n_graphs + owner, np.arange(graph.n))
    return sp.csr_array(entries, shape=(count * graph.n_graphs, graph.n))
