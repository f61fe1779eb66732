"""A task, and how a model is fed with it: one whole graph, or batches of graphs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnlib.draws import Draws
from gnnlib.graph import Graph
from gnnlib.sparse import Features

Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and their labels


class Batch(NamedTuple):
    """What one step learns from: the `labels` of some `rows` of the model's output on `x` and `graph`."""

    x: Any  # the features, or what `Model.begin` has made of them
    graph: Graph
    rows: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Task:
    """`y`, `train`, `val` and `test` refer to nodes or to graphs, as `level` says."""

    x: Features
    graph: Graph
    y: Tensor
    n_classes: int
    train: Tensor
    val: Tensor
    test: Tensor
    level: str = "node"

    def rows(self, part: str) -> Tensor:
        """The nodes or graphs of "train", "val", "test" or "all"."""
        return torch.arange(len(self.y)) if part == "all" else getattr(self, part)


class WholeGraph:
    """A node task: every step reads the whole graph."""

    def __init__(self, task: Task, model: Any, device: str) -> None:
        self.x, self.graph = task.x.to(device), task.graph.to(device)
        self.rows = {part: task.rows(part).to(device) for part in ("train", "val", "test", "all")}
        self.labels = task.y[task.train].to(device)
        self.start = self.x
        model.prepare(self.x, self.graph, self.rows["train"], self.labels, self.rows["val"])

    def training(self, draws: Draws) -> Iterator[Batch]:
        yield Batch(self.start, self.graph, self.rows["train"], self.labels)

    def predictor(self, model: Any) -> Callable[[str], Tensor]:
        # This keeps its gradients: the next step has the same weights, and goes on from it.
        self.start = model.begin(self.x, self.graph)
        with torch.no_grad():
            predict = model.predictor(self.start, self.graph)
        return lambda part: predict(self.rows[part])


class GraphBatches:
    """A graph task: a step reads `size` graphs, in a new order in each epoch."""

    def __init__(self, task: Task, size: int, device: str) -> None:
        self.task, self.size, self.device = task, size, device
        self._scored: dict[str, list[tuple[Features, Graph]]] = {}

    def training(self, draws: Draws) -> Iterator[Batch]:
        shuffled = self.task.train[torch.randperm(len(self.task.train), generator=draws.generator)]
        for graphs in shuffled.split(self.size):
            rows = torch.arange(len(graphs), device=self.device)
            yield Batch(*self._batch(graphs), rows, self.task.y[graphs].to(self.device))

    def predictor(self, model: Any) -> Callable[[str], Tensor]:
        def predict(part: str) -> Tensor:
            if part not in self._scored:
                self._scored[part] = [self._batch(graphs) for graphs in self.task.rows(part).split(self.size)]
            return torch.cat([model(x, graph) for x, graph in self._scored[part]])

        return predict

    def _batch(self, graphs: Tensor) -> tuple[Features, Graph]:
        batch, nodes = self.task.graph.select(graphs.numpy(), self.device)
        return self.task.x[nodes].to(self.device), batch
