"""A transformer over neighbours that passes training labels along with features."""

import torch
from torch import Tensor, nn

from gnnlib import ops
from gnnlib.batches import Batch, Loss
from gnnlib.draws import draw
from gnnlib.graph import Graph
from gnnlib.models.base import Model
from gnnlib.sparse import Features


class UniMP(Model):
    """Unified message passing with masked label prediction (Shi et al., 2021).

        H(0) = Drop(LN(X W + Emb(y) on the visible nodes))
        m = attention over neighbours and self,  r = W h,  g = σ(w · [m ‖ r ‖ m − r])
        h ← Drop(ReLU(LN((1 − g) m + g r)));  the last layer averages its heads into logits

    Each epoch shows `label_rate` of the training labels and takes the loss on the others. Evaluation shows
    them all, so a training node's own logits have seen its label.
    Differs from the paper: labels are added after a linear map of the features, which keeps those sparse.

    `forward(x, graph)` takes `[n, d_in]` features and their `Graph`, and returns `[n, d_out]` logits.
    `hidden` is the width of all `heads` together, and `layers` counts the last layer too. The labels come
    from `prepare`.

    Paper: https://arxiv.org/abs/2009.03509
    """

    why_not_new_graphs = "it has learnt to read the training labels of a node's neighbours"

    def __init__(
        self,
        d_in: int,
        d_out: int,
        *,
        hidden: int,
        layers: int,
        dropout: float,
        heads: int,
        label_rate: float,
    ) -> None:
        super().__init__()
        self.features, self.labels = ops.Linear(d_in, hidden), nn.Embedding(d_out, hidden)
        self.start = ops.Finish(hidden, norm="layer", dropout=dropout)
        self.layers = nn.ModuleList(GatedAttention(hidden, hidden // heads, heads) for _ in range(layers - 1))
        self.finishes = nn.ModuleList(
            ops.Finish(hidden, norm="layer", relu=True, dropout=dropout) for _ in self.layers
        )
        self.head = GatedAttention(hidden, d_out, heads, average=True)
        self.label_rate = label_rate
        self.known: tuple[Tensor, Tensor] | None = None

    def prepare(self, x: Features, graph: Graph, train: Tensor, labels: Tensor, val: Tensor) -> None:
        self.known = train, labels

    def graph_state(self) -> dict[str, Tensor]:
        return {} if self.known is None else {"nodes": self.known[0], "labels": self.known[1]}

    def restore(self, state: dict[str, Tensor], x: Features, graph: Graph, is_training_graph: bool) -> None:
        self.known = state["nodes"], state["labels"]

    def forward(self, x: Features, graph: Graph, visible: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`visible` holds nodes and their labels: by default, those that `prepare` was given."""
        h, visible = self.features(x), visible or self.known
        if visible is not None:
            h = h.index_add(0, visible[0], self.labels(visible[1]))
        h = self.start(h)
        for layer, finish in zip(self.layers, self.finishes, strict=True):
            h = finish(layer(h, graph))
        return self.head(h, graph)

    def loss(self, batch: Batch, criterion: Loss, progress: float) -> Tensor:
        x, graph, rows, labels = batch
        order = draw(
            lambda generator: torch.randperm(len(rows), generator=generator, device="cpu"), rows.device
        )
        count = int(self.label_rate * len(rows))
        shown, hidden = order[:count], order[count:]
        logits = self(x, graph, (rows[shown], labels[shown]))
        return criterion(logits.index_select(0, rows[hidden]), labels[hidden])


class GatedAttention(nn.Module):
    """PyG's `TransformerConv(beta=True)` with self-loops. `width` is that of one head."""

    def __init__(self, d_in: int, width: int, heads: int, *, average: bool = False) -> None:
        super().__init__()
        d_out = width if average else heads * width
        self.query, self.value = ops.Linear(d_in, heads * width), ops.Linear(d_in, heads * width)
        self.key = ops.Linear(d_in, heads * width, bias=False)  # the softmax would cancel a bias
        self.own, self.gate = ops.Linear(d_in, d_out), ops.Linear(3 * d_out, 1, bias=False)
        self.heads, self.average = heads, average

    def forward(self, h: Tensor, graph: Graph) -> Tensor:
        m, r = ops.attention(graph.looped, self.query(h), self.key(h), self.value(h), self.heads), self.own(h)
        m = m.unflatten(1, (self.heads, -1)).mean(1) if self.average else m
        for_m, for_r, for_both = self.gate.weight.chunk(3)
        return m.lerp(r, torch.addmm(m @ (for_m + for_both), r, for_r - for_both).sigmoid())
