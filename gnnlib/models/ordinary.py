"""PyG's `edge_index` and `batch` as a `Graph`, for models used in someone else's training loop."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from gnnlib.errors import InputError
from gnnlib.graph import Graph

INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)

# A loop passes the same edges every step, and their encodings are costly. Comparing the edges themselves
# keeps this right when a tensor is changed in place, or one model serves many graphs.
_recent: deque[tuple[Tensor, Graph]] = deque(maxlen=3)


def as_graph(edge_index: Tensor, n: int, batch: Tensor | None = None) -> Graph:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise InputError("edge_index must be a dense tensor of shape [2, m].")
    ptr = np.array([0, n]) if batch is None else _bounds(batch, n)
    for edges, graph in _recent:
        if (
            edges.device == edge_index.device
            and np.array_equal(graph.ptr, ptr)
            and torch.equal(edges, edge_index)
        ):
            return graph
    graph = Graph.from_edges(edge_index, n, ptr=ptr, device=edge_index.device)
    if batch is not None and edge_index.numel() and (batch[edge_index[0]] != batch[edge_index[1]]).any():
        raise InputError("An edge joins two graphs of the batch.")
    _recent.appendleft((edge_index.clone(), graph))
    return graph


def _bounds(batch: Tensor, n: int) -> np.ndarray:
    """The first node of each graph, and then `n`."""
    rule = (
        f"batch must be a tensor of integers that gives each of the {n} nodes its graph, counting up from 0"
    )
    if not isinstance(batch, Tensor):
        raise InputError(f"{rule}, not a {type(batch).__name__}.")
    if batch.shape != (n,) or batch.dtype not in INTEGERS:
        raise InputError(f"{rule}, not {batch.dtype} of shape {list(batch.shape)}.")
    owner = batch.cpu().long().numpy()
    if owner[:1].any() or not np.isin(np.diff(owner), (0, 1)).all():
        raise InputError(
            f"{rule}. It has {owner.min()} to {owner.max()}, and must be sorted and skip no graph."
        )
    return np.r_[0, np.cumsum(np.bincount(owner))]
