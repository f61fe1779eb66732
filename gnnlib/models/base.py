"""What the trainer may ask of a model, and how one is built from its registry entry."""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from gnnlib import ops
from gnnlib.batches import Batch, Loss
from gnnlib.draws import draw
from gnnlib.graph import Graph, average
from gnnlib.models.architectures import Architecture
from gnnlib.models.registry import Entry, Settings
from gnnlib.sparse import Features, Sparse


class Embedded(NamedTuple):
    """What `Model.begin` has computed: the embedded features, and perhaps the first layer's output."""

    h: Any
    first: Tensor | None = None


class Model(nn.Module):
    """`forward(x, graph)` gives logits. The hooks below have defaults that suit most models.

    Random numbers come from `draws.draw` or `ops.dropout`, so a seed means the same on any device.
    """

    # The (kind, size) of each encoding that it will ask the graph for.
    needs: tuple[tuple[str, int], ...] = ()
    by_rows = False  # whether `forward(x, graph, rows)` saves work by giving those nodes' logits alone
    penalty: Tensor | float = 0.0  # set by `forward` in training, and added to the loss
    reads_all_graphs = False  # whether a graph task comes as one packed graph, and not in batches
    why_not_new_graphs = ""  # if it can predict only the graph that it was trained on, the reason

    def train(self, mode: bool = True) -> Self:
        """As torch's, whose checks on every module take a tenth of an epoch on a small graph."""
        modules: list[nn.Module] = [self]
        for module in modules:
            vars(module)["training"] = mode
            for child in module._modules.values():
                if child is None:
                    continue
                kind = type(child)
                if kind.train is nn.Module.train and kind.__setattr__ is nn.Module.__setattr__:
                    modules.append(child)
                else:
                    child.train(mode)
        return self

    def prepare(self, x: Features, graph: Graph, train: Tensor, labels: Tensor, val: Tensor) -> None:
        """Called once before a node task, with the training nodes' labels and no others."""

    def begin(self, x: Features, graph: Graph) -> Any:
        """Compute the start of `forward`, as far as it is the same in training and in evaluation.

        An evaluation and the next training step have the same weights. So on a node task the trainer calls
        this once for both, and passes the result in place of `x`.
        """
        return x

    def predictor(self, x: Any, graph: Graph) -> Callable[[Tensor], Tensor]:
        """A function from rows to their logits. The work that all rows share is done here, once."""
        if self.by_rows:
            return partial(self, x, graph)
        return partial(self(x, graph).index_select, 0)

    def loss(self, batch: Batch, criterion: Loss, progress: float) -> Tensor:
        """What a step minimises. `progress` is the share of epochs done, for a model with a schedule."""
        logits = self.predictor(batch.x, batch.graph)(batch.rows)
        return criterion(logits, batch.labels) + self.penalty

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    def notes(self) -> dict[str, float]:
        """Figures about the last evaluation that are worth a place in the record."""
        return {}

    def graph_state(self) -> dict[str, Tensor]:
        """What its last evaluation used beside the weights and the graph. A saved model keeps this too."""
        return {}

    def restore(self, state: dict[str, Tensor], x: Features, graph: Graph, is_training_graph: bool) -> None:
        """Take back a `graph_state`, before predicting on `graph`."""


def take(h: Tensor, rows: Tensor | None) -> Tensor:
    """These rows of `h`, or all."""
    return h if rows is None else h.index_select(0, rows)


def read_out(h: Tensor, graph: Graph, how: str) -> Tensor:
    """A row for each graph, by `mean` or `add`; with `none`, the nodes' rows as they are."""
    if how == "none":
        return h
    members = graph.members
    return ops.propagate(average(members) if how == "mean" else Sparse(members, h.new_ones(len(members))), h)


def flip_signs(vectors: Tensor, training: bool) -> Tensor:
    """An eigenvector's sign means nothing, so training sees both."""
    if not training:
        return vectors
    size, dtype = vectors.shape[-1:], vectors.dtype

    def signs(generator: torch.Generator) -> Tensor:
        return (2 * torch.randint(2, size, generator=generator, device="cpu") - 1).to(dtype)

    return vectors * draw(signs, vectors.device)


def build(entry: Entry, settings: Settings, d_in: int, d_out: int, d_edge: int = 0) -> Model:
    model, form = _class_and_form(entry, settings)
    options = {key: settings[key] for key in (*entry.options, "readout") if key in settings}
    if reads_edge_attr(entry, settings):
        options["d_edge"] = d_edge
    return model(d_in, d_out, **options, **form.arguments)


def reads_edge_attr(entry: Entry, settings: Settings) -> bool:
    return "d_edge" in inspect.signature(_class_and_form(entry, settings)[0]).parameters


def _class_and_form(entry: Entry, settings: Settings) -> tuple[Any, Architecture]:
    form = entry.architectures.get(settings.get("architecture", ""), Architecture(entry.path))
    module, name = form.path.split(":")
    return getattr(import_module(module if "." in module else f"gnnlib.models.{module}"), name), form
