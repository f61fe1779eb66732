"""Random pairs of nodes with no edge, for the models whose loss tells edges from other pairs."""

import numpy as np
import torch

from gnnlib.graph import Graph
from gnnlib.sparse import Pattern


def non_edges(graph: Graph, count: int) -> Pattern:
    """Draw `count` pairs of distinct nodes with no edge, uniformly. A complete graph gives none.

    Pair (i, j) is numbered i n + j. The r-th free number is r plus the count of edges below it,
    which one search finds, so nothing is rejected and drawn again.
    """

    def free_below_each_edge() -> np.ndarray:
        edges = graph.within(1).tocoo()
        return edges.row.astype(np.int64) * graph.n + edges.col - np.arange(edges.nnz)

    gaps, n = graph.derived("free pairs below each edge", free_below_each_edge), graph.n
    free = n * n - len(gaps)
    draws = count if free else 0
    ranks = np.sort(torch.randint(max(free, 1), (draws,), device="cpu").numpy())
    pairs = ranks + np.searchsorted(gaps, ranks, side="right")
    indptr = np.searchsorted(pairs, np.arange(n + 1) * n)
    return Pattern(torch.from_numpy(indptr), torch.from_numpy(pairs % n), (n, n)).to(graph.device)
