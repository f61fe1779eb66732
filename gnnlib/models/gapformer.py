"""Gapformer (Liu et al., 2023): a graph transformer that attends to pooled keys and values."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from gnnlib import ops
from gnnlib.errors import InputError
from gnnlib.graph import Graph
from gnnlib.models.base import Model, flip_signs, read_out
from gnnlib.models.ordinary import as_graph
from gnnlib.models.pooling import PooledAttention
from gnnlib.models.registry import MODELS
from gnnlib.models.settings import resolve
from gnnlib.sparse import Features


class Gapformer(Model):
    """`Gapformer(d_in, d_out, hidden=64)(x, edge_index)` gives each node's logits.

        H  = Drop(X W + PE W')
        M  = (softmax(Q K̄ᵀ/√d') V̄ + β softmax_{j∈N(i)}(Q Kᵀ/√d') V) W_O          Eqs. 4 to 9
        H' = H + Drop(LN(M)),   H_next = H' + Drop(LN(FFN(H')))                  Eqs. 10, 11

    K̄ and V̄ are pooled over the whole graph (`scope="global"`), over each node's ball of `hops` ("local"),
    or both, mixed by a learned gate ("hybrid", our extension). Edges are symmetrised, and N(i) includes i.

    Options, with their defaults: hidden=64, layers=1, heads=4, dropout=0.5, beta=1.0, scope="global",
    pooling="sagpool" (or mean, max, setpool, none), tokens=16 (for setpool and sagpool), hops=2,
    clusters=1 and rings=False (several tokens from mean or max), encoding="laplacian" (or random-walk, none),
    encoding_size=20, layer_norm=True, post_norm=False, residual=True, feed_forward=True.
    `docs/models.md` gives the reason for each choice that the paper leaves open.

    For a PyG batch, pass `batch` too: pooling then stays within each graph, and `readout="mean"` or "add"
    gives a row of logits for each graph.
    """

    def __init__(self, d_in: int, d_out: int, *, readout: str = "none", **options: Any) -> None:
        super().__init__()
        entry = MODELS["gapformer"]
        if unknown := sorted(set(options) - set(entry.options)):
            raise InputError(f"Gapformer has no option {unknown[0]!r}. It has: {', '.join(entry.options)}.")
        given = resolve(entry, "graph", options, {} if readout == "none" else {"readout": readout})
        hidden, self.encoding = given["hidden"], given["encoding"]
        self.d_in, self.readout = d_in, readout if readout == "none" else given["readout"]
        self.embed = ops.Linear(d_in, hidden)
        if self.encoding != "none":
            self.needs = ((self.encoding, given["encoding_size"]),)
            self.locate = ops.Linear(given["encoding_size"], hidden, bias=False)
        self.drop = ops.Finish(hidden, dropout=given["dropout"])
        self.layers = nn.ModuleList(Layer(given) for _ in range(given["layers"]))
        self.head = ops.Linear(hidden, d_out)

    def forward(self, x: Features, edge_index: Tensor | Graph, batch: Tensor | None = None) -> Tensor:
        if len(x.shape) != 2 or x.shape[1] != self.d_in:
            raise InputError(f"x must have shape [nodes, {self.d_in}], not {list(x.shape)}.")
        graph = edge_index if isinstance(edge_index, Graph) else as_graph(edge_index, len(x), batch)
        h = self.embed(x)
        if self.needs:
            positions = graph.encoding(*self.needs[0]).to(self.locate.weight.dtype)
            h = h.add_(self.locate(flip_signs(positions, self.training and self.encoding == "laplacian")))
        h = self.drop(h)
        for layer in self.layers:
            h = layer(h, graph)
        return self.head(read_out(h, graph, self.readout))

    def notes(self) -> dict[str, float]:
        """The hybrid's gate, over nodes and layers: the share that it gives to local pooling."""
        gates = [module.last_gate for module in self.modules() if isinstance(module, Hybrid)]
        if not gates:
            return {}
        gate = torch.cat(gates).ravel().cpu()
        figures = gate.mean(), gate.std(correction=0), gate.quantile(0.1), gate.quantile(0.9)
        names = "gate_mean", "gate_std", "gate_low", "gate_high"
        return {name: round(figure.item(), 4) for name, figure in zip(names, figures, strict=True)}


class Layer(nn.Module):
    """Eqs. 10 and 11."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        width = options["hidden"]
        self.attention, self.after_attention = Attention(options), Join(options)
        self.feed_forward = None
        if options["feed_forward"]:
            self.feed_forward = nn.Sequential(
                ops.Linear(width, 2 * width), nn.ReLU(inplace=True), ops.Linear(2 * width, width)
            )
            self.after_feed_forward = Join(options)

    def forward(self, h: Tensor, graph: Graph) -> Tensor:
        h = self.after_attention(self.attention(h, graph), h)
        return h if self.feed_forward is None else self.after_feed_forward(self.feed_forward(h), h)


class Attention(nn.Module):
    """Eqs. 4 to 9. Both branches share Q, K and V, and each has a softmax of its own."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        width, self.heads, self.beta = options["hidden"], options["heads"], options["beta"]
        self.query, self.key, self.value = (ops.Linear(width, width, bias=False) for _ in range(3))
        self.output = ops.Linear(width, width)

        def pooled(local: bool) -> PooledAttention:
            parts = (options["hops"] + 1 if options["rings"] else 1) if local else options["clusters"]
            shared = {name: options[name] for name in ("heads", "pooling", "tokens", "hops")}
            return PooledAttention(width, local=local, parts=parts, **shared)

        self.pooled: nn.Module | None = None
        if options["pooling"] != "none":
            scope = options["scope"]
            self.pooled = (
                Hybrid(width, pooled(True), pooled(False)) if scope == "hybrid" else pooled(scope == "local")
            )

    def forward(self, h: Tensor, graph: Graph) -> Tensor:
        q, k, v = self.query(h), self.key(h), self.value(h)
        neighbours = ops.attention(graph.looped, q, k, v, self.heads)
        if self.pooled is None:
            return self.output(neighbours if self.beta == 1 else self.beta * neighbours)
        return self.output(torch.add(self.pooled(q, k, v, graph), neighbours, alpha=self.beta))


class Hybrid(nn.Module):
    """g_i = γ_i local_i + (1 − γ_i) global_i, with γ_i = σ(w · unit(v_i ‖ local_i ‖ global_i) + b).

    Without the unit length, a few steps of Adam drive γ to 0 or 1 for all nodes, and it stops learning.
    """

    def __init__(self, width: int, local: PooledAttention, whole: PooledAttention) -> None:
        super().__init__()
        self.local, self.whole, self.gate = local, whole, ops.Linear(3 * width, 1, glorot=True)
        nn.init.zeros_(self.gate.weight)
        self.last_gate = torch.tensor([[0.5]])

    def forward(self, q: Tensor, k: Tensor, v: Tensor, graph: Graph) -> Tensor:
        near, far = self.local(q, k, v, graph), self.whole(q, k, v, graph)
        gate = self.gate(normalize(torch.cat([v, near, far], 1))).sigmoid()
        self.last_gate = gate.detach()
        return torch.lerp(far, near, gate)


class Join(nn.Module):
    """h + Drop(LN(branch)), as the equations have it, or the text's LN(h + Drop(branch)) with `post_norm`."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        norm, width = "layer" if options["layer_norm"] else "none", options["hidden"]
        self.residual = options["residual"]
        self.inside = ops.Finish(
            width, norm="none" if options["post_norm"] else norm, dropout=options["dropout"]
        )
        self.outside = ops.Finish(width, norm=norm) if options["post_norm"] else nn.Identity()

    def forward(self, branch: Tensor, h: Tensor) -> Tensor:
        return self.outside(self.inside(branch, h if self.residual else None))
