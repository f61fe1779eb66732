"""Gapformer's attention (Liu et al., 2023, Eqs. 4 to 9) as a PyG layer in plain torch.

Read this file first. `model.py` computes the same on faster kernels, and is tested against it.
Shapes name n nodes, m edges, h heads, d channels a head, s sets of nodes and t tokens a set.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear, MessagePassing, SimpleConv
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter, softmax

from gnnlib.errors import InputError, match_name
from gnnlib.models.settings import checked

INTEGERS = (torch.int32, torch.int64)


class Attention(NamedTuple):
    """What each node attended to. A part that the layer's pooling lacks is None."""

    edges: Tensor  # [m, h]: the weights of Eq. 8, in the order of edge_index
    tokens: Tensor | None  # [n, t, h]: the weights of Eq. 7
    kept: Tensor | None  # [n, t]: the node that SAGPool kept as each token, or -1 where its set had too few


class Sets(NamedTuple):
    """The sets of nodes to pool: node `member[p]` belongs to the set `owner[p]`, of `total` sets."""

    member: Tensor
    owner: Tensor
    total: int


class GapformerConv(MessagePassing):
    """Each node attends to a few pooled tokens and, with a softmax of its own, to its neighbours.

        Q, K, V = X W_Q, X W_K, X W_V                          Eq. 4
        K̄, V̄    = Pooling(K), Pooling(V)                       Eqs. 5 and 6
        h_i     = softmax(q_i K̄ᵀ / √d) V̄                       Eq. 7
        z_i     = softmax(q_i K_N(i)ᵀ / √d) V_N(i)             Eq. 8
        out_i   = (h_i + β z_i) W_O + b                        Eq. 9, with the heads joined

    The equations are those of Liu et al., 2023, https://doi.org/10.24963/ijcai.2023/244.
    Edges are taken as given: N(i) holds the sources of the edges into i, and i itself only by a self-loop.

    Args:
        in_channels: The width of the input, or -1 to take it from the first call.
        out_channels: The width of the output, all heads together.
        heads: The number of heads, which must divide `out_channels`.
        beta: The weight β of the neighbours.
        scope: "global" pools each graph (AGP-G), and "local" the nodes within `hops` of each node (AGP-L).
        pooling: "sagpool" or "setpool", which give `tokens` tokens; "mean" or "max", which give one; "none".
        tokens: The paper's n′.
        hops: The paper's k.
        edge_dim: The width of `edge_attr`, which is projected and added to the key and value in Eq. 8.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        *,
        beta: float = 1.0,
        scope: str = "global",
        pooling: str = "sagpool",
        tokens: int = 16,
        hops: int = 2,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(aggr="sum", node_dim=0)
        if not hasattr(in_channels, "__index__") or not (in_channels > 0 or in_channels == -1):
            raise InputError(
                f"in_channels must be one width, or -1, not {in_channels!r}. The layer pools the nodes that "
                "it updates, so it takes no bipartite graph."
            )
        self.in_channels, self.out_channels = in_channels, checked("out_channels", out_channels, 1)
        self.heads, self.beta = checked("heads", heads, 1), checked("beta", beta, 1.0)
        self.tokens, self.hops = checked("tokens", tokens, 1), checked("hops", hops, 1)
        self.edge_dim = None if edge_dim is None else checked("edge_dim", edge_dim, 1)
        self.scope = match_name(str(scope), ("global", "local"), "scope")
        self.pooling = match_name(str(pooling), ("sagpool", "setpool", "mean", "max", "none"), "pooling")
        if self.out_channels % self.heads:
            raise InputError(f"out_channels={out_channels} must be a multiple of heads={heads}.")
        self.query, self.key, self.value = (Linear(in_channels, out_channels, bias=False) for _ in range(3))
        self.output = Linear(out_channels, out_channels)
        self.edge = None if edge_dim is None else Linear(edge_dim, out_channels, bias=False)
        if self.pooling == "sagpool":
            self.scorer = Linear(out_channels, 1, weight_initializer="glorot", bias_initializer="zeros")
            self.spread = SimpleConv()  # a PyG layer, so that an explainer's edge mask reaches the scores too
        if self.pooling == "setpool":
            self.lstm = nn.LSTMCell(2 * out_channels, out_channels)

    def reset_parameters(self) -> None:
        """Draw every weight afresh."""
        for module in self.children():
            module.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool = False,
    ) -> Tensor | tuple[Tensor, Attention]:
        """From `x` of shape [n, in_channels] to [n, out_channels], with an `Attention` beside it on request.

        `batch` gives each node's graph, so that global pooling stays within it. `edge_attr` is [m, edge_dim].
        """
        self._check(x, edge_index, batch, edge_attr)
        by_head = (self.heads, self.out_channels // self.heads)
        q, k, v = (linear(x).unflatten(1, by_head) for linear in (self.query, self.key, self.value))  # Eq. 4
        # Sums over many nodes overflow in half precision, so only the linear maps keep it.
        given, wide = q.dtype, torch.promote_types(q.dtype, torch.float32)
        q, k, v = q.to(wide) / by_head[1] ** 0.5, k.to(wide), v.to(wide)

        e = None if self.edge is None else self.edge(edge_attr).unflatten(1, by_head)
        # edge_updater_type: (q: Tensor, k: Tensor, e: OptTensor)
        on_edges = self.edge_updater(edge_index, q=q, k=k, e=e)
        # propagate_type: (v: Tensor, e: OptTensor, alpha: Tensor)
        out = self.beta * self.propagate(edge_index, v=v, e=e, alpha=on_edges)  # Eq. 8

        on_tokens = kept = None
        if self.pooling != "none" and x.size(0) > 0:
            keys, values, kept = self._pool(k.flatten(1), v.flatten(1), edge_index, batch)  # Eqs. 5 and 6
            scores = torch.einsum("nhd,nthd->nth", q, keys.unflatten(2, by_head))
            if kept is not None:
                kept = kept.expand(x.size(0), -1)
                scores = scores.masked_fill(kept[:, :, None] < 0, -torch.inf)
            on_tokens = scores.softmax(1)
            out = torch.einsum("nth,nthd->nhd", on_tokens, values.unflatten(2, by_head)) + out  # Eqs. 7 and 9

        out = self.output(out.flatten(1).to(given))
        return (out, Attention(on_edges, on_tokens, kept)) if return_attention_weights else out

    def edge_update(self, q_i: Tensor, k_j: Tensor, e: OptTensor, index: Tensor, size_i: int) -> Tensor:
        """The softmax of Eq. 8, over the edges j → i into each node i."""
        return softmax((q_i * (k_j if e is None else k_j + e)).sum(2), index, num_nodes=size_i)

    def message(self, v_j: Tensor, e: OptTensor, alpha: Tensor) -> Tensor:
        """A term of Eq. 8. PyG's `AttentionExplainer` finds the weights by the name `alpha`."""
        return alpha[:, :, None] * (v_j if e is None else v_j + e)

    def _pool(
        self, k: Tensor, v: Tensor, edge_index: Tensor, batch: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Each node's K̄ and V̄, [n, t, h d], and SAGPool's nodes. The nodes of a lone graph share one row."""
        nodes = torch.arange(k.size(0), device=k.device)
        if self.scope == "local":
            sets = balls(edge_index, nodes, self.hops)  # Eqs. 14 and 15
        elif batch is None:
            sets = Sets(nodes, torch.zeros_like(nodes), 1)  # Eqs. 12 and 13
        else:
            sets = Sets(nodes, batch.long(), cast(int, batch.max().item()) + 1)  # int() would not export

        kept = None
        if self.pooling == "sagpool":
            keys, values, kept = self._sagpool(k, v, edge_index, sets)
        elif self.pooling == "setpool":
            keys, values = self._setpool(k, v, sets)
        else:
            keys, values = (
                scatter(each[sets.member], sets.owner, 0, sets.total, self.pooling)[:, None]
                for each in (k, v)
            )
        if self.scope == "local" or batch is None:
            return keys, values, kept
        return keys[batch], values[batch], None if kept is None else kept[batch]

    def _sagpool(self, k: Tensor, v: Tensor, edge_index: Tensor, sets: Sets) -> tuple[Tensor, Tensor, Tensor]:
        """Lee et al., 2019: keep the nodes that a GCN on the keys scores highest, scaled by tanh(score)."""
        source, target = edge_index[0], edge_index[1]
        proper = (source != target).to(k.dtype)  # a GCN gives each node one self-loop of its own
        scale = (1 + scatter(proper, target.long(), 0, k.size(0))).rsqrt()[:, None]
        own = scale * self.scorer(k.to(self.scorer.weight.dtype))  # unlike in PyG's GCN, the bias spreads too
        score = scale * (own + self.spread(own, edge_index, proper))
        kept = top(score[:, 0], sets, self.tokens)
        gate = score[kept].tanh()
        return gate * k[kept], gate * v[kept], kept

    def _setpool(self, k: Tensor, v: Tensor, sets: Sets) -> tuple[Tensor, Tensor]:
        """Vinyals et al., 2016: at each step an LSTM asks a query of the keys, and the answer is a token."""
        k, v = k[sets.member], v[sets.member]
        query = cell = read = self.output.weight.new_zeros(sets.total, k.size(1))
        keys, values = [], []
        for _ in range(self.tokens):
            query, cell = self.lstm(torch.cat([query, read.to(query.dtype)], 1), (query, cell))
            weight = softmax((query[sets.owner] * k).sum(1, keepdim=True), sets.owner, num_nodes=sets.total)
            read = scatter(weight * k, sets.owner, 0, sets.total)
            keys.append(read)
            values.append(scatter(weight * v, sets.owner, 0, sets.total))
        return torch.stack(keys, 1), torch.stack(values, 1)

    def _check(self, x: Tensor, edge_index: Tensor, batch: Tensor | None, edge_attr: Tensor | None) -> None:
        if not isinstance(x, Tensor) or x.ndim != 2 or self.in_channels not in (-1, x.size(1)):
            found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise InputError(f"x must be one tensor of shape [nodes, {self.in_channels}], not {found}.")
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            raise InputError("edge_index must be a dense tensor, not a sparse matrix or a list.")
        if edge_index.dtype not in INTEGERS or edge_index.shape[:-1] != (2,):
            raise InputError("edge_index must hold integers, in the shape [2, edges].")
        if batch is not None and (batch.dtype not in INTEGERS or batch.shape != x.shape[:1]):
            raise InputError("batch must hold an integer for each node. Pass edge_attr by its name.")
        if (edge_attr is None) != (self.edge_dim is None):
            raise InputError("Give both edge_dim to the layer and edge_attr to its call, or neither.")
        if edge_attr is not None and edge_attr.shape != (edge_index.size(1), self.edge_dim):
            raise InputError(
                f"edge_attr must have shape [edges, {self.edge_dim}], not {list(edge_attr.shape)}."
            )
        if torch.compiler.is_compiling():  # a compiled graph cannot branch on values
            return
        if ((edge_index < 0) | (edge_index >= len(x))).any():
            raise InputError(
                f"edge_index may name only the nodes 0 to {len(x) - 1}, which are the rows of x."
            )
        if batch is not None and (batch < 0).any():
            raise InputError("batch must number the graphs from 0, but it holds a negative number.")


def balls(edge_index: Tensor, nodes: Tensor, hops: int) -> Sets:
    """For each node, the nodes that reach it along at most `hops` edges, itself included."""
    n, sources = nodes.size(0), edge_index[0][edge_index[1].argsort()]
    degree = scatter(torch.ones_like(sources), edge_index[1].long(), 0, n)
    member = owner = nodes
    for _ in range(hops):
        # Each member brings in its neighbours, which lie side by side in `sources`.
        pair = torch.repeat_interleave(degree[member])
        place = torch.arange(pair.size(0), device=pair.device) - starts(degree[member])[pair]
        neighbour = sources[starts(degree)[member[pair]] + place]
        codes = torch.cat([owner * n + member, owner[pair] * n + neighbour]).unique()
        member, owner = codes % n, codes // n
    return Sets(member, owner, n)


def top(score: Tensor, sets: Sets, t: int) -> Tensor:
    """[s, t]: each set's nodes from the highest score down, padded with -1. In a tie the lower node wins."""
    by_score = score[sets.member].argsort(descending=True, stable=True)
    ranked = sets.member[by_score[sets.owner[by_score].argsort(stable=True)]]
    size = scatter(torch.ones_like(sets.owner), sets.owner, 0, sets.total)
    place = torch.arange(t, device=score.device)
    filled = place < size[:, None]
    return torch.where(filled, ranked[torch.where(filled, starts(size)[:, None] + place, 0)], -1)


def starts(sizes: Tensor) -> Tensor:
    """Where each group begins, when groups of these sizes lie one after another."""
    return sizes.cumsum(0) - sizes
