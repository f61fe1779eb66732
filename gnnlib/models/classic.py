"""MLP, GCN, GraphSAGE and GAT: one skeleton, and a layer each."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu

from gnnlib import ops
from gnnlib.graph import Graph
from gnnlib.models.base import Model, read_out
from gnnlib.sparse import Features


class Stack(Model):
    """`layers` times h ← [h +] dropout(activation(norm(layer(h)))).

    With `stem`, as in the Pitfalls recipe, linear maps lead in and out. Without it, as in the models' own
    papers, the first layer reads the features and the last one gives the logits.
    """

    def __init__(
        self,
        d_in: int,
        d_out: int,
        *,
        hidden: int,
        layers: int,
        dropout: float,
        input_dropout: float,
        stem: bool = False,
        norm: str = "none",
        residual: bool = False,
        readout: str = "none",
        use_elu: bool = False,
    ) -> None:
        super().__init__()
        self.input_dropout, self.residual, self.readout, self.use_elu = (
            input_dropout,
            residual,
            readout,
            use_elu,
        )
        self.dropout = dropout
        self.stem = ops.Linear(d_in, hidden) if stem else None
        widths = [hidden] * (layers + 1) if stem else [d_in] + [hidden] * (layers - 1)
        # Batch norm would cancel a bias.
        self.layers = nn.ModuleList(self.layer(width, hidden, bias=norm != "batch") for width in widths[:-1])
        fused: dict[str, Any] = {} if use_elu else {"relu": True, "dropout": dropout}
        self.finishes = nn.ModuleList(ops.Finish(hidden, norm=norm, **fused) for _ in self.layers)
        self.head = ops.Linear(hidden, d_out) if stem else self.layer(widths[-1], d_out, last=True)

    def layer(self, d_in: int, d_out: int, *, bias: bool = True, last: bool = False) -> nn.Module:
        raise NotImplementedError

    def forward(self, x: Any, graph: Graph) -> Tensor:
        h = ops.dropout(x, self.input_dropout, self.training)
        h = h if self.stem is None else self.stem(h)
        for depth, (layer, finish) in enumerate(zip(self.layers, self.finishes, strict=True)):
            skip = h if self.residual and (depth > 0 or self.stem is not None) else None
            if self.use_elu:
                h = ops.dropout(elu(finish(layer(h, graph))), self.dropout, self.training)
                h = h if skip is None else h + skip
            else:
                h = finish(layer(h, graph), skip)
        if self.stem is None:
            return read_out(self.head(h, graph), graph, self.readout)
        return self.head(read_out(h, graph, self.readout))


class MLP(Stack):
    """A perceptron that ignores the edges: h_i ← W h_i + b."""

    def layer(self, d_in: int, d_out: int, *, bias: bool = True, last: bool = False) -> nn.Module:
        return NodeLayer(d_in, d_out, bias=bias)


class GCN(Stack):
    """Graph convolution (Kipf and Welling, 2017): H ← Â H W + b."""

    def layer(self, d_in: int, d_out: int, *, bias: bool = True, last: bool = False) -> nn.Module:
        return GCNLayer(d_in, d_out, bias=bias)


class SAGE(Stack):
    """GraphSAGE (Hamilton et al., 2017): h_i ← W₁ h_i + W₂ mean_j h_j + b.

    Differs from the paper, as PyG's does: every neighbour is used, and rows are not scaled to unit length.
    """

    def layer(self, d_in: int, d_out: int, *, bias: bool = True, last: bool = False) -> nn.Module:
        return SAGELayer(d_in, d_out, bias=bias)


class GAT(Stack):
    """Graph attention (Veličković et al., 2018).

        h_i ← ‖_heads Σ_j softmax_j(LeakyReLU(a·[W h_i ‖ W h_j])) W h_j.

    Without `stem` it has the paper's ELU and one output head; with it, the Pitfalls recipe's ReLU.
    """

    def __init__(
        self, d_in: int, d_out: int, *, heads: int, attention_dropout: float, **options: Any
    ) -> None:
        self.heads, self.attention_dropout = heads, attention_dropout
        super().__init__(d_in, d_out, use_elu=not options.get("stem"), **options)

    def layer(self, d_in: int, d_out: int, *, bias: bool = True, last: bool = False) -> nn.Module:
        return GATLayer(
            d_in, d_out, heads=1 if last else self.heads, dropout=self.attention_dropout, bias=bias
        )


class NodeLayer(nn.Module):
    def __init__(self, d_in: int, d_out: int, *, bias: bool = True) -> None:
        super().__init__()
        self.project = ops.Linear(d_in, d_out, bias=bias)

    def forward(self, h: Features, graph: Graph) -> Tensor:
        return self.project(h)


class GCNLayer(nn.Module):
    def __init__(self, d_in: int, d_out: int, *, bias: bool = True) -> None:
        super().__init__()
        self.project = ops.Linear(d_in, d_out, bias=False, glorot=True)
        self.bias = nn.Parameter(torch.zeros(d_out)) if bias else None

    def forward(self, h: Features, graph: Graph) -> Tensor:
        z = ops.propagate(graph.normalised, self.project(h))
        return z if self.bias is None else z + self.bias


class SAGELayer(nn.Module):
    def __init__(self, d_in: int, d_out: int, *, bias: bool = True) -> None:
        super().__init__()
        self.own, self.others = ops.Linear(d_in, d_out, bias=bias), ops.Linear(d_in, d_out, bias=False)

    def forward(self, h: Features, graph: Graph) -> Tensor:
        return self.own(h).add_(ops.propagate(graph.mean, self.others(h)))


class GATLayer(nn.Module):
    """`d_out` is the width of all heads together. A node attends to itself too."""

    def __init__(self, d_in: int, d_out: int, *, heads: int, dropout: float, bias: bool = True) -> None:
        super().__init__()
        self.project = ops.Linear(d_in, d_out, bias=False, glorot=True)
        bound = (6 / (heads + d_out // heads)) ** 0.5
        self.scorer = nn.Parameter(torch.empty(d_out, 2).uniform_(-bound, bound))  # for targets, for sources
        self.bias = nn.Parameter(torch.zeros(d_out)) if bias else None
        self.register_buffer("head_of", head_mask(d_out, heads), persistent=False)
        self.dropout = dropout

    def forward(self, h: Features, graph: Graph) -> Tensor:
        z = self.project(h)
        scorers = self.scorer[:, :, None] * self.get_buffer("head_of")[:, None, :]
        target, source = ops.linear(z, scorers.flatten(1)).chunk(2, dim=1)
        scores = leaky_relu(ops.edge_sum(graph.looped, target, source), 0.2)
        weights = ops.dropout(ops.edge_softmax(graph.looped, scores), self.dropout, self.training)
        z = ops.aggregate(graph.looped, weights, z)
        return z if self.bias is None else z + self.bias


def head_mask(width: int, heads: int) -> Tensor:
    """`[width, heads]`, one where a feature belongs to a head. It joins the heads' products in one."""
    return torch.eye(heads).repeat_interleave(width // heads, dim=0)
