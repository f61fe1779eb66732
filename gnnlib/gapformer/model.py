"""Gapformer (Liu et al., 2023): a graph transformer that attends to pooled keys and values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from gnnlib import ops
from gnnlib.errors import InputError
from gnnlib.gapformer.pooling import PooledAttention
from gnnlib.graph import Graph
from gnnlib.models.base import Embedded, Model, flip_signs, read_out, take
from gnnlib.models.ordinary import as_graph
from gnnlib.models.registry import GAPFORMER, MODELS
from gnnlib.models.settings import resolve
from gnnlib.sparse import Features

KeysValues = tuple[Tensor, Tensor]


class Gapformer(Model):
    """Gapformer (Liu et al., 2023, https://doi.org/10.24963/ijcai.2023/244), on fused kernels.

        H  = Drop(X W + PE W')
        M  = (softmax(Q K̄ᵀ/√d) V̄ + β softmax_{j∈N(i)}(Q Kᵀ/√d) V) W_O            Eqs. 4 to 9
        H' = H + Drop(LN(M)),   H_next = H' + Drop(LN(FFN(H')))                  Eqs. 10, 11

    `model(x, edge_index, batch=None)` takes features `[n, d_in]` and PyG's edges `[2, m]`, and returns logits
    `[n, d_out]`. Edges are symmetrised, and N(i) includes i. With PyG's `batch`, pooling stays within each
    graph. A second derivative raises an error. `docs/methods.md` gives the reason for each choice that the
    paper leaves open.

    Args:
        d_in, d_out: The number of features, and of classes.
        hidden, layers, heads: The width, the number of layers, and the heads that share the width.
        dropout: The share that is dropped after the embedding and after each branch.
        beta: The weight of the attention to neighbours.
        scope: K̄ and V̄ are pooled over the whole graph ("global"), over each node's ball of `hops`
            ("local"), or both, mixed by a learned gate ("hybrid", our extension).
        pooling: "sagpool", "setpool", "mean", "max" or "none". "constants" is a control that learns K̄ and V̄.
        tokens: The rows of K̄ and V̄, for "sagpool", "setpool" and "constants".
        clusters, rings: "mean" and "max" give one token, or one for each of a graph's `clusters`, and
            with `rings` one for each distance within a ball.
        hops: The radius of a node's ball.
        encoding, encoding_size: PE, the positional encoding ("laplacian", "random-walk" or "none"), and its
            columns.
        layer_norm, residual, feed_forward: Whether Eqs. 10 and 11 have these parts.
        post_norm: Whether to normalise after the residual is added, as the paper's text has it.
        readout: "none", or "mean" or "add" for a row of logits for each graph.
        unknown: Any other option is an error.
    """

    def __init__(
        self,
        d_in: int,
        d_out: int,
        *,
        hidden: int = GAPFORMER["hidden"],
        layers: int = GAPFORMER["layers"],
        heads: int = GAPFORMER["heads"],
        dropout: float = GAPFORMER["dropout"],
        beta: float = GAPFORMER["beta"],
        scope: str = GAPFORMER["scope"],
        pooling: str = GAPFORMER["pooling"],
        tokens: int = GAPFORMER["tokens"],
        clusters: int = GAPFORMER["clusters"],
        rings: bool = GAPFORMER["rings"],
        hops: int = GAPFORMER["hops"],
        encoding: str = GAPFORMER["encoding"],
        encoding_size: int = GAPFORMER["encoding_size"],
        layer_norm: bool = GAPFORMER["layer_norm"],
        residual: bool = GAPFORMER["residual"],
        feed_forward: bool = GAPFORMER["feed_forward"],
        post_norm: bool = GAPFORMER["post_norm"],
        readout: str = "none",
        **unknown: Any,
    ) -> None:
        arguments, entry = locals(), MODELS["gapformer"]
        super().__init__()
        if unknown:
            raise InputError(f"Gapformer has no option {min(unknown)!r}. It has: {', '.join(entry.options)}.")
        options = {name: arguments[name] for name in entry.options}
        checked = resolve(entry, "graph", options, {} if readout == "none" else {"readout": readout})

        def given(*names: str) -> dict[str, Any]:
            return {name: checked[name] for name in names}

        hidden, self.encoding = checked["hidden"], checked["encoding"]
        self.d_in, self.readout = d_in, readout if readout == "none" else checked["readout"]
        self.embed = ops.Linear(d_in, hidden)
        if self.encoding != "none":
            self.needs = ((self.encoding, checked["encoding_size"]),)
            self.locate = ops.Linear(checked["encoding_size"], hidden, bias=False)
        self.drop = ops.Finish(hidden, dropout=checked["dropout"])
        attention = given("heads", "beta", "scope", "pooling", "tokens", "clusters", "rings", "hops")
        rest = given("dropout", "layer_norm", "post_norm", "residual", "feed_forward")
        self.layers = nn.ModuleList(
            Layer(GapformerAttention(hidden, **attention), hidden, **rest) for _ in range(checked["layers"])
        )
        self.head = ops.Linear(hidden, d_out)
        self.is_hybrid = any(isinstance(module, Hybrid) for module in self.modules())

    def forward(self, x: Features, edge_index: Tensor | Graph, batch: Tensor | None = None) -> Tensor:
        embedded = self.begin(x)
        graph = edge_index if isinstance(edge_index, Graph) else as_graph(edge_index, len(embedded.h), batch)
        h = self.layers[-1](self._before_last_layer(embedded, graph), graph)
        return self.head(read_out(h, graph, self.readout))

    def begin(self, x: Features | Embedded, graph: Graph | None = None) -> Embedded:
        """X W, which the trainer computes once for an evaluation and the next step."""
        if isinstance(x, Embedded):
            return x
        if len(x.shape) != 2 or x.shape[1] != self.d_in:
            raise InputError(f"x must have shape [nodes, {self.d_in}], not {list(x.shape)}.")
        return Embedded(self.embed(x))

    def predictor(self, x: Features | Embedded, graph: Graph) -> Callable[[Tensor], Tensor]:
        """A shortcut to some nodes' logits: of the last layer, they need only others' keys and values."""
        if self.readout != "none" or (self.is_hybrid and not self.training):  # `notes` covers every gate
            return super().predictor(x, graph)
        h, last = self._before_last_layer(self.begin(x), graph), self.layers[-1]
        shared = last.get_submodule("attention").keys_and_values(h)  # type: ignore[operator]
        return lambda rows: self.head(last(h, graph, rows, shared))

    def _before_last_layer(self, embedded: Embedded, graph: Graph) -> Tensor:
        h = embedded.h
        if self.needs:
            positions = graph.encoding(*self.needs[0]).to(self.locate.weight.dtype)
            h = self.locate(flip_signs(positions, self.training and self.encoding == "laplacian")).add_(h)
        h = self.drop(h)
        for layer in list(self.layers)[:-1]:
            h = layer(h, graph)
        return h

    def notes(self) -> dict[str, float]:
        """The hybrid's gate, over nodes and layers: the share that it gives to local pooling."""
        if not self.is_hybrid:
            return {}
        gates = [module.last_gate for module in self.modules() if isinstance(module, Hybrid)]
        gate = torch.cat(gates).ravel().cpu()
        figures = gate.mean(), gate.std(correction=0), gate.quantile(0.1), gate.quantile(0.9)
        names = "gate_mean", "gate_std", "gate_low", "gate_high"
        return {name: round(figure.item(), 4) for name, figure in zip(names, figures, strict=True)}


class Layer(nn.Module):
    """Eqs. 10 and 11, for the nodes `rows` or for all. `join` has the options of `Join`."""

    def __init__(self, attention: nn.Module, width: int, *, feed_forward: bool, **join: Any) -> None:
        super().__init__()
        self.attention, self.after_attention = attention, Join(width, **join)
        self.feed_forward = None
        if feed_forward:
            self.feed_forward = nn.Sequential(
                ops.Linear(width, 2 * width), nn.ReLU(inplace=True), ops.Linear(2 * width, width)
            )
            self.after_feed_forward = Join(width, **join)

    def forward(
        self, h: Tensor, graph: Graph, rows: Tensor | None = None, shared: KeysValues | None = None
    ) -> Tensor:
        """With `rows`, `shared` must hold the keys and values of all nodes."""
        h = take(h, rows)
        h = self.after_attention(self.attention(h, graph, rows, shared), h, rows)
        return h if self.feed_forward is None else self.after_feed_forward(self.feed_forward(h), h, rows)


class GapformerAttention(nn.Module):
    """Eqs. 4 to 9, as in `GapformerConv`. The branches share Q, K and V, but not their softmax."""

    def __init__(
        self,
        width: int,
        *,
        heads: int,
        beta: float,
        scope: str,
        pooling: str,
        tokens: int,
        clusters: int,
        rings: bool,
        hops: int,
    ) -> None:
        super().__init__()
        self.heads, self.beta = heads, beta
        self.query, self.key, self.value = (ops.Linear(width, width, bias=False) for _ in range(3))
        self.output = ops.Linear(width, width)
        pooled = partial(PooledAttention, width, heads=heads, pooling=pooling, tokens=tokens, hops=hops)
        local = partial(pooled, local=True, parts=hops + 1 if rings else 1)
        whole = partial(pooled, local=False, parts=clusters)
        self.pooled: nn.Module | None
        if pooling == "none":
            self.pooled = None
        elif scope == "hybrid":
            self.pooled = Hybrid(width, local(), whole())
        else:
            self.pooled = local() if scope == "local" else whole()

    def keys_and_values(self, h: Tensor) -> KeysValues:
        return self.key(h), self.value(h)

    def forward(
        self, h: Tensor, graph: Graph, rows: Tensor | None = None, shared: KeysValues | None = None
    ) -> Tensor:
        """`h` holds all nodes, or only `rows`, and then `shared` holds the keys and values of all."""
        q, (k, v) = self.query(h), shared or self.keys_and_values(h)
        neighbours = ops.attention(graph.looped.take(rows), q, k, v, self.heads)
        if self.pooled is None:
            return self.output(neighbours if self.beta == 1 else self.beta * neighbours)
        return self.output(torch.add(self.pooled(q, k, v, graph, rows), neighbours, alpha=self.beta))


class Hybrid(nn.Module):
    """g_i = γ_i local_i + (1 − γ_i) global_i, with γ_i = σ(w · unit(v_i ‖ local_i ‖ global_i) + b).

    Without the unit length, a few steps of Adam drive γ to 0 or 1 for all nodes, and it stops learning.
    """

    def __init__(self, width: int, local: PooledAttention, whole: PooledAttention) -> None:
        super().__init__()
        self.local, self.whole, self.gate = local, whole, ops.Linear(3 * width, 1, glorot=True)
        nn.init.zeros_(self.gate.weight)
        self.last_gate = torch.tensor([[0.5]])

    def forward(self, q: Tensor, k: Tensor, v: Tensor, graph: Graph, rows: Tensor | None = None) -> Tensor:
        near, far = self.local(q, k, v, graph, rows), self.whole(q, k, v, graph, rows)
        gate = self.gate(normalize(torch.cat([take(v, rows), near, far], 1))).sigmoid()
        self.last_gate = gate.detach()
        return torch.lerp(far, near, gate)


class Join(nn.Module):
    """h + Drop(LN(branch)), as the equations have it, or the text's LN(h + Drop(branch)) with `post_norm`."""

    def __init__(
        self, width: int, *, dropout: float, layer_norm: bool, post_norm: bool, residual: bool
    ) -> None:
        super().__init__()
        norm, self.residual = "layer" if layer_norm else "none", residual
        # `Finish(z, residual)` is residual + Drop(norm(z)).
        self.inside = ops.Finish(width, norm="none" if post_norm else norm, dropout=dropout)
        self.outside = ops.Finish(width, norm=norm) if post_norm else None

    def forward(self, branch: Tensor, h: Tensor, rows: Tensor | None = None) -> Tensor:
        h = self.inside(branch, h if self.residual else None, rows)
        return h if self.outside is None else self.outside(h)
