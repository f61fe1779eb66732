"""A transformer over sampled nodes, whose sampler is a bandit."""

from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from gnnlib import ops
from gnnlib.batches import Batch, Loss
from gnnlib.graph import Graph
from gnnlib.models import blocks
from gnnlib.models.base import Model
from gnnlib.sparse import Features, Sparse

HEURISTICS = ("pagerank", "one_hop", "two_hops", "features")
POWERS = 6
TELEPORT = 0.15
COARSENING = 10  # nodes for each super-node
TRIES = 6  # draws with replacement for each place in a sequence


class ANSGT(Model):
    """The graph transformer with adaptive node sampling (Zhang et al., 2022).

    A node's sequence is itself, `samples` nodes drawn from ψ = Σ_t p_t Q_t, its super-node and a global
    token. The Q_t are personalised PageRank, Â, Â² and feature cosine. Each layer adds a linear map of
    (Â¹..Â⁶)_ij to its scores. After each `period`, a share of the epochs, a bandit rewards the Q_t and the
    sequences are drawn again:

        r_t = mean over validation nodes of Σ_j attention_j |v_j| Q_t(j) / ψ(j)
        w_t ← w_t exp(2 (r_t + 0.01 / p_t)),    p = 0.8 w / Σ w + 0.05

    Differs from the paper: an epoch is one batch, with one of each training node's `sequences`; the vote over
    them averages probabilities; clusters grow from the nodes of highest degree, with no spectral coarsening.

    `forward(x, graph)` takes `[n, d_in]` features and their `Graph`, and returns `[n, d_out]` logits. Given
    `rows`, it computes the logits of those nodes only. `hidden` is the width of all `heads` together. Each of
    the `layers` is a `PreNorm` block with `dropout`, and with `attention_dropout` on its attention weights.

    Paper: https://arxiv.org/abs/2210.03930
    """

    by_rows = True

    def __init__(
        self,
        d_in: int,
        d_out: int,
        *,
        hidden: int,
        layers: int,
        dropout: float,
        heads: int,
        samples: int,
        sequences: int,
        period: float,
        attention_dropout: float,
    ) -> None:
        super().__init__()
        self.features, self.head = ops.Linear(d_in, hidden), ops.Linear(hidden, d_out)
        self.global_token = nn.Parameter(0.02 * torch.randn(1, hidden))
        self.blocks = nn.ModuleList(blocks.PreNorm(hidden, hidden, dropout) for _ in range(layers))
        # For each layer, a row for each power and one for the global token.
        self.proximity = nn.Parameter(torch.empty(layers, POWERS + 1, heads).uniform_(-1, 1) / POWERS**0.5)
        self.norm = ops.Finish(hidden, norm="layer")
        self.heads, self.samples, self.sequences = heads, samples, sequences
        self.period, self.attention_dropout = period, attention_dropout
        self.val: Tensor | None = None
        self._sampler: Sampler | None = None
        self._epoch = self._round = 0

    def prepare(self, x: Features, graph: Graph, train: Tensor, labels: Tensor, val: Tensor) -> None:
        self.val = val
        self.sampler(x, graph)

    def sampler(self, x: Features, graph: Graph) -> "Sampler":
        if self._sampler is None or self._sampler.graph is not graph:
            self._sampler = Sampler(x, graph, self.samples, self.sequences)
        return self._sampler

    def forward(self, x: Features, graph: Graph, rows: Tensor | None = None) -> Tensor:
        drawn, table = self.sampler(x, graph).drawn, self._table(x, graph)
        drawn = drawn if rows is None else drawn[:, rows]
        if self.training:
            return self._read(table, drawn[self._epoch % self.sequences], graph)[0]
        # Small parts fit a CPU's cache, and large ones save launches on a GPU.
        # A node's sequences stay together, since they read much the same memory.
        parts = drawn.transpose(0, 1).flatten(0, 1).split(256 if table.is_cpu else 8192)
        votes = torch.cat([self._read(table, part, graph)[0] for part in parts]).log_softmax(1)
        return votes.unflatten(0, (-1, self.sequences)).logsumexp(1) - float(np.log(self.sequences))

    def loss(self, batch: Batch, criterion: Loss, progress: float) -> Tensor:
        x, graph, rows, labels = batch
        self._epoch += 1
        if (due := int(progress / self.period + 1e-9)) > self._round:
            self._round = due
            self.adapt(x, graph, rows if self.val is None else self.val)
        return criterion(self(x, graph, rows), labels)

    @torch.no_grad()
    def adapt(self, x: Features, graph: Graph, nodes: Tensor) -> None:
        """One round of the bandit, from what these nodes attend to. It reads no label."""
        sampler, training = self.sampler(x, graph), self.training
        tokens = sampler.drawn[0, nodes]
        _, weights, v = self.eval()._read(self._table(x, graph), tokens, graph)
        self.train(training)
        significance = (weights * v.unflatten(1, (self.heads, -1)).norm(dim=2)).mean(1).view(tokens.shape)
        sampler.reward(tokens.cpu(), significance.cpu())
        sampler.draw()

    def notes(self) -> dict[str, float]:
        shares = [] if self._sampler is None else self._sampler.shares.tolist()
        return {f"share_{name}": share for name, share in zip(HEURISTICS, shares, strict=False)}

    def graph_state(self) -> dict[str, Tensor]:
        if self._sampler is None:
            return {}
        return {"log_weights": self._sampler.log_weights, "drawn": self._sampler.drawn}

    def restore(self, state: dict[str, Tensor], x: Features, graph: Graph, is_training_graph: bool) -> None:
        """A new graph gets new sequences, drawn with the shares that the bandit has learnt."""
        sampler = self.sampler(x, graph)
        sampler.log_weights = state["log_weights"]
        if is_training_graph:
            sampler.drawn = state["drawn"]
        else:
            sampler.draw()

    def _table(self, x: Features, graph: Graph) -> Tensor:
        """Every token's input: the nodes, the super-nodes, the global token and the padding."""
        h = self.features(x)
        return torch.cat([h, ops.propagate(_structure(graph).pool, h), pad(self.global_token, (0, 0, 0, 1))])

    def _read(self, table: Tensor, tokens: Tensor, graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
        """The logits of these sequences, with the last layer's attention from token 0 and its values."""
        count, length = tokens.shape
        near = _structure(graph).proximity.index_select(
            0, (tokens[:, :, None] * len(table) + tokens[:, None]).ravel()
        )
        near = near.to(table.dtype).view(count, length, length, -1)
        maps = pad(self.proximity, (0, 0, 0, 1), value=-1e9)  # the last channel marks padding
        seen: list[Tensor] = []  # the latest layer's attention weights and values

        def attend(depth: int, queries: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            if depth == 0:  # the first layer projects the table, which is shorter than the sequences
                k, v = blocks.pick(k, tokens.ravel()), blocks.pick(v, tokens.ravel())
            pairs = blocks.sequences(graph, count, queries, length)
            bias = ops.linear(near[:, :queries].flatten(0, 2), maps[depth])
            scale = (q.shape[1] // self.heads) ** -0.5
            weights = ops.edge_softmax(pairs, bias.add(ops.edge_dot(pairs, q, k, self.heads), alpha=scale))
            seen[:] = weights, v
            return ops.aggregate(pairs, ops.dropout(weights, self.attention_dropout, self.training), v)

        h, places = table, tokens
        for depth, block in enumerate(self.blocks):
            queries = length if depth + 1 < len(self.blocks) else 1
            h = block(h, partial(attend, depth, queries), places[:, :queries].ravel())
            places = torch.arange(tokens.numel(), device=h.device).view_as(tokens)
        return self.head(self.norm(h)), seen[0], seen[1]


class Sampler:
    """The bandit and its draws. It works on the CPU, so that a seed draws the same nodes for any device."""

    def __init__(self, x: Features, graph: Graph, samples: int, sequences: int) -> None:
        self.graph, self.samples, self.sequences = graph, samples, sequences
        self.heuristics = [*_structure(graph).heuristics, _preference(_cosine(x))]
        self.log_weights = torch.zeros(len(HEURISTICS), dtype=torch.float64)
        rank, nodes = self.heuristics[0].topk(min(samples, graph.n))
        self.fallback = pad(torch.where(rank > 0, nodes, -1), (0, samples - nodes.shape[1]), value=-1)
        self.draw()

    @property
    def shares(self) -> Tensor:
        """The bandit's p. It is rounded, so that a device's rounding errors seldom reach the draws."""
        return (0.8 * self.log_weights.softmax(0) + 0.05).round(decimals=3)

    def reward(self, tokens: Tensor, significance: Tensor) -> None:
        nodes, picks, shares = tokens[:, :1], tokens[:, 1:-2], self.shares
        real = picks < self.graph.n
        chances = torch.stack([q[nodes, picks * real] * real for q in self.heuristics], dim=2).double()
        ratios = chances / (chances @ shares).clamp(min=1e-300)[:, :, None]
        self.log_weights += 2 * ((significance[:, 1:-2, None] * ratios).sum(1).mean(0) + 0.01 / shares)

    def draw(self) -> None:
        """Set `drawn`, `[sequences, n, samples + 3]` rows of the model's table.

        The first distinct nodes among draws with replacement are a draw without it. Where there are too few,
        the top nodes by PageRank follow, and then padding.
        """
        structure, n, shares = _structure(self.graph), self.graph.n, self.shares.tolist()
        padding, parts = n + len(structure.pool) + 1, []
        for first in range(0, n, 256):
            rows = slice(first, first + 256)
            totals = (
                torch.stack([p * q[rows] for p, q in zip(shares, self.heuristics, strict=True)])
                .sum(0)
                .cumsum(1)
            )
            darts = (
                torch.rand(len(totals), self.sequences * self.samples * TRIES, device="cpu") * totals[:, -1:]
            )
            hits = torch.searchsorted(totals, darts, right=True).view(len(totals), self.sequences, -1)
            hits = torch.cat([hits, self.fallback[rows, None].expand(-1, self.sequences, -1)], dim=2)
            parts.append(_first_distinct(hits, n, self.samples, padding))
        ends = torch.stack([torch.arange(n), n + structure.cluster, torch.full((n,), padding - 1)], dim=1)
        ends = ends[:, None].expand(-1, self.sequences, -1)
        drawn = torch.cat([ends[:, :, :1], torch.cat(parts), ends[:, :, 1:]], dim=2)
        self.drawn = drawn.transpose(0, 1).contiguous().to(self.graph.device)


class Structure:
    """What ANS-GT takes from the edges. `proximity` has a row for each pair of rows of the model's table."""

    def __init__(self, graph: Graph) -> None:
        n, cluster = graph.n, clusters(graph.adjacency)
        members = sp.csr_array((np.ones(n, dtype=np.float32), (cluster, np.arange(n))))
        self.cluster = torch.from_numpy(cluster)
        self.pool = Sparse.from_scipy(members / members.sum(axis=1)[:, None], graph.device)
        looped = graph.within(1).astype(np.float32)
        step, coarse_step = _normalised(looped), _normalised(members @ looped @ members.T)
        rank = torch.linalg.inv(torch.eye(n) - (1 - TELEPORT) * torch.from_numpy(step.toarray())).contiguous()
        self.heuristics = [_preference(rank)]

        size = n + members.shape[0]
        owner = np.r_[cluster, np.arange(members.shape[0])]
        proximity = torch.zeros(size + 2, size + 2, POWERS + 2, device=graph.device)
        power, coarse = step.toarray(), coarse_step.toarray()
        for k in range(POWERS):
            proximity[:n, :n, k] = torch.from_numpy(power)
            proximity[:size, n:size, k] = torch.from_numpy(coarse[owner])
            proximity[n:size, :size, k] = torch.from_numpy(coarse[:, owner])
            if k < 2:
                self.heuristics.append(_preference(torch.from_numpy(power)))
            power, coarse = step @ power, coarse_step @ coarse
        proximity[size, :, POWERS] = proximity[:, size, POWERS] = proximity[:, size + 1, POWERS + 1] = 1
        self.proximity = proximity.flatten(0, 1)


def clusters(adjacency: sp.csr_array) -> np.ndarray:
    """Return each node's cluster.

    The tenth of the nodes with the highest degrees are centres, and every node joins the nearest centre.
    A component with no centre is one cluster.
    """
    edges = sp.csr_array(adjacency + adjacency.T)
    n, (rows, cols) = edges.shape[0], edges.nonzero()
    seeds = np.argsort(-np.diff(edges.indptr), kind="stable")[: -(-n // COARSENING)]
    owner = np.full(n, n)
    owner[seeds] = np.arange(len(seeds))
    while (reached := (owner[rows] == n) & (owner[cols] < n)).any():
        np.minimum.at(owner, rows[reached], owner[cols[reached]])
    return np.unique(np.where(owner < n, owner, n + connected_components(edges)[1]), return_inverse=True)[1]


def _structure(graph: Graph) -> Structure:
    return graph.derived(Structure, lambda: Structure(graph))


def _normalised(weights: sp.csr_array) -> sp.csr_array:
    scale = sp.diags_array(weights.sum(axis=1) ** -0.5)
    return sp.csr_array(scale @ weights @ scale)


def _cosine(x: Features) -> Tensor:
    if isinstance(x, Tensor):
        unit = normalize(x.detach().cpu().float())
        return unit @ unit.T
    rows = x.scipy()
    rows = sp.diags_array((rows * rows).sum(axis=1).clip(min=1e-24) ** -0.5) @ rows
    return torch.from_numpy((rows @ rows.T).toarray()).float()


def _preference(affinity: Tensor) -> Tensor:
    """Rows of probabilities over the other nodes. A row with no positive entry stays zero."""
    return normalize(affinity.clamp(min=0).fill_diagonal_(0), p=1)


def _first_distinct(hits: Tensor, n: int, count: int, padding: int) -> Tensor:
    """Along the last axis, the first `count` distinct values in 0..n-1, and then `padding`."""
    length = hits.shape[-1]
    keys = np.sort((hits.numpy() * length + np.arange(length)), axis=-1)
    values, places = np.divmod(keys, length)
    fresh = (np.diff(values, prepend=-1) > 0) & (values < n)
    first = torch.from_numpy(np.sort(np.where(fresh, places, length), axis=-1)[..., :count])
    return pad(hits, (0, 1), value=padding).gather(-1, first)
